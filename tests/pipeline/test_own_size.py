"""Every labelled pixel is scored, at its own size."""

from pathlib import Path

import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
from commands import QUICK, call, methods, run
from generated import save, scene
from PIL import Image
from processes import outcome, ranks
from safetensors.torch import load_file

from uqrun.core.pieces import Canvas, in_pieces, tiles
from uqrun.core.task import OOD
from uqrun.predict import load

SCENES = ["dataset=mask_folder", "dataset.root=data", "dataset.classes=4", "trainer.epochs=2"]
SCENES += ["dataset.ood_classes=[3]", "save_predictions=true", "figures=false"]
PIXELWISE = ["model=custom", "model._target_=plugins.Pixelwise", "method=baseline"]
FITTED = ["calibration=vector", "conformal=threshold", "conformal.alpha=0.4"]
SIZES = [(40, 72), (64, 36), (12, 16), (36, 36)]
WAYS = {"labels": "dataset.size=[16,24]", "tile": "dataset.tile=[16,24]"}


@pytest.fixture(autouse=True)
def scenes_of_unequal_sizes(monkeypatch):
    monkeypatch.setattr("uqrun.evaluation.batches.VALUES_IN_A_STRIP", 1)
    for offset, (split, count) in enumerate([("train", 8), ("val", 8), ("test", 5)]):
        for number in range(count):
            image, mask = scene(100 * offset + number, 4, SIZES[number % 4])
            mask[0] = 255
            save(Path(f"data/{split}/images/{number}.png"), image)
            save(Path(f"data/{split}/masks/{number}.png"), mask)


def by_image(folder):
    shards = sorted(Path(folder, "predictions/test").glob("*.npz"))
    return [{name: values[0] for name, values in np.load(shard).items()} for shard in shards]


def logits_of(metrics, image):
    """Those of the network `Pixelwise`, by plain torch."""
    mean, std = (torch.tensor(metrics["task"][key]).view(3, 1, 1) for key in ("mean", "std"))
    x = (torch.tensor(np.array(image)).permute(2, 0, 1) / 255 - mean) / std
    weights = load_file("run/weights.safetensors")
    return F.conv2d(x[None], weights["weight"], weights["bias"], padding=1)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_each_pixel_once_and_away_from_their_own_edges(seed):
    random = np.random.RandomState(seed)
    size, tile = tuple(random.randint(1, 90, 2)), tuple(random.randint(8, 40, 2))
    counts = np.zeros(size, int)
    values = random.rand(*size)
    canvas = Canvas(size)
    for piece in in_pieces(size, tiles(size, tile), at_once=3):
        for rows, columns in piece.windows:
            counts[rows.start : rows.stop, columns.start : columns.stop] += 1
            assert rows.start == 0 or rows.start - rows.origin >= tile[0] // 8
        padded = np.pad(values, (0, 40))
        windows = [padded[r.origin :, c.origin :][: tile[0], : tile[1]] for r, c in piece.windows]
        canvas.add(piece, {"values": np.array(windows)})
    assert (counts == 1).all()
    np.testing.assert_array_equal(canvas.maps["values"], values)


@pytest.mark.parametrize("way", WAYS)
def test_the_predictions_are_those_of_plain_torch_at_each_masks_size(way):
    metrics = run("run", *SCENES, *PIXELWISE, WAYS[way])
    for found in by_image("run"):
        image = Image.open(Path("data", str(found["names"])))
        if way == "labels":
            small = logits_of(metrics, image.resize((24, 16), Image.Resampling.BILINEAR))
            logits = F.interpolate(small, image.size[::-1], mode="bilinear")
        else:
            logits = logits_of(metrics, image)
        inner = np.s_[:, :-1, :-1] if image.size == (16, 12) else np.s_[:]  # that one is padded
        np.testing.assert_allclose(found["probs"][inner], logits[0].softmax(0)[inner], atol=1e-5)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("way", WAYS)
