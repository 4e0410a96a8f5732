"""images/SET.csv, and which images a person should check."""

import csv
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from commands import DIGITS, run, saved
from generated import save, scene, write_mask_folder
from parts import make_task
from processes import ranks
from scipy import stats
from sklearn.metrics import f1_score

from uqrun.core.prediction import pool
from uqrun.evaluation.batches import Batch
from uqrun.evaluation.by_image import ByImage
from uqrun.losses.logits import CrossEntropy
from uqrun.runtime.device import Runtime

MASKS = ["dataset=mask_folder", "dataset.root=data", "dataset.classes=3", "model.width=4"]
MASKS += ["trainer.epochs=6", "optimizer.lr=0.02", "figures=false", "save_predictions=true"]


def table(name="test", folder="run"):
    with open(f"{folder}/images/{name}.csv", encoding="utf-8") as file:
        lines = list(csv.DictReader(file))
    return {title: [line[title] for line in lines] for title in lines[0]}


def numbers(title):
    return np.array(table()[title], float)


def test_every_set_has_a_line_for_each_image(store):
    run("run", store, *DIGITS, "save_predictions=true", "shifts=[noise]", "severities=[2]")
    for name in "test", "ood", "noise_2":
        lines, arrays = table(name), saved("run", name)
        assert lines["image"] == arrays["names"].tolist()
        assert lines["prediction"] == arrays["probs"].argmax(1).astype(str).tolist()
        np.testing.assert_allclose(
            np.array(lines["combined"], float), arrays["combined"], rtol=1e-6
        )
    assert set(table("ood")["label"]) == {"unknown"}
    ranks(2, "weights=run", "hydra.run.dir=ranks", "trainer.eval_batch_size=30")
    assert table(folder="ranks")["prediction"] == table()["prediction"]


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("sizing", ["", "dataset.size=[6,8]", "dataset.tile=[8,8]"])
def test_whole_masks_get_their_dice_and_scores_however_they_are_cut_up(sizing):
    write_mask_folder(Path("data"), [("train", 16)])
    for number in range(8):
        image, mask = scene(500 + number, size=(40, 20))
        mask[:, : 2 * number] = 255
        save(Path(f"data/test/images/{number}.png"), image)
        save(Path(f"data/test/masks/{number}.png"), mask)
    with mock.patch("uqrun.evaluation.batches.VALUES_IN_A_STRIP", 1):
        found = run("run", *MASKS, *sizing.split(), "figures=true")["results"]["test"]
    arrays = saved("run")
    dice = []
    soft_dice = []
    for probs, labels in zip(arrays["probs"], arrays["labels"]):
        predicted = probs.argmax(0)
        dice.append(f1_score(labels[labels >= 0], predicted[labels >= 0], average="macro"))
        masks = {label: predicted == label for label in np.unique(predicted)}
        by_class = [2 * probs[c][h].sum() / (probs[c].sum() + h.sum()) for c, h in masks.items()]
        soft_dice.append(np.mean(by_class))
    np.testing.assert_allclose(numbers("dice"), dice, atol=1e-6)
    np.testing.assert_allclose(numbers("soft_dice"), soft_dice, atol=1e-5)
    np.testing.assert_allclose(numbers("entropy"), arrays["entropy"].mean((1, 2)), atol=1e-5)
    assert (numbers("pairwise_dice") <= 1).all()

    risks = 1 - numbers("dice")
    ranking = found["failure_detection"]["soft_dice"]
    in_order = risks[np.argsort(-numbers("soft_dice"))]
    assert ranking["aurc"] == pytest.approx((in_order.cumsum() / np.arange(1, 9)).mean(), abs=1e-5)
    assert ranking["spearman"] == pytest.approx(stats.spearmanr(-numbers("soft_dice"), risks)[0])
    assert int(np.argmax(risks)) in np.load("run/examples.npz")["test/positions"]
    assert Path("run/figures/worst_test.png").exists()


def test_pairwise_dice_is_the_mean_over_pairs_of_draws():
    torch.manual_seed(0)
    draws = torch.randn(4, 2, 3, 6, 6)
    prediction = pool(draws, CrossEntropy(), inputs=draws[0])
    sink = ByImage(make_task(segmentation=True, classes=3), Runtime(torch.device("cpu")))
    sink.update(Batch(0, draws[0], labels=torch.full((2, 6, 6), -1)), prediction)
    sink.finish()
    for found, masks in zip(sink.columns["pairwise_dice"], draws.argmax(2).flatten(2).unbind(1)):
        pairs = [f1_score(*pair, average="macro") for pair in combinations(masks, 2)]
        assert found == pytest.approx(np.mean(pairs))
