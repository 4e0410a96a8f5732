"""A report's row is one recipe on one set of training data."""

import csv
import json
import shutil
from pathlib import Path

from commands import DIGITS, call, read, run
from generated import write_image_folder
from processes import Job

PHOTOS = ["dataset=image_folder", "model=lenet", "trainer.epochs=3", "figures=false"]


def report(*paths):
    call("uqrun-report", *paths, "--out", "report", "--figures", "none")
    with open("report/report.csv", encoding="utf-8") as file:
        return [line for line in csv.DictReader(file) if line["set"] == "test"]


def rows(*paths):
    return {line["method"]: int(line["seeds"]) for line in report(*paths)}


def write_big_and_small():
    for root, count in ("big", 300), ("small", 30):
        write_image_folder(Path(root), counts=(("train", count), ("test", 30)))


def test_other_training_data_makes_another_row():
    write_big_and_small()
    call("uqrun", "-m", *PHOTOS, "method=baseline", "dataset.root=big,small", "hydra.sweep.dir=s")
    assert rows("s") == {
        "baseline dataset.root=big (270 training images)": 1,
        "baseline dataset.root=small (27 training images)": 1,
    }


def test_data_that_changed_in_place_makes_another_row():
    write_image_folder(Path("photos"))
    run("runs/before", *PHOTOS, "method=baseline", "dataset.root=photos")
    Path("photos/train/cat/00.png").rename("photos/train/dog/00.png")
    run("runs/after", *PHOTOS, "method=baseline", "dataset.root=photos", "seed=1")
    assert list(rows("runs").values()) == [1, 1]


def test_no_mark_is_given_across_training_data():
    write_big_and_small()
    for seed in range(3):
        run(f"runs/a{seed}", *PHOTOS, "method=baseline", "dataset.root=small", f"seed={seed}")
        run(f"runs/b{seed}", *PHOTOS, "method=mc_dropout", "dataset.root=big", f"seed={seed}")
    lines = report("runs")
    assert not any(line["verdict"] for line in lines)
    assert "mc_dropout dataset.root=big (270 training images)" in {line["method"] for line in lines}


def test_runs_from_before_and_after_an_edit_are_not_seeds_of_one_row():
    model = ["model=custom", "model._target_=mine.Net", "method=baseline"]
    for seed, gain in enumerate([1, 1, 2]):
        Path("mine.py").write_text(
            "import plugins\n"
            "class Net(plugins.Plain):\n"
            f"    def forward(self, x): return {gain} * super().forward(x)\n"
        )
        Job(*DIGITS, *model, f"seed={seed}", f"hydra.run.dir=runs/{seed}").succeed()
    assert sorted(rows("runs").values()) == [1, 2]


def test_one_network_counts_once_whatever_the_seeds(store):
    run("trained", store, *DIGITS, "method=baseline")
    shutil.copy("trained/weights.safetensors", "bare.safetensors")
    for source in "trained", "bare.safetensors":
        for seed in range(3):
            given = [f"weights={source}", f"seed={seed}"]
            run(f"of {source}/{seed}", *DIGITS, "method=mc_dropout", *given)
        assert rows(f"of {source}") == {"mc_dropout": 1}


def test_a_test_sets_name_stays_text(store):
    run("run", store, *DIGITS, "method=baseline")
    name = "x/../../../../MARKER"
    metrics = read("run/metrics.json")
    curves = read("run/curves.json")
    for by_set in metrics["results"], metrics.get("roles", {}), curves:
        by_set[name] = by_set.pop("ood", None)
    Path("run/metrics.json").write_text(json.dumps(metrics))
    Path("run/curves.json").write_text(json.dumps(curves))
    call("uqrun-report", "run", "--out", "a/b/report")
    written = [path for path in Path().rglob("*MARKER*") if path.is_file()]
    assert written
    assert all(path.resolve().is_relative_to(Path("a/b/report").resolve()) for path in written)
