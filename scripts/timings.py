"""Times each feature through its command, on generated data of odd sizes, as a Markdown table.

MNIST is read from $UQRUN_DATA or ./data, or downloaded there. Arguments choose among the parts:
features, scaling and report.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import Timing, installed, run_uqrun, timed, write_scenes

METHODS = ("baseline", "mc_dropout", "mcbn", "dec", "ensemble", "swag", "laplace", "tta")
SHIFTS = ("rotate", "noise", "blur", "brightness", "contrast", "fog", "pixelate", "jpeg")
FITTED = ("calibration=temperature", "calibration=vector", "conformal=threshold", "conformal=aps")


def show(title: str, timing: Timing, metrics: dict | None = None) -> None:
    scoring = f"{metrics['timings']['evaluate_s']:.1f}" if metrics else ""
    print(f"| {title} | {timing.seconds:.1f} | {scoring} | {timing.gigabytes:.2f} |", flush=True)


def run_in(root: Path, *overrides: str) -> tuple[Timing, dict]:
    places = [f"cache_dir={root}/cache", f"output_dir={root}"]
    return run_uqrun(root / "run", *places, "figures=false", *overrides)


def features(root: Path) -> None:
    def run(title: str, *overrides: str) -> None:
        show(title, *run_in(root, *overrides))

    for name in ("uqrun", "uqrun-predict", "uqrun-report"):
        show(f"`{name} --help`", timed(installed(name), "--help"))
    mnist = ["dataset=mnist", "dataset.ood=false", "trainer.epochs=0", "method=baseline"]
    run("MNIST, first load", *mnist, "prepare=true")
    run("MNIST, second load", *mnist, "prepare=true")
    run("MNIST, baseline", *mnist)
    run("MNIST, all 40 shifted sets", *mnist, f"shifts=[{','.join(SHIFTS)}]")

    images = root / "odd/images"
    write_scenes(images, root / "odd/masks", count=100, size=(97, 131), classes=150)
    masks = ["dataset=mask_folder", f"dataset.root={root}/odd", "dataset.classes=150"]
    masks += ["trainer.epochs=0"]
    narrow = [*masks, "model.width=16"]
    for method in METHODS:
        brief = ["method.epochs=2"] if method == "swag" else []
        run(f"Masks, `{method}`", *narrow, f"method={method}", *brief)
    run("Masks, MC dropout, 100 draws", *narrow, "num_estimators=100")
    run("Masks, MC dropout on `smp`", *masks, "model=smp", "model.pretrained=false")
    for option in FITTED:
        run(f"Masks, baseline, `{option}`", *narrow, "method=baseline", option)
    run("Masks, baseline, with plots", *narrow, "method=baseline", "figures=true")

    predict = [installed("uqrun-predict"), root / "run", images, "--out"]
    show("`uqrun-predict`, 100 masks", timed(*predict, root / "pictures"))
    show(
        "`uqrun-predict --no-pictures`, 100 masks", timed(*predict, root / "bare", "--no-pictures")
    )


def scaling(root: Path) -> None:
    height, width = 256, 384
    for count in (400, 4000):
        data = root / str(count)
        write_scenes(data / "images", data / "masks", count, (height, width), classes=5)
        command = ["dataset=mask_folder", f"dataset.root={data}", "dataset.classes=5"]
        command += ["dataset.crop=[32,32]", "model.width=2", "method=baseline", "trainer.epochs=1"]
        gigabytes = count * height * width * 5 / 1e9
        title = f"{count:,} images ({gigabytes:.1f} GB decoded), first load, an epoch, the test"
        show(title, *run_in(root, *command))


def report(root: Path) -> None:
    """Copies of one run that pass for 5 methods, 5 seeds and 20 learning rates."""
    _, metrics = run_in(root, "trainer.epochs=1")
    without_weights = shutil.ignore_patterns("*.safetensors")
    for number in range(500):
        folder = shutil.copytree(root / "run", root / f"many/{number}", ignore=without_weights)
        metrics["choices"]["method"] = METHODS[number % 5]
        metrics["config"]["seed"] = number // 5 % 5
        metrics["config"]["optimizer"]["lr"] = number // 25
        (folder / "metrics.json").write_text(json.dumps(metrics))
    timing = timed(installed("uqrun-report"), root / "many", "--out", root / "report")
    show("`uqrun-report`, 500 runs", timing)


def main() -> None:
    parts = {"features": features, "scaling": scaling, "report": report}
    print("| Work | Command (s) | Fitting and scoring (s) | Peak memory (GB) |")
    print("| --- | ---: | ---: | ---: |")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
