"""The decoded cache, and `uqrun-cache`."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from commands import call
from filelock import FileLock
from generated import save, scene, write_image_folder, write_mask_folder, write_muad
from parts import arrays, load_dataset, load_masks

from uqrun.data import cache, sources
from uqrun.errors import Refusal
from uqrun.storage.files import digest


def test_the_cache_follows_the_files_and_mends_itself():
    write_mask_folder(DATA)
    first = load_masks().tests["test"]
    assert load_masks().tests["test"].entry.folder == first.entry.folder
    (first.entry.folder / "images").write_bytes(b"cut")
    np.testing.assert_array_equal(
        arrays(load_masks().tests["test"])[0][0], scene(1000)[0].transpose(2, 0, 1)
    )
    save(DATA / "test/masks/00.png", 2 - scene(1000)[1])
    np.testing.assert_array_equal(arrays(load_masks().tests["test"])[1][0], 2 - scene(1000)[1])


def test_an_interrupted_decoding_leaves_no_entry(monkeypatch):
    write_mask_folder(DATA)
    monkeypatch.setattr(sources, "read_picture", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        load_masks()
    assert not any(path.is_dir() for path in Path("cache").iterdir())


DATA = Path("data")


# What each version of the cache holds for the sources below. Add a line; never change one.
DECODED = {2: "4ea6acb482ff2c0c"}


def test_the_version_changes_when_decoding_does(surroundings):
    shutil.copytree(surroundings / "data", "data")
    write_muad(Path("data/MUAD_small"))
    write_mask_folder(Path("masks"))
    write_image_folder(Path("images"))
    loaded = [
        load_dataset("mask_folder", root="masks", classes=3, size=(9, 11), score_at="size"),
        load_dataset("image_folder", root="images", size=(40, 33), mean=[0], std=[1]),
        load_dataset("mnist", size=(20, 20)),
        load_dataset("muad", size=(6, 8), check_counts=False),
        load_dataset("toy_roads", size=(16, 32), images=8),
    ]
    contents = []
    for data in loaded:
        for images in (data.train, *data.tests.values()):
            contents.append([images.fingerprint, images.identities.tolist(), images.names.tolist()])
    assert digest(contents) == DECODED[cache.VERSION]


def age(folder, days):
    then = time.time() - days * 24 * 3600
    os.utime(folder, (then, then))


def command(capsys, *arguments):
    call("uqrun-cache", *arguments, "--cache-dir", "cache")
    return capsys.readouterr().out


def test_the_listing_says_what_each_entry_holds(capsys):
    assert "holds no decoded data" in command(capsys)
    write_mask_folder(DATA)
    age(load_masks().train.entry.folder, days=31)
    listing = command(capsys)
    for split in ("train", "test"):
        assert f"{DATA.absolute()}/{split}/images at 12x16" in listing
    assert "In all: 2 entries" in listing
    assert "prune would remove 1 entry" in listing


def test_pruning_goes_by_the_last_use(capsys):
    write_mask_folder(DATA)
    unused = load_masks(size=(4, 4)).train.entry.folder
    recent = load_masks(size=(5, 5)).train.entry.folder
    used_again = load_masks().train.entry.folder
    age(unused, days=31)
    age(recent, days=29)
    age(used_again, days=100)
    load_masks()
    assert "Removed 1 entry" in command(capsys, "prune")
    assert [folder.exists() for folder in (unused, recent, used_again)] == [False, True, True]


def test_pruning_takes_only_what_is_the_caches_own(capsys):
    abandoned = [
        ".0123456789abcdef.partial/images",
        "0123456789abcdef.partial/images",
        "00000000000000aa/index.npz",
    ]
    kept = ["downloads/labels", "00000000000000bb/weights.safetensors", "00000000000000cc/images"]
    for name in abandoned + kept:
        path = Path("cache", name)
        path.parent.mkdir(parents=True)
        path.touch()
        age(path.parent, days=100)
    with FileLock("cache/00000000000000cc.lock"):
        command(capsys, "prune")
    assert [name for name in abandoned + kept if Path("cache", name).exists()] == kept


def test_decoding_checks_for_room(monkeypatch):
    write_mask_folder(DATA)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(Refusal, match="Set cache_dir to a folder on a larger one"):
        load_masks()
