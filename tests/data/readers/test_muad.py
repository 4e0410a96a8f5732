"""MUAD, in every form that TorchUncertainty's loader takes."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from commands import call, refused, run
from generated import save, scene, with_palette, write_muad
from parts import arrays, load_dataset
from PIL import Image

from uqrun.core.task import IGNORE, OOD
from uqrun.data.directories import Directories
from uqrun.data.readers import muad
from uqrun.errors import Refusal

SMALL_MUAD = Path("data/MUAD_small")

COUNTS = [("train", 2), ("val", 2), ("test", 12), ("ood", 2)]

UNTRAINED = ["data_dir=data", "cache_dir=cache", "dataset.check_counts=false", "trainer.epochs=0"]

UNTRAINED += ["dataset.size=[12,16]", "dataset.crop=null", "model.width=2", "figures=false"]


def load_muad():
    return load_dataset("muad", size=(12, 16), check_counts=False)


def pairs():
    """The test split's images with their labels, in no order."""
    return {
        (image.tobytes(), labels.tobytes())
        for image, labels in zip(*arrays(load_muad().tests["test"]))
    }


def rename(folder, name_for):
    for number, path in enumerate(sorted((SMALL_MUAD / "test" / folder).iterdir())):
        path.rename(path.with_name(name_for(number)))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{n:06d}.png", "{n:06d}.png"),
        ("{n:06d}_leftImg8bit.png", "{n:06d}_leftImg8bit.png"),
        ("label_{n}.png", "label_{n}.png"),
        ("scene_{letter}_rgb.png", "scene_{letter}_gt.png"),
        ("{letter}1.png", "{letter}2.png"),
        ("{n:03d}_1024x2048.png", "{n:03d}_v2.png"),
        ("{n}_image.png", "{n:04d}.png"),  # these sort differently, so the numbers decide
    ],
)
def test_names_make_no_difference(image, mask):
    write_muad(SMALL_MUAD, COUNTS)
    clean = pairs()
    rename("leftImg8bit", lambda n: image.format(n=n, letter="abcdefghijkl"[n]))
    rename("leftLabel", lambda n: mask.format(n=n, letter="abcdefghijkl"[n]))
    assert pairs() == clean


def test_other_folders_are_left_alone():
    write_muad(SMALL_MUAD, COUNTS)
    clean = pairs()
    for name in ("leftDepth", "leftLabel_color", "rightImg8bit"):
        shutil.copytree(SMALL_MUAD / "test/leftImg8bit", SMALL_MUAD / "test" / name)
    assert pairs() == clean


def test_masks_may_have_another_size_and_a_palette():
    write_muad(SMALL_MUAD, COUNTS)
    clean = pairs()
    for number, path in enumerate(sorted((SMALL_MUAD / "test/leftLabel").iterdir())):
        mask = np.array(Image.open(path)).repeat(2, axis=0).repeat(3, axis=1)
        greys = [[20 * index] * 3 for index in range(12)]
        save(path, with_palette(mask, greys) if number % 2 else mask)
    assert pairs() == clean


def test_every_id_has_a_meaning():
    write_muad(SMALL_MUAD, COUNTS)
    ids = np.resize(np.uint8([0, 13, 12, 20, 22, 100, 254, 21, 255]), (12, 16))
    save(SMALL_MUAD / "test/leftLabel/000000_leftLabel.png", ids)
    _, labels = arrays(load_muad().tests["test"])
    assert labels[0].ravel()[:9].tolist() == [0, 12, *[OOD] * 5, IGNORE, IGNORE]


def test_missing_files_never_shift_the_pairs():
    write_muad(SMALL_MUAD, COUNTS)
    (SMALL_MUAD / "test/leftLabel/000002_leftLabel.png").unlink()
    with pytest.raises(Refusal, match="12 images in leftImg8bit and 11 masks"):
        load_muad()
    (SMALL_MUAD / "test/leftImg8bit/000007_leftImg8bit.png").unlink()
    with pytest.raises(Refusal, match=r"000002_leftImg8bit\.png: it has no mask"):
        load_muad()


def test_a_whole_split_is_paired_in_order_whatever_its_numbers(monkeypatch):
    write_muad(SMALL_MUAD, COUNTS)
    clean = pairs()
    monkeypatch.setitem(muad.SMALL.counts, "test", 12)
    rename("leftLabel", lambda number: f"mask_{number + 1:03d}.png")
    assert pairs() == clean


@pytest.mark.parametrize("fault", ["unpaired", "unreadable"])
def test_a_fault_in_ood_costs_only_that_set(fault):
    write_muad(SMALL_MUAD, COUNTS)
    path = SMALL_MUAD / "ood/leftLabel/000001_leftLabel.png"
    path.unlink()
    if fault == "unreadable":
        path.write_bytes(b"not a mask")
    metrics = run("run", "dataset=muad", *UNTRAINED)
    assert list(metrics["results"]) == ["test"]
    assert "000001_left" in metrics["missing"]["ood"]


def test_an_unreadable_training_image_is_named():
    write_muad(SMALL_MUAD, COUNTS)
    (SMALL_MUAD / "train/leftImg8bit/000001_leftImg8bit.png").write_bytes(b"")
    assert "000001_leftImg8bit.png" in refused("dataset=muad", *UNTRAINED)


@pytest.fixture
def free_bytes(monkeypatch):
    return lambda free: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=free)
    )


def test_the_full_edition_states_its_size_and_checks_for_room_first(free_bytes, monkeypatch):
    monkeypatch.setattr(Directories, "provide", lambda *_: pytest.fail("it began to download"))
    free_bytes(250e9)
    said = refused(
        "dataset=muad_full", "data_dir=data", "cache_dir=cache", "prepare=true", "model.width=1"
    )
    assert "198.0 GB in data/MUAD and 108.1 GB in cache, but that disk has 250.0 GB free" in said


def test_what_is_already_there_needs_no_room(free_bytes):
    write_muad(Path("data/MUAD"), [(split, 2) for split in muad.FULL.counts])
    command = ["dataset=muad_full", *UNTRAINED, "prepare=true"]
    free_bytes(16 * 12 * 16 * 5 - 1)
    assert "Set cache_dir" in refused(*command)
    free_bytes(16 * 12 * 16 * 5)
    call("uqrun", *command)
    free_bytes(0)
    call("uqrun", *command)
    save(Path("data/MUAD/val/leftImg8bit/000000_leftImg8bit.png"), scene(9)[0])
    assert "Set cache_dir" in refused(*command)
