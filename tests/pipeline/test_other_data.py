"""Named test sets, and given weights on data that has no training split."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import reference
from commands import DIGITS, ROADS, call, refused, run, saved
from generated import patterns, save, scene, write_image_folder, write_mask_folder

from uqrun.core.task import OOD, UNCLASSED

PHOTOS = ["dataset=image_folder", "model=lenet", "trainer.epochs=2", "save_predictions=true"]
PHOTOS += ["figures=false", "method=baseline"]
ANOMALY = ["+tests.anomaly.root=anomaly", "+tests.anomaly.ids={0:known,2:unknown}"]


def write_anomalies():
    for number in range(5):
        image, mask = scene(number, classes=2, size=(24, 40))
        save(Path(f"anomaly/images/{number}.png"), image)
        save(Path(f"anomaly/labels/{number}.png"), 2 * mask * (number > 0))


def write_site(root, count=15, names=("cat", "dog", "owl")):
    for number, (image, label) in enumerate(zip(*patterns(count, 77, len(names)))):
        save(Path(root, names[label], f"site {number}.png"), image)


@pytest.fixture
def trained():
    write_image_folder(Path("photos"))
    return run("trained", *PHOTOS, "dataset.root=photos")


def test_a_finished_run_scores_anomaly_masks_as_scikit_learn_does(store):
    write_anomalies()
    # A network that has learnt nothing gives all pixels one entropy, and so only ties to rank.
    run("trained", store, *ROADS, "trainer.epochs=12", "optimizer.lr=0.03")
    found = run("run", "weights=trained", *ANOMALY, "save_predictions=true", "figures=true")
    result = found["results"]["anomaly"]
    arrays = saved("run", "anomaly")

    def expected(scores, labels):
        return reference.detection(scores[labels == UNCLASSED], scores[labels == OOD])

    assert arrays["entropy"].std() > 0.05
    detection = dict(result["detection"]["entropy"])
    by_image = [expected(*pair) for pair in zip(arrays["entropy"][1:], arrays["labels"][1:])]
    means = {name: np.mean([values[name] for values in by_image]) for name in by_image[0]}
    assert detection.pop("per_image") == pytest.approx(means, abs=1e-3)
    assert detection == pytest.approx(expected(arrays["entropy"], arrays["labels"]), abs=1e-3)
    assert (result["accuracy"], result["notes"]) == (None, [])
    assert Path("run/figures/examples_anomaly.png").exists()
    assert run("again", "weights=run")["results"] == found["results"]


def test_borrowed_negatives_are_named_in_the_table(store):
    write_anomalies()
    run("run", store, *ROADS, ANOMALY[0], "+tests.anomaly.ids={0:ignore,2:unknown}")
    call("uqrun-report", "run", "--out", "report", "--figures", "none")
    assert "anomaly, finding unknowns, 5 images; it has only unknown labels" in Path(
        "report/report.md"
    ).read_text("utf-8")


def test_a_named_set_has_the_data_sets_own_ids():
    write_mask_folder(Path("scenes"))
    shutil.copytree("scenes/test", "copy")
    command = ["dataset=mask_folder", "dataset.root=scenes", "model.width=2", "trainer.epochs=1"]
    ids = "dataset.ids={0:car,1:road,2:ignore}"
    results = run("run", *command, ids, "figures=false", "+tests.copy.root=copy")["results"]
    assert results["copy"] == results["test"]


def test_named_sets_of_images_may_lack_classes_or_be_all_unknown(store):
    write_site("site", names=("3", "7"))
    named = ["+tests.site_b.root=site", "+tests.far.root=site", "+tests.far.unknown=true"]
    results = run("run", store, *DIGITS, *named)["results"]
    assert results["site_b"]["per_class"]["7"]["count"] == 7
    assert (results["far"]["count"], results["far"]["unknown_count"]) == (0, 15)
    assert 0 <= results["far"]["detection"]["entropy"]["auroc"] <= 1


@pytest.mark.parametrize("name", ["test", "calib", "ood", "noise_3"])
def test_a_name_that_is_taken_is_refused(name):
    write_site("site", names=("3", "7"))
    assert "Rename it" in refused(*DIGITS, f"+tests.{name}.root=site")


def test_a_named_set_never_holds_a_training_image(trained):
    write_site("site")
    shutil.copy("photos/train/cat/00.png", "site/cat/leak.png")
    shutil.rmtree("photos/train")
    named = ["weights=trained", "+tests.site.root=site"]
    assert "tests.site.skip_bad=true" in refused(*named)
    assert run("run", *named, "+tests.site.skip_bad=true")["results"]["site"]["images"] == 15


@pytest.mark.parametrize("weights", ["trained", "bare.safetensors"])
@pytest.mark.parametrize("folder", ["site", "site/test", "site/val"])
def test_given_weights_score_every_image_of_a_folder_without_training_data(
    trained, weights, folder
):
    shutil.copy("trained/weights.safetensors", "bare.safetensors")
    shutil.rmtree("photos")
    write_site(folder)
    metrics = run("run", *PHOTOS, "dataset.root=site", f"weights={weights}", "figures=true")
    assert metrics["results"]["test"]["images"] == 15
    call("uqrun-predict", "run", folder, "--out", "out")


def test_other_data_may_lack_a_class(trained):
    write_site("site", names=("cat", "owl"))
    result = run("run", "weights=trained", "dataset.root=site")["results"]["test"]
    assert [row["count"] for row in result["per_class"].values()] == [8, 0, 7]


@pytest.mark.parametrize(
    ("choice", "split"),
    [
        ("method=laplace", "train"),
        ("method=swag", "train"),
        ("method=mcbn", "train"),
        ("calibration=temperature", "val"),
        ("conformal=aps", "calib"),
    ],
)
def test_what_needs_a_missing_split_says_which(trained, choice, split):
    write_site("site")
    assert f"in the {split} split" in refused("weights=trained", "dataset.root=site", choice)


def test_named_sets_need_none_of_the_runs_own_data(trained):
    write_site("site")
    named = ["weights=trained", "+tests.site.root=site"]
    expected = run("beside", *named)["results"]["site"]
    shutil.rmtree("photos")
    assert run("alone", *named)["results"]["site"] == expected


def test_nor_do_anomaly_masks():
    write_mask_folder(Path("scenes"))
    write_anomalies()
    scenes = ["dataset=mask_folder", "dataset.root=scenes", "dataset.classes=3", "model.width=2"]
    run("trained", *scenes, "trainer.epochs=1", "calibration=temperature", "figures=false")
    expected = run("beside", "weights=trained", *ANOMALY)["results"]["anomaly"]
    shutil.rmtree("scenes")
    alone = run("alone", "weights=trained", *ANOMALY, "figures=true")
    assert alone["results"]["anomaly"] == expected
    assert "could not be drawn" not in Path("alone/run.log").read_text()
    call("uqrun-report", "alone", "beside", "--out", "report")


def test_a_mean_over_one_image_has_no_interval(store):
    write_anomalies()
    for path in Path("anomaly").glob("*/[234].png"):
        path.unlink()
    result = run("run", store, *ROADS, *ANOMALY)["results"]["anomaly"]
    assert "per_image" in result["detection"]["entropy"]
    assert "per_image" not in result["intervals"]["detection"]["entropy"]
    call("uqrun-report", "run", "--out", "report", "--figures", "none")


@pytest.mark.parametrize("setting", ["ignore", "ood_classes"])
def test_a_named_set_cannot_renumber_the_models_classes(trained, setting):
    write_site("site")
    named = ["+tests.site.root=site", f"+tests.site.{setting}=[cat]"]
    assert "numbered differently" in refused("weights=trained", *named)


def test_nor_can_an_ignored_id_of_its_masks():
    write_anomalies()
    assert "set tests.anomaly.ids" in refused(*ROADS, ANOMALY[0], "+tests.anomaly.ignore=[0]")