def test_the_metrics_are_those_of_all_the_pixels(way):
    result = run("run", *SCENES, "model.width=2", *FITTED, WAYS[way])["results"]["test"]
    images = by_image("run")
    masks = [np.array(Image.open(path)) for path in Path("data/test/masks").iterdir()]
    assert result["count"] == sum((mask < 3).sum() for mask in masks)

    def at_label(name, image):
        values = np.take_along_axis(image[name], image["labels"].clip(0)[None].astype(int), 0)
        return values[0][image["labels"] >= 0]

    nll = -np.log(np.concatenate([at_label("probs", image) for image in images])).mean()
    assert result["nll"] == pytest.approx(nll, abs=1e-5)
    coverage = np.mean([at_label("sets", image).mean() for image in images])
    assert result["conformal"]["coverage"] == pytest.approx(coverage)
    aurocs = [
        reference.detection(
            one["entropy"][one["labels"] >= 0], one["entropy"][one["labels"] == OOD]
        )
        for one in images
    ]
    expected = np.mean([values["auroc"] for values in aurocs])
    assert result["detection"]["entropy"]["per_image"]["auroc"] == pytest.approx(expected, abs=2e-3)


def test_defects_of_two_pixels_stay_in_the_truth_by_default():
    for path in Path("data").glob("*/masks/*"):
        mask = np.zeros((12, 2048), np.uint8)
        mask[3:5, 1000:1002] = 1
        save(path, mask)
        noise = np.random.RandomState(len(str(path)) * 10 + int(path.stem)).randint(
            0, 255, mask.shape
        )
        save(
            path.parents[1] / "images" / path.name,
            (noise + ("test" in path.parts)).astype(np.uint8),
        )
    command = [*SCENES[:2], "dataset.classes=2", *PIXELWISE, "trainer.epochs=1", "figures=false"]
    assert run("run", *command)["results"]["test"]["per_class"]["1"]["count"] == 5 * 4


@pytest.mark.parametrize("method", methods("mc_dropout"))
def test_every_method_predicts_by_tiles_what_it_scored(method):
    command = [*SCENES, "model.width=2", *FITTED, WAYS["tile"], "num_estimators=2"]
    run("run", *command, f"method={method}", *QUICK.get(method, []), "trainer.epochs=1")
    for found, scored in zip(load("run").predict("data/test/images"), by_image("run"), strict=True):
        np.testing.assert_allclose(found.probs, scored["probs"], atol=1e-4)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_pictures_shifts_and_given_weights_work(way):
    shifts = ["shifts=[rotate,blur]", "severities=[1]"]
    first = run("run", *SCENES, *PIXELWISE, WAYS[way], *shifts, "figures=true")
    assert Path("run/figures/examples_test.png").exists()
    assert first["results"]["blur_1"]["count"] == first["results"]["test"]["count"]
    Path("data/train/images/0.png").unlink()
    Path("data/train/masks/0.png").unlink()
    assert run("again", "weights=run", "trust_code=true")["results"] == first["results"]
    call("uqrun-predict", "run", "data/test/images/0.png", "--out", "out", "--trust-code")
    assert Image.open("out/0_label.png").size == (72, 40)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_two_ranks_score_as_one_does(way):
    run("run", *SCENES, "model.width=2", *FITTED, WAYS[way], "trainer.eval_batch_size=2")
    ranks(2, "weights=run", "hydra.run.dir=two")
    (one, *_), (two, *_) = outcome("run"), outcome("two")
    assert two["test"]["nll"] == pytest.approx(one["test"]["nll"], abs=1e-6)
    assert [image["names"] for image in by_image("two")] == [
        image["names"] for image in by_image("run")
    ]


def test_the_limit_on_pixels_is_lifted_under_tile(monkeypatch, refusal):
    monkeypatch.setattr("uqrun.core.task.MAX_PIXELS", 2000)
    assert "higher under dataset.tile" in refusal(*SCENES, *PIXELWISE, WAYS["labels"])
    assert run("run", *SCENES, *PIXELWISE, WAYS["tile"])["results"]["test"]["images"] == 5
