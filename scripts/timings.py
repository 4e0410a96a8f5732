"""Times each feature through its command, on generated data of odd sizes, and prints a Markdown table.

MNIST is read from $UQRUN_DATA or ./data, or downloaded there.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import installed, timed, uqrun, write_scenes

METHODS = ("baseline", "mc_dropout", "mcbn", "dec", "ensemble", "swag", "laplace", "tta")
SHIFTS = ("rotate", "noise", "blur", "brightness", "contrast", "fog", "pixelate", "jpeg")


def show(title: str, measures: dict[str, float], metrics: dict | None = None) -> None:
    after = f"{metrics['timings']['evaluate_s']:.1f}" if metrics else ""
    print(f"| {title} | {measures['seconds']:.1f} | {after} | {measures['memory']:.2f} |", flush=True)


def features(root: Path) -> None:
    def run(title: str, *overrides: str) -> None:
        show(title, *uqrun(root / "run", f"cache_dir={root}/cache", f"output_dir={root}", "figures=false", *overrides))

    for name in "uqrun", "uqrun-predict", "uqrun-report":
        show(f"`{name} --help`", timed(installed(name), "--help")[0])
    mnist = "dataset=mnist", "dataset.ood=false", "trainer.epochs=0", "method=baseline"
    for load in "first", "second":
        run(f"MNIST, {load} load", *mnist, "prepare=true")
    run("MNIST, baseline", *mnist)
    run("MNIST, all 40 shifted sets", *mnist, f"shifts=[{','.join(SHIFTS)}]")

    write_scenes(root / "odd/images", root / "odd/masks", 100, (97, 131), 150)
    odd = "dataset=mask_folder", f"dataset.root={root}/odd", "dataset.classes=150", "trainer.epochs=0"
    small = *odd, "model.width=16"
    for method in METHODS:
        brief = ["method.epochs=2"] * (method == "swag")
        run(f"Masks, `{method}`", *small, f"method={method}", *brief)
    run("Masks, MC dropout, 100 draws", *small, "num_estimators=100")
    run("Masks, MC dropout on `smp`", *odd, "model=smp", "model.pretrained=false")
    for option in "calibration=temperature", "calibration=vector", "conformal=threshold", "conformal=aps":
        run(f"Masks, baseline, `{option}`", *small, "method=baseline", option)
    run("Masks, baseline, with figures", *small, "method=baseline", "figures=true")
    for flags in [], ["--no-pictures"]:
        predict = installed("uqrun-predict"), root / "run", root / "odd/images", "--out", root / "predicted", *flags
        show(f"`{' '.join(['uqrun-predict', *flags])}`, 100 masks", timed(*predict)[0])


def scaling(root: Path) -> None:
    for count in 400, 4000:
        write_scenes(root / f"{count}/images", root / f"{count}/masks", count, (256, 384), 5)
        command = ["dataset=mask_folder", f"dataset.root={root}/{count}", "dataset.classes=5", "dataset.crop=[32,32]"]
        command += ["model.width=2", "method=baseline", "trainer.epochs=1", "figures=false"]
        title = f"{count:,} images ({count * 256 * 384 * 5 / 1e9:.1f} GB decoded), first load, an epoch, the test"
        show(title, *uqrun(root / "run", *command, f"cache_dir={root}/cache", f"output_dir={root}"))


def report(root: Path) -> None:
    uqrun(root / "run", "trainer.epochs=1", f"cache_dir={root}/cache", f"output_dir={root}", "figures=false")
    metrics = json.loads((root / "run/metrics.json").read_text())
    for number in range(500):
        folder = shutil.copytree(root / "run", root / f"many/{number}", ignore=shutil.ignore_patterns("*.safetensors"))
        metrics["choices"]["method"], metrics["config"]["seed"] = METHODS[number % 5], number // 5 % 5
        metrics["config"]["optimizer"]["lr"] = number // 25
        (folder / "metrics.json").write_text(json.dumps(metrics))
    show("`uqrun-report`, 500 runs", timed(installed("uqrun-report"), root / "many", "--out", root / "report")[0])


if __name__ == "__main__":
    print("| Work | Command (s) | Fitting and scoring (s) | Peak memory (GB) |\n| --- | ---: | ---: | ---: |")
    for part in features, scaling, report:
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
