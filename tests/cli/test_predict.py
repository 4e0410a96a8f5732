"""`uqrun-predict`, and `load`."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import QUICK, call, options, run, saved
from generated import save, scene, write_image_folder, write_mask_folder
from PIL import Image

from uqrun.predict import load

COMMON = [
    "dataset.root=data",
    "trainer.epochs=3",
    "trainer.batch_size=8",
    "figures=false",
    "save_predictions=true",
]

IMAGES = ["dataset=image_folder", "model=lenet", "dataset.held_out=0.3", *COMMON]

MASKS = [
    "dataset=mask_folder",
    "dataset.classes=3",
    "model.width=4",
    "dataset.held_out=0.5",
    *COMMON,
]


def table(folder="out"):
    with open(f"{folder}/predictions.csv", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("segmentation", [False, True])
@pytest.mark.parametrize("method", options("method"))
def test_a_copied_run_folder_gives_the_runs_own_predictions(store, method, segmentation):
    (write_mask_folder if segmentation else write_image_folder)(Path("data"))
    fitted = (
        "calibration=vector",
        "conformal=raps",
        "conformal.alpha=0.4",
        "num_estimators=3",
        "cache_dir=cache",
    )
    run(
        "run",
        store,
        *(MASKS if segmentation else IMAGES),
        f"method={method}",
        *QUICK.get(method, []),
        *fitted,
    )
    expected = saved("run")
    shutil.move("data/test/images" if segmentation else "data/test", "new")
    shutil.move("run", "elsewhere")
    for folder in "data", "cache":
        shutil.rmtree(folder)
    found = list(load("elsewhere").predict("new"))
    np.testing.assert_allclose([one.probs for one in found], expected["probs"], atol=1e-5)
    np.testing.assert_array_equal([one.set for one in found], expected["sets"])
    for name in found[0].scores:
        np.testing.assert_allclose([one.scores[name] for one in found], expected[name], atol=1e-5)


def test_masks_come_back_at_each_images_own_size(store):
    write_mask_folder(Path("data"))
    run("run", store, *MASKS, "conformal=threshold", "conformal.alpha=0.4")
    save(Path("new/a.png"), scene(1000)[0])
    save(Path("new/a.bmp"), scene(2, size=(40, 28))[0])
    call("uqrun-predict", "run", "new", "--out", "out")
    assert [row["output"] for row in table()] == ["a", "a_2"]
    with np.load("out/a.npz") as arrays:
        assert arrays["set"].shape == (3, 40, 28)
        assert {
            arrays[name].shape for name in ("confidence", "entropy", "mutual_information", "accept")
        } == {(40, 28)}
        np.testing.assert_array_equal(Image.open("out/a_label.png"), arrays["label"])
    assert Image.open("out/a_2_label.png").size == (16, 12)
    assert np.ptp(Image.open("out/a_picture.png"))


def test_masks_are_decided_at_the_size_at_which_the_run_scored_them(store):
    write_mask_folder(Path("data"))
    sets = ["calibration=temperature", "conformal=aps", "conformal.alpha=0.4"]
    found = run("run", store, *MASKS, *sets, "dataset.size=[5,7]", "trainer.epochs=20")
    call("uqrun-predict", "run", "data/test/images", "--out", "out")
    written = [np.load(path) for path in sorted(Path("out").glob("*.npz"))]
    scored = saved("run")
    np.testing.assert_array_equal([one["label"] for one in written], scored["probs"].argmax(1))
    np.testing.assert_array_equal([one["set"] for one in written], scored["sets"])
    accepted = np.array([one["accept"] for one in written])[scored["labels"] >= 0]
    assert accepted.mean() == pytest.approx(found["results"]["test"]["abstention"]["coverage"])


def test_names_stay_text(store):
    write_image_folder(Path("data"), ("=cat", '+dog, "é"', "@owl"))
    run("run", store, *IMAGES, "method=baseline", "trainer.epochs=1")
    call("uqrun-predict", "run", "data/test", "--out", "out")
    with open("run/images/test.csv", encoding="utf-8") as file:
        lines = [*table(), *csv.DictReader(file)]
    assert {line["label"] for line in lines} == {"'=cat", '\'+dog, "é"', "'@owl"}


def test_bad_input_is_named_and_the_rest_is_predicted(store, refusal):
    write_image_folder(Path("data"))
    run("run", store, *IMAGES)
    Path("data/test/cat/00.png").write_bytes(b"not an image")

    def refused(*arguments):
        return refusal(*arguments, command="uqrun-predict")

    assert "cat/00.png" in refused("run", "data/test", "--out", "out")
    assert len(table()) == 11
    assert "no file or folder absent" in refused("run", "absent", "--out", "out")
    assert "metrics.json" in refused("data", "data/test", "--out", "out")
    assert "fraction" in refused("run", "data/test", "--out", "out", "--risk", 5)
    assert "within the input" in refused("run", "data", "--out", "data/out")
