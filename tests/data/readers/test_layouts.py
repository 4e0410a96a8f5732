"""One data set, laid out in each way that people lay theirs out."""

from pathlib import Path

import numpy as np
import pytest
from commands import refused, run
from generated import patterns, save, scene, write_image_folder, write_mask_folder
from parts import load_dataset, load_masks

from uqrun.errors import Refusal

COUNTS = {"train": 12, "val": 4, "test": 4}
LONG_NAMES = {"train": "Training", "val": "validation", "test": "testing"}
# Where a split's image and its mask lie.
LAYOUTS = {
    "splits above": ("{split}/images/{n}.png", "{split}/masks/{n}.png"),
    "splits below": ("images/{split}/{n}.png", "masks/{split}/{n}.png"),
    "other names": ("img/{long}/{n}.png", "annotations/{long}/{n}.png"),
    "an unusual mask folder": ("{split}/Images/{n}.png", "{split}/drawn/{n}.png"),
    "a suffix": ("{split}/images/{n}.png", "{split}/labels/{n}_mask.png"),
    "a suffix with no separator": ("{split}/images/{n}.png", "{split}/gt/{n}L.tif"),
    "masks beside": ("{split}/{n}.png", "{split}/{n}_mask.png"),
    "masks beside, in images": ("images/{split}/{n}.png", "images/{split}/{n}-gt.png"),
}
QUICKLY = ["method=baseline", "trainer.epochs=1", "figures=false"]


def write(layout):
    """Returns the lines of its manifest."""
    lines = []
    for offset, (split, count) in enumerate(COUNTS.items()):
        for number in range(count):
            names = [one.format(split=split, long=LONG_NAMES[split], n=number) for one in layout]
            for name, pixels in zip(names, scene(100 * offset + number)):
                save(Path("data", name), pixels)
            lines.append([*names, split])
    return lines


def fingerprints(data):
    return {name: images.fingerprint for name, images in data.by_name().items()}


@pytest.fixture
def usual(monkeypatch):
    Path("usual").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("usual")
        write(LAYOUTS["splits above"])
        return fingerprints(load_masks())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_folders_gives_the_same_splits(usual, layout):
    write(LAYOUTS[layout])
    assert fingerprints(load_masks()) == usual


def as_text(lines, separator=",", ending="\n"):
    return ending.join(separator.join(line) for line in lines) + ending


HEADER = ["image", "mask", "split"]
SAVED_AS = {
    "plain": lambda lines: as_text([HEADER, *lines]).encode(),
    "semicolons and a BOM": lambda lines: as_text([HEADER, *lines], ";", "\r\n").encode(
        "utf-8-sig"
    ),
    "tabs in UTF-16": lambda lines: as_text([HEADER, *lines], "\t", "\r\n").encode("utf-16"),
    "Windows' own encoding": lambda lines: as_text([HEADER, *lines]).encode("cp1252"),
    "old Mac line ends": lambda lines: as_text([HEADER, *lines], ending="\r").encode(),
    "a title and gaps": lambda lines: as_text(
        [["Study 7; image list", "", ""], ["", "", ""], HEADER, *lines, ["", "", ""]]
    ).encode(),
    "capitals, spaces and another order": lambda lines: as_text(
        [["Image ", " MASK", "Split"], *([a, f" {b}", c.title()] for a, b, c in lines[::-1])]
    ).encode(),
    "backslashes": lambda lines: as_text([HEADER, *lines]).replace("/", "\\").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_manifest_gives_the_same_splits_however_it_was_saved(usual, form):
    lines = write(("été/{split}{n}.png", "m/{split}{n}.png"))
    Path("data/list.csv").write_bytes(SAVED_AS[form](lines))
    assert fingerprints(load_dataset("mask_manifest", file="data/list.csv", classes=3)) == usual


def test_a_manifest_of_masks_runs_as_the_folder_does():
    lines = write(LAYOUTS["splits above"])
    Path("data/list.csv").write_text(as_text([["scan", "outline", "split"], *lines]))
    common = [*QUICKLY, "dataset.classes=3", "model.width=2"]
    folder = run("folder", "dataset=mask_folder", "dataset.root=data", *common)
    columns = "dataset.columns={image:scan,mask:outline}"
    manifest = run("listed", "dataset=manifest", "dataset.file=data/list.csv", columns, *common)
    assert manifest["results"] == folder["results"]
    assert run("again", "weights=listed")["results"] == folder["results"]


def test_a_manifest_of_labels_runs_as_the_folder_does():
    write_image_folder(Path("data"))
    lines = [
        [path.relative_to("data").as_posix(), path.parent.name, path.parts[1]]
        for path in Path("data").rglob("*.png")
    ]
    lines[0][1] = lines[0][1].upper()
    Path("data/list.csv").write_text(as_text([["image", "label", "split"], *lines]))
    folder = run("folder", "dataset=image_folder", "dataset.root=data", *QUICKLY)
    manifest = run("listed", "dataset=manifest", "dataset.file=data/list.csv", *QUICKLY)
    assert manifest["results"] == folder["results"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,class\na.png,cat\n", "dataset.columns="),
        ("image,label\na.png,\n", "line 2: its label is empty"),
        ("image,label,split\na.png,cat,tets\n", "Did you mean test?"),
        ("image,label\na.png,cat\na.png,dog\n", "lists a.png 2 times"),
        ("image,label,Label\na.png,cat,dog\n", "two columns called"),
        ("image,label\n", "lists no image"),
        ("image,label\na.png,cat\nb.png,dog\n", "No such file"),
    ],
)
def test_a_faulty_manifest_names_its_cause(text, cause):
    Path("list.csv").write_text(text)
    assert cause in refused("dataset=manifest", "dataset.file=list.csv")


