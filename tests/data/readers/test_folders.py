"""Users' own files, as they really save them."""

import itertools
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from commands import run
from generated import patterns, save, scene, with_palette, write_image_folder, write_mask_folder
from parts import arrays, load_images, load_masks
from PIL import Image

from uqrun.data.image_set import ImageSet
from uqrun.errors import Refusal

DATA = Path("data")

IMAGE, MASK = scene(1000)  # the first test image

COLORS = ((200, 0, 0), (0, 90, 0), (7, 7, 250))


def replace_first(part, name, image, **settings):
    (DATA / f"test/{part}/00.png").unlink()
    save(DATA / "test" / part / name, image, **settings)


def turned():
    (exif := Image.Exif())[0x0112] = 6
    return {"exif": exif}


IMAGES = {
    "upper case": ("00.PNG", IMAGE, {}),
    "bmp": ("00.Bmp", IMAGE, {}),
    "tiff": ("00.TIFF", IMAGE, {"compression": "tiff_lzw"}),
    "webp": ("00.webp", IMAGE, {"lossless": True}),
    "jpeg": ("00.JPG", IMAGE, {"quality": 100}),
    "png named jpg": ("00.jpg", IMAGE, {"format": "PNG"}),
    "grey": ("00.png", IMAGE[..., 0], {}),
    "grey with alpha": ("00.png", Image.fromarray(IMAGE).convert("LA"), {}),
    "palette": (
        "00.png",
        Image.fromarray(IMAGE[..., 0]).convert("P"),
        {"transparency": b"\xff\xfe"},
    ),
    "rgba": ("00.png", Image.fromarray(IMAGE).convert("RGBA"), {}),
    "cmyk tiff": ("00.tif", Image.fromarray(IMAGE).convert("CMYK"), {}),
    "cmyk jpeg": ("00.jpeg", Image.fromarray(IMAGE).convert("CMYK"), {"quality": 100}),
    "16-bit png": ("00.png", IMAGE[..., 0].astype(np.uint16) * 257, {}),
    "16-bit tiff": ("00.tif", IMAGE[..., 0].astype(">u2") * np.array(257, ">u2"), {}),
    "exif png": ("00.png", np.rot90(IMAGE), turned()),
    "exif jpeg": ("00.jpg", np.rot90(IMAGE), {"quality": 100, **turned()}),
    "exif tiff": ("00.tif", np.rot90(IMAGE), turned()),
    "exif grey tiff": ("00.tif", np.rot90(IMAGE[..., 0]), turned()),
}

MASKS = {
    "palette": ("00.png", with_palette(MASK, COLORS), {}),
    "grey palette": ("00.bmp", Image.fromarray(MASK).convert("P"), {}),
    "16-bit": ("00.png", MASK.astype(np.uint16), {}),
    "32-bit": ("00.tif", MASK.astype(np.int32), {}),
    "grey as rgb": ("00.PNG", Image.fromarray(MASK).convert("RGB"), {}),
    "grey as rgba": ("00.png", Image.fromarray(MASK).convert("RGBA"), {}),
    "exif": ("00.png", np.rot90(MASK), turned()),
}


@pytest.mark.parametrize("form", IMAGES)
def test_an_image_reads_the_same_however_it_was_saved(form):
    write_mask_folder(DATA)
    replace_first("images", *IMAGES[form][:2], **IMAGES[form][2])
    found = arrays(load_masks().tests["test"])[0][0].astype(int)
    np.testing.assert_allclose(found, IMAGE.transpose(2, 0, 1), atol=2 if "jpeg" in form else 0)


@pytest.mark.parametrize("form", MASKS)
def test_a_mask_reads_the_same_however_it_was_saved(form):
    write_mask_folder(DATA)
    clean = load_masks().tests["test"].fingerprint
    replace_first("masks", *MASKS[form][:2], **MASKS[form][2])
    assert load_masks().tests["test"].fingerprint == clean


@pytest.mark.parametrize(
    ("start", "ending"), [("", "\n"), ("", "\r\n"), ("\ufeff", "\n"), ("", " \n")]
)
def test_text_masks(start, ending):
    write_mask_folder(DATA)
    (DATA / "test/masks/00.png").unlink()
    text = start + ending.join(" ".join(map(str, row)) for row in MASK) + ending * 3
    (DATA / "test/masks/00.regions.txt").write_bytes(text.encode())
    np.testing.assert_array_equal(arrays(load_masks().tests["test"])[1][0], MASK)


