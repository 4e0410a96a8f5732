"""What the values in users' masks, and the names of their classes, are taken to mean."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from commands import refused
from generated import save, scene, with_palette, write_mask_folder
from parts import arrays, load_masks
from PIL import Image

from uqrun.core.task import IGNORE, OOD, UNCLASSED
from uqrun.errors import Refusal

DATA = Path("data")
MASK = scene(1000, classes=5)[1]  # of the first test image


def first_labels(**settings):
    data = load_masks(**settings)
    return data.task.classes, arrays(data.tests["test"])[1][0]


def test_ids_may_share_a_class_or_stand_for_none():
    write_mask_folder(DATA, classes=5)
    ids = {0: "road", 1: "car", 2: "road", 3: "unknown", 4: "known"}
    classes, labels = first_labels(classes=None, ids=ids)
    assert classes == ("road", "car")
    np.testing.assert_array_equal(labels, np.array([0, 1, 0, OOD, UNCLASSED])[MASK])


def test_a_real_class_wins_over_a_special_word():
    write_mask_folder(DATA, classes=5)
    ids = {0: "unknown", 1: "car", 2: "_unknown", 3: "ignore", 4: "car"}
    _, labels = first_labels(classes=("car", "unknown"), ids=ids)
    np.testing.assert_array_equal(labels, np.array([1, 0, OOD, IGNORE, 0])[MASK])
    with pytest.raises(Refusal, match=r"no class cars\. Did you mean car\?"):
        load_masks(classes=("car", "unknown"), ids=ids | {4: "cars"})


def test_masks_whose_palettes_differ_are_read_by_their_colours_or_refused():
    write_mask_folder(DATA)
    clean = load_masks().train.fingerprint
    colors = ((0, 0, 0), (200, 0, 0), (0, 200, 0))
    for number, path in enumerate(sorted(DATA.glob("*/masks/*"))):
        mask = np.array(Image.open(path))
        save(
            path, with_palette(2 - mask, colors[::-1]) if number % 2 else with_palette(mask, colors)
        )
    with pytest.raises(Refusal, match=r"palettes differ.*dataset\.colors"):
        load_masks()
    assert load_masks(colors=colors).train.fingerprint == clean


def as_jpegs(factor):
    for path in list(DATA.glob("*/masks/*.png")):
        save(path.with_suffix(".jpg"), np.array(Image.open(path)) * factor)
        path.unlink()


def test_black_and_white_jpeg_masks_are_read_exactly():
    write_mask_folder(DATA, classes=2)
    clean = load_masks(classes=2).train.fingerprint
    as_jpegs(255)
    assert load_masks(classes=2, ignore=()).train.fingerprint == clean


@pytest.mark.parametrize(("classes", "factor"), [(2, 1), (3, 1), (3, 127)])
def test_other_jpeg_masks_are_refused(classes, factor):
    write_mask_folder(DATA, classes=classes)
    as_jpegs(factor)
    with pytest.raises(Refusal, match="it is a JPEG"):
        load_masks(classes=2, ignore=())


def test_a_mask_of_three_16_bit_channels_is_not_read_as_all_zeros():
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    write_mask_folder(DATA)
    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in scene(0)[1])
    header = b"IHDR" + struct.pack(">IIBBBBB", 16, 12, 16, 2, 0, 0, 0)
    png = (
        b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")
    )
    (DATA / "train/masks/00.png").write_bytes(png)
    with pytest.raises(Refusal, match="several channels of 16 bits"):
        load_masks()


@pytest.mark.parametrize("names", ["[007, 010, 10_20]", "[no, yes, maybe]", "[1.10, 2, 3]"])
def test_names_that_yaml_would_change_must_be_quoted(names):
    Path("mine/dataset").mkdir(parents=True)
    Path("mine/dataset/own.yaml").write_text(f"defaults: [mask_folder, _self_]\nclasses: {names}\n")
    first = names[1:].partition(",")[0]
    assert f"Quote it: '{first}'" in refused("--config-dir", "mine", "dataset=own")


def test_a_typed_name_that_hydra_would_change_must_be_quoted():
    assert "Quote it: '10_20'" in refused("dataset=mask_folder", "dataset.classes=[007,10_20]")
