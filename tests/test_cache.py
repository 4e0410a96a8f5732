"""The decoded cache, and `uqrun-cache`."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from helpers import call, write_image_folder, write_mask_folder, write_muad
from test_folders import ROOT, load

from uqrun.data import cache
from uqrun.data.downloads import Places
from uqrun.data.folders import ImageFolder, MaskFolder
from uqrun.data.muad import Muad
from uqrun.data.packed import Idx
from uqrun.data.toy_roads import ToyRoads
from uqrun.errors import Refusal
from uqrun.files import digest

# What each version of the cache holds for the sources below. Add a line; never change one.
DECODED = {1: "16449551b144144a"}


def test_the_version_changes_when_decoding_does(surroundings):
    shutil.copytree(surroundings / "data", "data")
    write_muad(Path("data/MUAD_small"))
    sources = [
        MaskFolder(root=write_mask_folder(Path("masks")), classes=3, size=(9, 11)),
        ImageFolder(root=write_image_folder(Path("images")), size=(40, 33), mean=(0,), std=(1,)),
        Idx(size=(20, 20), folder="MNIST", url="", ood_url=""),
        Muad(size=(6, 8), check_counts=False),
        ToyRoads(size=(16, 32), images=8),
    ]
    contents = []
    for source in sources:
        data = source.load(source.task(), Places(Path("data"), Path("cache")))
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
    write_mask_folder(ROOT)
    age(load().train.entry.folder, days=31)
    listing = command(capsys)
    for split in ("train", "test"):
        assert f"{ROOT.absolute()}/{split}/images at 12x16" in listing
    assert "In all: 2 entries" in listing
    assert "prune would remove 1 entry" in listing


def test_pruning_goes_by_the_last_use(capsys):
    write_mask_folder(ROOT)
    unused = load(size=(4, 4)).train.entry.folder
    recent = load(size=(5, 5)).train.entry.folder
    used_again = load().train.entry.folder
    age(unused, days=31)
    age(recent, days=29)
    age(used_again, days=100)
    load()
    assert "Removed 1 entry" in command(capsys, "prune")
    assert [folder.exists() for folder in (unused, recent, used_again)] == [False, True, True]


def test_pruning_takes_only_what_is_the_caches_own(capsys):
    abandoned = ["0123456789abcdef.partial/images", "00000000000000aa/index.npz"]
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
    write_mask_folder(ROOT)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(Refusal, match="Set cache_dir to a folder on a larger one"):
        load()