def test_clutter_odd_names_and_mixed_sizes(caplog):
    write_mask_folder(DATA)
    clean = load_masks()
    for folder in DATA, DATA / "train/images", DATA / "test/masks":
        for name in ".DS_Store", "Thumbs.db", "._00.png":
            (folder / name).write_bytes(b"junk")
    (DATA / "test/images/notes.docx").touch()
    replace_first("images", "00 été v1.2.png", IMAGE)
    replace_first("masks", unicodedata.normalize("NFD", "00 été v1.2.png"), MASK)
    (DATA / "test").rename(DATA / "Test")
    assert load_masks().tests["test"].fingerprint == clean.tests["test"].fingerprint
    assert "notes.docx" in caplog.text
    for part, array in ("images", IMAGE), ("masks", MASK):
        save(DATA / f"Test/{part}/zz.png", array.repeat(3, 0).repeat(2, 1))
    np.testing.assert_array_equal(arrays(load_masks().tests["test"])[1][-1], MASK)


def test_colour_masks():
    write_mask_folder(DATA)
    clean = load_masks().tests["test"].fingerprint
    for number, path in enumerate(DATA.glob("*/masks/*")):
        mask = np.array(Image.open(path))
        save(path, np.uint8(COLORS)[mask] if number % 2 else with_palette(2 - mask, COLORS[::-1]))
    with pytest.raises(Refusal, match=r"dataset\.colors"):
        load_masks()
    assert load_masks(colors=COLORS).tests["test"].fingerprint == clean
    with pytest.raises(Refusal, match=r"colour \[7, 7, 250\]"):
        load_masks(colors=(*COLORS[:2], (1, 1, 1)))


def test_a_binary_mask_does_not_lose_its_foreground():
    write_mask_folder(DATA, classes=2)
    clean = load_masks(classes=2).train.fingerprint
    for path in DATA.glob("*/masks/*"):
        save(path, np.array(Image.open(path)) * 255)
    with pytest.raises(Refusal, match=r"set dataset\.ignore=\[\]"):
        load_masks(classes=2)
    assert load_masks(classes=2, ignore=()).train.fingerprint == clean
    save(DATA / "train/masks/00.png", Image.open(DATA / "train/masks/00.png").convert("1"))
    with pytest.raises(Refusal, match=r"set dataset\.ignore=\[\]"):
        load_masks(classes=2)
    assert load_masks(classes=2, ignore=()).train.fingerprint == clean


def test_all_problems_are_reported_at_once_by_name(monkeypatch):
    write_mask_folder(DATA)
    (DATA / "train/masks/00.png").unlink()
    (DATA / "train/images/01.png").unlink()
    save(DATA / "train/masks/02.png", MASK.T)
    save(DATA / "train/masks/03.png", MASK + 7)
    (DATA / "train/images/04.png").write_bytes((DATA / "train/images/04.png").read_bytes()[:150])
    save(DATA / "train/images/05.bmp", IMAGE)
    save(DATA / "train/masks/06.png", with_palette(MASK, [[2] * 3, [0] * 3, [1] * 3]))
    save(DATA / "train/images/07.png", np.zeros((40, 40), np.uint8))
    save(DATA / "test/images/03.png", IMAGE[..., 0].astype(np.float32), format="TIFF")
    save(
        DATA / "train/images/09.png",
        IMAGE,
        format="TIFF",
        save_all=True,
        append_images=[Image.fromarray(IMAGE)],
    )
    shutil.copy(DATA / "train/images/10.png", DATA / "test/images/01.png")
    (DATA / "test/images/02.png").unlink()
    (DATA / "test/images/02.png").symlink_to("nowhere")
    for part in "images", "masks":
        (DATA / "val" / part).mkdir(parents=True)
    monkeypatch.setattr("uqrun.core.task.MAX_PIXELS", 1000)
    with pytest.raises(Refusal) as refusal:
        load_masks()
    expected = [
        "train/images/00.png: it has no mask",
        "train/masks/01.png: it has no image",
        "train/masks/02.png: its size is 12x16, but its image is 16x12",
        "train/masks/03.png: it has the ids [7, 8, 9]",
        "train/images/04.png: image file is truncated",
        "05.png: these share a name",
        "train/masks/06.png: its ids could be",
        "train/images/07.png: its 40x40 pixels are past the limit",
        "test/images/03.png: its values are float32",
        "train/images/09.png: it has several frames",
        "test/images/01.png: it is the same image as train/images/10.png",
        "test/images/02.png: [Errno 2]",
        "the val split is empty",
    ]
    assert [message for message in expected if message not in str(refusal.value)] == []


