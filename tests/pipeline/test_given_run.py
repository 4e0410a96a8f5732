"""`weights=RUN_DIR`: the run's settings, its fitted state and its splits."""

import csv
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import DIGITS, QUICK, ROOT, call, methods, read, refused, run, saved
from generated import patterns, save, write_image_folder
from PIL import Image

PHOTOS = [
    "dataset=image_folder",
    "dataset.root=photos",
    "model=lenet",
    "method=baseline",
    "trainer.epochs=2",
    "save_predictions=true",
    "figures=false",
]
CLASSES = ("cat", "dog", "owl")


def write_photos(seed=0, count=90, prefix=""):
    for number, (image, label) in enumerate(zip(*patterns(count, seed, len(CLASSES)))):
        save(Path("photos", CLASSES[label], f"{prefix}{number:02d}.png"), image)


def splits_of(folder):
    with open(f"{folder}/splits.csv", encoding="utf-8") as file:
        return {line["image"]: line["split"] for line in csv.DictReader(file)}


def scored(folder):
    return set(saved(folder)["names"])


@pytest.fixture
def trained():
    write_photos()
    return run("trained", *PHOTOS)


def test_a_run_lists_each_image_with_its_split(trained):
    splits = splits_of("trained")
    assert len(splits) == 90
    assert {name for name, split in splits.items() if split == "test"} == scored("trained")


def test_an_added_image_is_the_only_new_test_image(trained):
    save(Path("photos/cat/0.png"), patterns(1, seed=5)[0][0])
    run("again", *PHOTOS, "weights=trained")
    assert scored("again") == scored("trained") | {"cat/0.png"}


def test_another_spelling_and_split_seed_score_the_same_images(trained):
    run("again", *PHOTOS, "weights=trained", "dataset.root=./photos", "dataset.split_seed=1")
    assert scored("again") == scored("trained")


@pytest.mark.parametrize("seed", range(4))
def test_no_image_that_was_used_is_ever_scored(trained, seed):
    """Files are renamed, copied, removed and added, and each run takes the weights of the last."""
    chance = random.Random(seed)
    used = {
        Path("photos", name).read_bytes()
        for name, split in splits_of("trained").items()
        if split != "test"
    }
    last = "trained"
    for step in range(2):
        files = sorted(Path("photos").rglob("*.png"))
        chance.shuffle(files)
        for number, path in enumerate(files[:20]):
            path.rename(path.with_name(f"renamed {step} {number}.png"))
        for number, path in enumerate(files[20:25]):
            shutil.copy(path, path.with_name(f"copy {step} {number}.png"))
        for path in files[25:28]:
            path.unlink()
        write_photos(seed=10 + step, count=6, prefix=f"new {step} ")
        run(f"step{step}", f"weights={last}", f"dataset.split_seed={step}", "calibration=vector")
        last = f"step{step}"
        assert used.isdisjoint(Path("photos", name).read_bytes() for name in scored(last))
        assert sum("new" in name for name in scored(last)) >= 4


def test_a_training_image_moved_into_a_test_folder_is_not_scored():
    write_image_folder(Path("photos"))
    run("trained", *PHOTOS)
    Path("photos/train/cat/00.png").rename("photos/test/cat/moved.png")
    run("again", *PHOTOS, "weights=trained")
    assert scored("again") == scored("trained")


def test_members_with_other_splits_are_scored_on_what_none_of_them_used(trained):
    run("other", *PHOTOS, "dataset.split_seed=1", "dataset.test_share=0.6")
    run("both", "weights=[trained,other]", "method=ensemble", "num_estimators=2")
    assert scored("both") == scored("trained") & scored("other")


def test_a_release_0_1_run_is_refused_once_its_drawn_splits_differ():
    shutil.copytree(ROOT / "tests/stored/data", "data")
    folder = ROOT / "tests/stored/schema_1_baseline"
    root = Path(read(folder / "metrics.json")["config"]["dataset"]["root"])
    weights = [f"weights='{folder}'", "trust_code=true"]
    run("same", *weights)
    for path in root.glob("test/*/00.png"):
        path.unlink()
    assert "does not record its images" in refused(*weights)


