#!/usr/bin/env bash
# Regenerates the tables in docs/results.md. Arguments replace the reduced Stanford setting, which suits two CPU
# cores; on a GPU, use:  scripts/reproduce.sh seed=0,1,2
set -euo pipefail
cd "$(dirname "$0")/.."
out=outputs/results
[[ $# -gt 0 ]] || set -- 'dataset.size=[60,80]' model.width=16 trainer.epochs=20

uqrun -m dataset=mnist 'shifts=[rotate]' seed=0,1,2 'method=glob(*)' hydra.sweep.dir=$out/mnist
uqrun -m dataset=stanford conformal=threshold 'method=glob(*)' "$@" hydra.sweep.dir=$out/stanford/methods
uqrun -m dataset=stanford conformal=threshold method=baseline calibration=temperature,vector "$@" \
    hydra.sweep.dir=$out/stanford/calibration

for name in mnist stanford; do
    uqrun-report $out/$name --out $out/report-$name
    # Replace what stands between the two markers with the report's tables.
    grep -E '^(\||## |$)' $out/report-$name/report.md | sed 's/^## /### /' >$out/$name.md
    sed -i -e "/<!-- $name -->/,/<!-- end -->/{//!d}" -e "/<!-- $name -->/r $out/$name.md" docs/results.md
done
cp $out/report-mnist/figures/1/shifts.png docs/mnist_rotation.png
