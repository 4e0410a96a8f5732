#!/usr/bin/env bash
# Regenerates every table and picture of docs/results.md, and the README's picture.
# $UQRUN_DATA must hold CamVid/ and RoadAnomaly/. Run it again to go on after a stop.
set -euo pipefail
cd "$(dirname "$0")/.."
data=${UQRUN_DATA:-data}
out=${1:-outputs/results}
export OMP_NUM_THREADS=$((($(nproc) + 1) / 2))  # two sets of runs go side by side
mkdir -p "$out"

# The first argument names the folder. A sweep that is finished is not run again.
sweep() {
    local folder=$out/$1
    shift
    [[ -e $folder/done ]] || uqrun -m seed=0,1,2 figures=false "output_dir=$out" "hydra.sweep.dir=$folder" "$@"
    touch "$folder/done"
}

on_mnist() {
    for option in conf/method/*.yaml; do
        method=$(basename "$option" .yaml)
        sweep "mnist/$method" dataset=mnist "method=$method" 'shifts=[rotate]' 'severities=[1,2,3,4]'
    done
    sweep mnist-scores dataset=mnist method=mc_dropout 'scores=[mahalanobis,combined,knn,relative_mahalanobis]'
}

with_the_probe() {
    sweep stanford dataset=stanford model=probe method=baseline,mc_dropout calibration=none,structured
    sweep camvid dataset=camvid model=probe method=baseline,mc_dropout 'dataset.ood_classes=[car]' \
        "+tests.anomaly.root=$data/RoadAnomaly" '+tests.anomaly.ids={0:known,2:unknown}'
}

# Its input takes the place of what stands between the marker of that name and the next end.
fill_in() {
    cat >"$out/$1.md"
    sed -i -e "/<!-- $1 -->/,/<!-- end -->/{//!d}" -e "/<!-- $1 -->/r $out/$1.md" docs/results.md
}

tables() {
    local name=$1
    shift
    uqrun-report "$out/$name" --out "$out/reports/$name" "$@" >/dev/null
    sed -nE 's/^## (.*: .*)/\n\1\n/p; /^\|/p' "$out/reports/$name/report.md" | fill_in "$name"
}

on_mnist &>"$out/mnist.log" &
first=$!
with_the_probe &>"$out/probe.log" &
second=$!
trap 'pkill -P "$first,$second"' INT TERM
for job in $first $second; do
    wait "$job" || { echo "A sweep failed: see the logs in $out." >&2; exit 1; }
done
unset OMP_NUM_THREADS

tables mnist --metrics accuracy,nll,ece,aurc,auroc,fpr95 --scores entropy,combined,vacuity,gp_variance
tables mnist-scores --metrics auroc,aupr,fpr95
tables stanford --metrics accuracy,miou,nll,ece,abstention.coverage,abstention.risk
tables camvid --metrics accuracy,miou,nll,ece,auroc,aupr,fpr95 --scores entropy,max_logit,mahalanobis,combined
cp "$out/reports/mnist/figures/1/shifts.png" docs/mnist_rotation.png

kept=(method=baseline save_predictions=true figures=false "output_dir=$out")
uqrun dataset=mnist dataset.ood=false "${kept[@]}" "hydra.run.dir=$out/promise/MNIST" >/dev/null
uqrun dataset=stanford model=probe "${kept[@]}" "hydra.run.dir=$out/promise/Stanford" >/dev/null
{
    printf '\n| Predictions | Images in `calib` | Risk | Draws that pass it | Accepted, of the most possible |\n'
    echo '| --- | ---: | ---: | ---: | ---: |'
    python scripts/promise.py "$out/promise/MNIST" --images 96
    python scripts/promise.py "$out/promise/MNIST" --images 3000 --risk 0.002
    python scripts/promise.py "$out/promise/Stanford" --images 57
} | fill_in promise

python scripts/readme_picture.py "$out/toy_roads" docs/unknown_objects.png