def test_the_runs_own_size_and_classes_are_the_defaults():
    write_photos()
    own = ["model=cnn", "dataset.size=[16,16]", "dataset.ood_classes=[cat]"]
    first = run("trained", *PHOTOS, *own)
    assert run("alone", "weights=trained")["results"] == first["results"]
    typed = run("typed", "dataset=image_folder", "dataset.root=photos", "weights=trained")
    assert typed["results"] == first["results"]
    message = refused(*PHOTOS, *own, "dataset.ood_classes=[owl]", "weights=trained")
    assert "the classes [dog,owl], not [dog,cat]" in message


@pytest.mark.parametrize("method", methods("mc_dropout"))
def test_a_run_alone_restores_all_that_it_fitted(store, method):
    fitted = ["calibration=vector", "conformal=raps", "num_estimators=2", "seed=3"]
    first = run("first", store, *DIGITS, f"method={method}", *QUICK.get(method, []), *fitted)
    again = run("again", "weights=first")
    assert again["results"] == first["results"]
    assert again["choices"] == first["choices"]
    for name in "weights.safetensors", "fitted.safetensors":
        assert Path("again", name).read_bytes() == Path("first", name).read_bytes()
    assert not Path("outputs").exists()  # nothing was trained


def test_nothing_is_refitted_unless_it_is_typed():
    write_image_folder(Path("photos"), counts=(("train", 36), ("val", 12), ("test", 12)))
    first = run("trained", *PHOTOS, "calibration=temperature", "trainer.epochs=8")
    for path in Path("photos/val/cat").iterdir():
        path.unlink()
    assert run("kept", "weights=trained")["calibration"] == first["calibration"]
    refitted = run("typed", "weights=trained", "calibration=temperature")
    assert refitted["calibration"] != first["calibration"]


def test_what_is_typed_wins_also_in_a_sweep(store):
    for seed in range(2):
        run(f"seed{seed}", store, *DIGITS, "method=baseline", f"seed={seed}")
    call("uqrun", "-m", "weights=seed0,seed1", "method=mc_dropout", "hydra.sweep.dir=sweep")
    for seed in range(2):
        expected = run("expected", store, *DIGITS, "method=mc_dropout", f"seed={seed}")
        assert read(f"sweep/{seed}/metrics.json")["results"] == expected["results"]


def test_a_run_is_found_from_another_folder(trained, monkeypatch):
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run("again", "weights=../trained")["results"] == trained["results"]


@pytest.mark.parametrize("name", ["weights.safetensors", "fitted.safetensors"])
def test_a_damaged_run_is_refused(trained, name):
    content = np.fromfile(f"trained/{name}", np.uint8)
    content[-40:] = 0
    content.tofile(f"trained/{name}")
    assert f"{name} is damaged" in refused(
        "trained", "photos", "--out", "o", command="uqrun-predict"
    )
    assert f"{name} is damaged" in refused("weights=trained")


def test_an_image_that_was_saved_again_and_moved_is_not_scored(trained):
    for number, path in enumerate(sorted(Path("photos").rglob("*.png"))):
        pixels = np.array(Image.open(path)) // 2
        save(Path("moved", ("train", "test")[number % 2], path.parent.name, path.name), pixels)
    run("again", "weights=trained", "dataset.root=moved")
    assert {name.partition("/")[2] for name in scored("again")} <= scored("trained")


def test_settings_of_a_training_that_never_was_are_not_recorded(trained):
    again = run("again", "weights=trained", "optimizer=sgd", "trainer.epochs=50")
    assert again["choices"] == trained["choices"]
    assert again["config"]["trainer"] == trained["config"]["trainer"]
    assert "optimizer, trainer.epochs cannot change" in Path("again/run.log").read_text()


def test_a_typed_group_wins_over_a_preset():
    write_photos()
    command = ["experiment=mnist_mcbn", *PHOTOS]
    first = run("trained", *command)
    assert run("again", *command, "weights=trained")["results"] == first["results"]


def test_another_size_fits_the_calibrator_again():
    write_photos()
    first = run("trained", *PHOTOS, "model=cnn", "calibration=temperature", "trainer.epochs=6")
    larger = run("larger", "weights=trained", "dataset.size=[36,36]")
    assert larger["validation"] != first["validation"]