def test_image_folder_problems():
    write_image_folder(DATA)
    save(DATA / "test/yak/0.png", IMAGE)
    save(DATA / "train/loose.png", MASK)
    with pytest.raises(
        Refusal, match=r"(?s)loose.png: it is in no class folder.*class yak has no training image"
    ):
        load_images()
    (DATA / "train/loose.png").unlink()
    with pytest.raises(Refusal, match="yak: it is in none of"):
        load_images(classes=("cat", "dog", "owl"))
    assert load_images(ignore=("yak",)).task.classes == ("cat", "dog", "owl")


def test_a_class_that_is_absent_from_a_split_is_logged(caplog):
    write_image_folder(DATA)
    shutil.rmtree(DATA / "test/owl")
    with caplog.at_level("INFO"):
        load_images()
    assert "do not occur in test: owl" in caplog.text


def test_held_out_classes_become_unknown():
    write_image_folder(DATA)
    save(DATA / "ood/other.png", IMAGE)
    data = load_images(ood_classes=("dog",))
    assert (data.task.classes, data.tests["ood"].unknown_count) == (("cat", "owl"), 17)
    assert not any("dog" in name for name in data.train.names)
    shutil.rmtree(DATA)
    write_mask_folder(DATA)
    data = load_masks(classes=("a", "b", "c"), ood_classes=("a",))
    np.testing.assert_array_equal(arrays(data.tests["test"])[1][0], np.array([-2, 0, 1])[MASK])


@pytest.mark.parametrize("split_seed", range(5))
def test_splits_share_no_image_and_depend_on_their_seed_alone(split_seed):
    images, labels = patterns(40, 0, 4)
    for number, index in enumerate([*range(40), *range(10)]):
        save(DATA / f"{labels[index]}/{number}.png", images[index])
    save(DATA / "rare/only.png", IMAGE)
    data, resized = (
        load_images(split_seed=split_seed, size=size, held_out=0.3) for size in ((28, 28), (9, 9))
    )
    parts = [data.train, data.val, data.calib, data.tests["test"]]
    assert sum(map(len, parts)) == 51
    assert all(
        set(one.identities).isdisjoint(other.identities)
        for one, other in itertools.combinations(parts, 2)
    )
    assert data.train.class_counts.all()
    assert (
        list(resized.val.names) == list(data.val.names) != list(load_images(split_seed=9).val.names)
    )


def test_streaming_gives_the_results_of_resident_data(monkeypatch):
    write_image_folder(DATA)
    command = (
        "dataset=image_folder",
        "dataset.root=data",
        "trainer.epochs=2",
        "trainer.batch_size=8",
        "figures=false",
    )
    resident = run("resident", *command, "model=lenet")
    monkeypatch.setattr(ImageSet, "_fits", lambda *_: False)
    assert (
        run("streamed", *command, "model=lenet", "retrain=true")["results"] == resident["results"]
    )


def test_a_thousand_classes():
    random = np.random.RandomState(0)
    for label in range(1000):
        for number in range(1 + 2 * (label < 50)):
            save(DATA / f"{label}/{number}.bmp", random.randint(0, 255, (8, 8), np.uint8))
    command = (
        "dataset=image_folder",
        "dataset.root=data",
        "model=lenet",
        "trainer.epochs=1",
        "figures=false",
    )
    metrics = run(
        "run",
        *command,
        "dataset.test_share=0.04",
        "dataset.held_out=0.04",
        "calibration=vector",
        "conformal=aps",
    )
    assert len(metrics["results"]["test"]["per_class"]) == 1000


@pytest.mark.parametrize("loss", ["cross_entropy", "dec", "dice", "focal"])
def test_a_batch_with_no_labelled_pixel_leaves_the_weights_finite(loss):
    write_mask_folder(DATA, [("train", 3), ("val", 2), ("test", 2)])
    save(DATA / "train/masks/00.png", np.full_like(MASK, 255))
    command = (
        "dataset=mask_folder",
        "dataset.root=data",
        "dataset.classes=3",
        "model.width=2",
        "figures=false",
    )
    metrics = run(
        "run",
        *command,
        "method=baseline",
        "model.batch_norm=false",
        "trainer.batch_size=1",
        "trainer.epochs=2",
        f"loss={loss}",
    )
    assert metrics["results"]["test"]["nll"] > 0
