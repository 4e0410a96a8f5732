"""Times each feature through its command or call, on generated data of odd sizes, in Markdown.

MNIST is read from $UQRUN_DATA or ./data, or downloaded there. Arguments choose among the parts.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import Timing, installed, run_uqrun, timed, write_scenes
from other_layouts import write_bands, write_coco, write_large_image, write_manifest

METHODS = sorted(path.stem for path in Path(__file__).parents[1].glob("conf/method/*.yaml"))
SHIFTS = ("rotate", "noise", "blur", "brightness", "contrast", "fog", "pixelate", "jpeg")
OPTIONS = (
    "calibration=temperature",
    "calibration=structured",
    "conformal=aps",
    "scores=[]",
    "scores=[knn]",
)
UNTRAINED = ["trainer.epochs=0", "method=baseline"]
FROM_PYTHON = {
    "`uqrun.score`, 50,000 images of 1,000 classes": """
logits = np.random.randn(500, 1000).astype(np.float32)
uqrun.score((logits, np.random.randint(1000, size=500)) for _ in range(100))
""",
    "`uqrun.score`, 40 masks of 257x513 with 19 classes": """
logits = np.random.randn(2, 19, 257, 513).astype(np.float32)
uqrun.score((logits, np.random.randint(19, size=(2, 257, 513))) for _ in range(20))
""",
    "`uqrun.evaluate`, 20,000 images of 3x33x33, 10 draws": """
