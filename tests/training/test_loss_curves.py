"""The guard on TRAINING_VERSION, which stands for uqrun's own code in every checkpoint's key.

If this fails, the same recipe now trains to other weights. Raise the version, and add the curves
that the failure prints to loss_curves.json under the new number. Never change a stored curve.
"""

import json
from pathlib import Path

import pytest
from commands import DIGITS, ROADS, read, run

from uqrun.training.trainer import TRAINING_VERSION

STORED = read(Path(__file__).with_name("loss_curves.json"))
# The rates are low, so that another processor's rounding does not grow within two epochs.
GENTLE = ["trainer.epochs=2", "method=baseline", "optimizer.lr=1e-3"]
RECIPES = {
    "unet": [*ROADS, "optimizer=sgd", "loss.class_weights=enet", "dataset.crop=[16,24]"],
    "unet_dice": [*ROADS, "optimizer=sgd", "loss=dice", "dataset.zoom=0.2", "member=1"],
    "lenet_dec": [*DIGITS, "optimizer=adam", "loss=dec", "loss.anneal_epochs=2"],
    "lenet_adamw": [*DIGITS, "optimizer.schedule=cosine", "model.batch_norm=false"],
    "cnn_focal": [*DIGITS, "model=cnn", "optimizer=sgd", "loss=focal", "optimizer.schedule=step"],
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_trains_as_it_did_in_this_version(name):
    run("run", *RECIPES[name], *GENTLE)
    epochs = map(json.loads, Path("run/history.jsonl").read_text().splitlines())
    curve = [round(epoch[key], 6) for epoch in epochs for key in ("loss", "val_nll")]
    expected = STORED.get(str(TRAINING_VERSION), {}).get(name, [])
    assert curve == pytest.approx(expected, rel=3e-4), json.dumps({name: curve})
