"""Every bit and every band."""

import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from commands import ROOT, refused, run, saved
from generated import save
from parts import arrays, load_images
from PIL import Image, ImageOps

from uqrun.predict import load

SCANS = ["dataset=image_folder", "dataset.root=data", "method=baseline", "figures=false"]


def write_scans(write, bands, dtype, low, high, suffix=".tif", count=16):
    """Returns the test images, each [bands, H, W]."""
    random = np.random.RandomState(0)
    tests = []
    for split, label in [("train", "a"), ("train", "b"), ("test", "a"), ("test", "b")]:
        Path("data", split, label).mkdir(parents=True)
        for number in range(count):
            values = random.uniform(low, high, (bands, 16, 20)).astype(dtype)
            write(Path("data", split, label, f"{number:02d}{suffix}"), values)
            tests += [values] * (split == "test")
    return np.array(tests)


def tiff(*, planar=False, **options):
    def write(path, values):
        if len(values) == 1:
            return tifffile.imwrite(path, values[0], **options)
        settings = {"photometric": "minisblack", **options}
        layout = "separate" if planar else "contig"
        stored = values if planar else values.transpose(1, 2, 0)
        return tifffile.imwrite(path, stored, planarconfig=layout, **settings)

    return write


def png(path, values):
    path.write_bytes(imagecodecs.png_encode(values.transpose(1, 2, 0).squeeze().copy()))


def bands_last_as_numpy_has_them(path, values):
    tifffile.imwrite(path, values.transpose(1, 2, 0))


def with_overviews(path, values):
    with tifffile.TiffWriter(path) as file:
        for step in 1, 2:
            file.write(
                values.transpose(1, 2, 0)[::step, ::step], subfiletype=step - 1, metadata=None
            )


FORMS = {
    "RGB with overviews": (with_overviews, 3, np.uint8, 0, 256),
    "12 bits in a PNG": (png, 1, np.uint16, 0, 4096, ".png"),
    "RGB of 16 bits in a PNG": (png, 3, np.uint16, 0, 1024, ".png"),
    "12 packed bits": (tiff(bitspersample=12), 1, np.uint16, 0, 4096),
    "signed": (tiff(), 1, np.int16, -1024, 3000),
    "big-endian": (tiff(byteorder=">"), 1, np.uint16, 0, 60000),
    "floats": (tiff(compression="zlib", predictor=True), 3, np.float32, -0.01, 0.02),
    "32-bit integers": (tiff(), 1, np.int32, -(10**5), 10**5),
    "a fourth band marked as alpha": (tiff(photometric="rgb"), 4, np.uint8, 0, 256),
    "two bands": (tiff(), 2, np.uint8, 0, 256),
    "13 bands, LZW": (tiff(compression="lzw", tile=(16, 16)), 13, np.uint16, 0, 10000),
    "13 planes": (tiff(planar=True), 13, np.uint16, 0, 10000),
    "13 pages": (tifffile.imwrite, 13, np.uint16, 0, 10000),
    "13 bands last": (bands_last_as_numpy_has_them, 13, np.uint16, 0, 10000),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_value_of_every_band_is_kept(form):
    expected = write_scans(*FORMS[form])
    data = load_images()
    low, high = data.task.value_range or (0, 255)
    found = arrays(data.tests["test"])[0].astype(np.float64) * (high - low) / 255 + low
    expected = np.broadcast_to(expected, found.shape)
    np.testing.assert_allclose(found, expected, atol=1e-6 * (high - low), rtol=0)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_a_photo(orientation):
    write = tiff(extratags=[(274, "H", 1, orientation)])
    stored = write_scans(write, 1, np.uint16, 0, 256)[0, 0]
    photo = Image.fromarray(stored.astype(np.uint8))
    photo.getexif()[274] = orientation
    found = arrays(load_images(range=(0, 255)).tests["test"])[0][0, 0]
    np.testing.assert_allclose(found, ImageOps.exif_transpose(photo), atol=1e-4)


def test_pixels_with_no_data_do_not_stretch_the_range():
    def write(path, values):
        values[0, 0, :2] = -9999, np.nan
        tiff(extratags=[(42113, "s", 0, "-9999")])(path, values)

    write_scans(write, 1, np.float32, 1, 2)
    data = load_images()
    assert data.task.value_range == pytest.approx((1, 2), abs=0.01)
    assert (arrays(data.train)[0][:, :, 0, :2] == 0).all()


def test_a_run_learns_from_the_last_band_and_predicts_with_its_stored_range():
    def write(path, values):
        values[-1] += 300 * (path.parent.name == "b")
        tiff()(path, values)

    write_scans(write, 13, np.uint16, 1000, 1300, count=30)
    extras = ["save_predictions=true", "figures=true", "shifts=[jpeg,noise]", "severities=[1]"]
    first = run("run", *SCANS, "trainer.epochs=12", "trainer.batch_size=8", *extras)
    assert first["results"]["test"]["accuracy"] > 0.9
    assert Path("run/figures/examples_test.png").exists()
    shutil.rmtree("data/train")
    found = [one.probs for one in load("run").predict("data/test")]
    np.testing.assert_allclose(found, saved("run")["probs"], atol=1e-5)
    assert run("again", "weights=run")["results"] == first["results"]


def test_a_file_of_another_depth_or_with_other_bands_is_named():
    write_scans(tiff(), 4, np.uint16, 0, 4096)
    save(Path("data/test/a/photo.png"), np.zeros((16, 20, 3), np.uint8))
    tiff()(Path("data/test/a/shallow.tif"), np.ones((4, 16, 20), np.uint8))
    said = refused(*SCANS)
    assert "photo.png: it has 3 band(s), where the data set has 4" in said
    assert "shallow.tif: it has 8 bits" in said


@pytest.mark.parametrize(("ink", "ground"), [(0, 255), (255, 0)])
def test_ink_on_a_transparent_ground_stays_visible(ink, ground):
    def write(path, alpha):
        save(path, np.dstack([np.full((16, 20, 3), ink, np.uint8), alpha[0]]))

    opacity = write_scans(write, 1, np.uint8, 0, 256, ".png") / 255
    found = arrays(load_images().tests["test"])[0][:, :1]
    np.testing.assert_allclose(found, ink * opacity + ground * (1 - opacity), atol=1)


def test_a_release_0_1_run_keeps_the_scaling_that_it_was_trained_with():
    photo = min((ROOT / "tests/stored/data/photos/test").rglob("*.png"))
    grey = np.array(Image.open(photo).convert("L"))
    save(Path("new/8.png"), grey)
    save(Path("new/16.png"), grey.astype(np.uint16) * 256 + 99)
    deep, shallow = load(ROOT / "tests/stored/schema_1_dec").predict("new")
    np.testing.assert_allclose(deep.probs, shallow.probs, atol=1e-6)


@pytest.mark.parametrize("factor", [np.uint16(16), np.float32(1 / 4096)])
def test_a_file_on_another_scale_is_not_predicted(factor):
    scan = write_scans(tiff(), 1, np.uint16, 0, 4096)[0]
    run("run", *SCANS, "trainer.epochs=1")
    tiff()(Path("other.tif"), scan * factor)
    assert "on one scale" in refused("run", "other.tif", "--out", "out", command="uqrun-predict")