layers = [nn.Conv2d(3, 16, 5, 4), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(1024, 7)]
test = torch.utils.data.TensorDataset(torch.randn(20000, 3, 33, 33), torch.arange(20000) % 7)
uqrun.evaluate(nn.Sequential(*layers), test, method="mc_dropout")
""",
}
IMPORTS = "import numpy as np, torch, uqrun; from torch import nn"


def show(title: str, timing: Timing, metrics: dict | None = None) -> None:
    seconds = metrics["timings"] if metrics else {}
    stages = [f"{seconds[name]:.1f}" if metrics else "" for name in ("evaluate_s", "test_s")]
    cells = [title, f"{timing.seconds:.1f}", *stages, f"{timing.gigabytes:.2f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def places(root: Path) -> list[str]:
    return [f"cache_dir={root}/cache", f"output_dir={root}", "figures=false"]


def run(root: Path, title: str, *overrides: str) -> None:
    shutil.rmtree(root / "run", ignore_errors=True)
    show(title, *run_uqrun(root / "run", *places(root), *overrides))


def mask_folder(root: Path, count: int, size: tuple[int, int], classes: int) -> list[str]:
    """Writes one, and gives the settings that read it."""
    folder = root / f"{count}_scenes"
    write_scenes(folder / "images", folder / "masks", count, size, classes)
    return ["dataset=mask_folder", f"dataset.root={folder}", f"dataset.classes={classes}"]


def commands(root: Path) -> None:
    for name in ("uqrun", "uqrun-predict", "uqrun-report"):
        show(f"`{name} --help`", timed(installed(name), "--help"))
    run(root, "The default job, with its plots", "figures=true")
    run(root, "The same, with `scores=[]`", "figures=true", "retrain=true", "scores=[]")
    mnist = ["dataset=mnist", "dataset.ood=false", *UNTRAINED]
    run(root, "MNIST, first load", *mnist, "prepare=true")
    run(root, "MNIST, baseline", *mnist)
    run(root, "MNIST, all 40 shifted sets", *mnist, f"shifts=[{','.join(SHIFTS)}]")


def methods(root: Path) -> None:
    masks = [*mask_folder(root, 100, (97, 131), classes=150), *UNTRAINED]
    narrow = [*masks, "model.width=16"]
    for method in METHODS:
        brief = ["method.epochs=2"] if method == "swag" else []
        run(root, f"Masks, `{method}`", *narrow, f"method={method}", *brief)
    on_smp = ["model=smp", "model.pretrained=false", "method=mc_dropout"]
    run(root, "Masks, `mc_dropout` on `smp`", *masks, *on_smp)
    for option in OPTIONS:
        run(root, f"Masks, `{option}`", *narrow, option)
    sweep = ["-m", *narrow, "method=mc_dropout", "conformal=none,threshold,aps,raps"]
    show(
        "Masks, `mc_dropout`, four conformal options",
        timed(installed("uqrun"), *sweep, *places(root)),
    )

    predict = [installed("uqrun-predict"), root / "run", root / "100_scenes/images", "--out"]
    show("`uqrun-predict`, 100 masks", timed(*predict, root / "pictures"))
    show("The same, with `--no-pictures`", timed(*predict, root / "bare", "--no-pictures"))


def probe(root: Path) -> None:
    """Its backbone is DINOv2-S with random weights, which cost as much as any."""
    masks = mask_folder(root, 60, (333, 451), classes=9)
    labels = ["dataset=manifest", f"dataset.file={write_manifest(root / 'labels', 400, (61, 83))}"]
    for title, data in {"masks of 333x451": masks, "labels": labels}.items():
        command = [*data, "model=probe", "model.pretrained=false", "trainer.epochs=5"]
        for method in ("baseline", "ensemble", "mc_dropout"):
            shutil.rmtree(root / "cache", ignore_errors=True)
            run(
                root,
                f"The probe, {title}, `{method}`",
                *command,
                f"method={method}",
                "retrain=true",
            )


def readers(root: Path) -> None:
    manifest = write_manifest(root / "labels", 20_000, (61, 83))
    first_loads = {
        "a manifest of 20,000 JPEG files": ["dataset=manifest", f"dataset.file={manifest}"],
        "COCO, 1,000 images": ["dataset=coco", f"dataset.root={write_coco(root / 'coco', 1000)}"],
        "200 TIFF files with 13 bands of 16 bits": [
            "dataset=mask_folder",
            f"dataset.root={write_bands(root / 'bands', 200)}",
            "dataset.classes=2",
        ],
    }
    for title, data in first_loads.items():
        run(root, f"First load of {title}", *data, "prepare=true")

    tiny = ["model.width=2", "method=baseline", "trainer.epochs=1"]
    large = mask_folder(root, 20, (1501, 2003), classes=5)
    run(root, "20 images of 1501x2003, tiled", *large, *tiny, "dataset.tile=[256,256]")
    run(root, "The same, scored at their labels", *large, *tiny)
    for count in (200, 2000):
        data = mask_folder(root, count, (256, 384), classes=5)
        run(root, f"{count:,} images of 256x384", *data, *tiny, "dataset.crop=[32,32]")


def large(root: Path) -> None:
    """The image is 3.7 GB."""
    bands = ["dataset=mask_folder", f"dataset.root={write_bands(root / 'bands', 20)}"]
    tiny = ["dataset.classes=2", "dataset.tile=[256,256]", "model.width=2", *UNTRAINED]
    run_uqrun(root / "run", *places(root), *bands, *tiny)
    image = write_large_image(root / "large.tif", side=12_000)
    timing = timed(installed("uqrun-predict"), root / "run", image, "--out", root / "predicted")
    show("`uqrun-predict`, a TIFF of 12,000x12,000 with 13 bands of 16 bits, tiled", timing)


def python(_root: Path) -> None:
    for title, code in FROM_PYTHON.items():
        show(title, timed(sys.executable, "-c", IMPORTS + code))


def report(root: Path) -> None:
    """Copies of one run that pass for 5 methods, 5 seeds and 20 learning rates."""
    _, metrics = run_uqrun(root / "run", *places(root), "trainer.epochs=1")
    left_out = shutil.ignore_patterns("*.safetensors", "images")
    for number in range(500):
        folder = shutil.copytree(root / "run", root / f"many/{number}", ignore=left_out)
        metrics["choices"]["method"] = METHODS[number % 5]
        metrics["config"]["seed"] = number // 5 % 5
        metrics["config"]["optimizer"]["lr"] = number // 25
        metrics["checkpoints"][0] |= {"key": str(number), "weights": str(number)}
        (folder / "metrics.json").write_text(json.dumps(metrics))
    timing = timed(installed("uqrun-report"), root / "many", "--out", root / "report")
    show("`uqrun-report`, 500 runs", timing)


def main() -> None:
    in_order = (commands, methods, probe, readers, large, python, report)
    parts = {part.__name__: part for part in in_order}
    print("| Work | Command (s) | Fitting and scoring (s) | `test` alone (s) | Peak memory (GB) |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