def test_what_is_ambiguous_names_the_setting_that_settles_it(usual):
    write(("images/{split}/{n}.png", "1st_label/{split}/{n}_1st.png"))
    write(("images/{split}/{n}.png", "mask/{split}/{n}.png"))
    with pytest.raises(Refusal, match=r"any of 1st_label, mask\. Set dataset\.masks"):
        load_masks()
    assert fingerprints(load_masks(masks="1st_label")) == usual


def test_two_kinds_of_mask_beside_an_image_are_ambiguous_too(usual):
    write(("{split}/{n}.png", "{split}/{n}_mask.png"))
    write(("{split}/{n}.png", "{split}/{n}_fov.png"))
    with pytest.raises(Refusal, match=r"any of _fov, _mask\. Set dataset\.masks"):
        load_masks()
    assert fingerprints(load_masks(masks="_mask")) == usual


def test_masks_that_pair_with_nothing_get_one_line():
    write(("{split}/images/{n}.png", "{split}/masks/mask of {n}.png"))
    with pytest.raises(Refusal, match=r"\A[^\n]*must start with its image's[^\n]*\Z"):
        load_masks()


def test_the_mask_of_10_is_never_given_to_1():
    write(LAYOUTS["a suffix"])
    Path("data/train/images/10.png").unlink()
    Path("data/train/labels/1_mask.png").unlink()
    with pytest.raises(Refusal, match=r"(?s)1\.png: it has no mask.*10_mask\.png: it has no image"):
        load_masks()


def test_when_no_file_can_be_read_the_cause_is_given():
    write_mask_folder(Path("data"))
    for path in Path("data").glob("*/images/*"):
        path.write_text("<html>Please log in</html>")
    with pytest.raises(
        Refusal, match=r"No image could be read: .*00\.png|11\.png: cannot identify"
    ):
        load_masks()


def test_skip_bad_leaves_out_and_lists_what_is_unreadable_or_repeated():
    write_image_folder(Path("data"))
    command = ["dataset=image_folder", "dataset.root=data", "model=lenet", *QUICKLY]
    clean = run("clean", *command)
    Path("data/train/cat/cut.png").write_bytes(Path("data/train/cat/00.png").read_bytes()[:99])
    save(Path("data/test/cat/again.png"), patterns(36, 0, 3)[0][0])
    assert "dataset.skip_bad=true" in refused(*command)
    for _ in range(2):  # the second time from the cache
        skipping = run("skipping", *command, "dataset.skip_bad=true")
        assert skipping["results"] == clean["results"]
        assert [line.partition(":")[0] for line in skipping["skipped"]] == [
            "data/train/cat/cut.png",
            "test/cat/again.png",
        ]


def test_skip_bad_never_hides_a_wrong_setting():
    write_mask_folder(Path("data"))
    save(Path("data/train/masks/00.png"), np.full((12, 16), 9, np.uint8))
    with pytest.raises(Refusal, match=r"the ids \[9\]"):
        load_masks(skip_bad=True)
