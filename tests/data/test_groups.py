"""A patient, site or clip stays on one side of every split, and counts once."""

import csv
import itertools
from pathlib import Path

import numpy as np
import pytest
from commands import refused, run, saved
from generated import save, write_image_folder
from parts import load_dataset, load_images

from uqrun.errors import Refusal
from uqrun.predict import load

PATIENTS = ["dataset=image_folder", "dataset.root=data", "model=lenet", "figures=false"]


def write_patients(count, images=5, seed=0, form="{label}/p{patient}/{number}.png"):
    """A patient's images are nearly the same, and their label is a coin flip."""
    random = np.random.RandomState(seed)
    for patient in range(count):
        look = random.randint(0, 230, (4, 4)).repeat(4, 0).repeat(4, 1)
        label = patient if patient < 2 else random.randint(2)
        for number in range(images or random.randint(1, 9)):
            name = form.format(label=label, patient=patient, number=number)
            save(Path("data", name), (look + random.randint(0, 25, look.shape)).astype(np.uint8))


def assert_apart(data, group_of):
    groups = [{group_of(name) for name in images.names} for images in data.by_name().values()]
    assert all(groups)
    assert all(one.isdisjoint(other) for one, other in itertools.combinations(groups, 2))


@pytest.mark.parametrize("seed", range(6))
def test_no_patient_is_in_two_splits(seed):
    write_patients(8 + 5 * seed, images=None, seed=seed)
    data = load_images(split_seed=seed)
    assert_apart(data, lambda name: name.split("/")[1])
    assert data.train.class_counts.all()


def test_a_regular_expression_or_a_column_names_the_groups():
    write_patients(12, form="{label}/Image_{patient}_{number}.png")
    assert_apart(load_images(group=r"Image_(\d+)"), lambda name: name.split("_")[1])
    files = [path.relative_to("data").as_posix() for path in Path("data").rglob("*.png")]
    lines = [f"{name},{name[0]},{name.split('_')[1]}" for name in files]
    Path("data/list.csv").write_text("\n".join(["image,label,patient", *lines]))
    listed = load_dataset("manifest", file="data/list.csv", columns={"group": "patient"})
    assert_apart(listed, lambda name: name.split("_")[1])
    with pytest.raises(Refusal, match="finds no group in 0/Image_0_0"):
        load_images(group=r"Scan_(\d+)")


def test_labels_by_coin_flip_are_scored_as_chance_with_an_interval_to_match():
    write_patients(150)
    command = [*PATIENTS, "method=baseline", "trainer.epochs=12", "optimizer.lr=0.003"]
    grouped = run("grouped", *command)["results"]["test"]
    low, high = grouped["intervals"]["accuracy"]
    assert low < 0.5 < high
    assert high - low > 0.28  # as for 30 patients, where 150 images would give 0.16
    assert grouped["groups"] == 30
    assert run("leaky", *command, "dataset.group=null")["results"]["test"]["accuracy"] > 0.7
    with open("grouped/splits.csv", encoding="utf-8") as file:
        assert all(line["group"] == line["image"].split("/")[1] for line in csv.DictReader(file))


def test_few_groups_get_intervals_by_image_that_say_so(capsys):
    write_patients(12)
    result = run("run", *PATIENTS, "trainer.epochs=1")["results"]["test"]
    assert "too narrow" in result["notes"][0]
    assert result["notes"][0] in capsys.readouterr().out


def test_conformal_sets_count_each_group_once():
    write_patients(40, images=None)
    command = [*PATIENTS, "method=baseline", "trainer.epochs=1", "dataset.held_out=0.6"]
    command += ["conformal=threshold", "save_predictions=true"]
    run("run", *command, "conformal.alpha=0.3")
    with open("run/splits.csv", encoding="utf-8") as file:
        calib = [line["image"] for line in csv.DictReader(file) if line["split"] == "calib"]
    found = list(load("run").predict([Path("data", name) for name in calib]))
    missed = {}
    for one in found:
        missed.setdefault(one.path.parent.name, []).append(not one.set[int(one.path.parts[1])])
    risk_bound = (sum(map(np.mean, missed.values())) + 1) / (len(missed) + 1)
    assert 0.3 - 1 / len(missed) < risk_bound <= 0.3 + 1e-9
    run("strict", *command, "conformal.alpha=0.05")  # there are images enough, but not groups
    assert len(calib) > 20
    assert saved("strict")["sets"].all()


def test_a_new_image_of_a_trained_patient_is_not_scored():
    write_patients(20)
    run("run", *PATIENTS, "method=baseline", "trainer.epochs=1", "save_predictions=true")
    test_patients = {name.split("/")[1] for name in saved("run")["names"]}
    write_patients(20, images=1, form="0/p{patient}/later.png", seed=1)
    run("again", "weights=run")
    later = {name.split("/")[1] for name in saved("again")["names"] if "later" in name}
    assert later == test_patients


def test_too_few_groups_ask_for_the_setting():
    write_patients(3)
    assert "too few to fill the splits. Set dataset.group" in refused(*PATIENTS)


def test_a_group_that_the_user_put_in_two_splits_is_reported():
    write_image_folder(Path("data"))
    for split in "train", "test":
        Path(f"data/{split}/cat/tom").mkdir()
        Path(f"data/{split}/cat/00.png").rename(f"data/{split}/cat/tom/00.png")
    with pytest.raises(Refusal, match=r"tom is in \w+ and in test"):
        load_images()
    assert len(load_images(group=None).tests["test"]) == 12


def test_other_data_with_a_trained_patients_name_gets_a_note():
    write_patients(20)
    run("run", *PATIENTS, "method=baseline", "trainer.epochs=1")
    Path("data").rename("first")
    write_patients(20, seed=1, form="{label}/p{patient}/later {number}.png")
    named = run("named", "weights=run", "dataset.root=first", "+tests.later.root=data")
    assert "16 of its groups" in named["results"]["later"]["notes"][0]
    assert "16 of its groups" in run("alone", "weights=run")["results"]["test"]["notes"][0]
