"""A recipe keeps its key from one release to the next, or users' stores would all train again.

If this fails, something new has entered the key. Keep it out, unless the weights really change.
Then raise TRAINING_VERSION, and put the keys that the failures print in stored_keys.json.
"""

from pathlib import Path

import pytest
from commands import DIGITS, read, run
from generated import write_mask_folder

STORED = read(Path(__file__).with_name("stored_keys.json"))
MASKS = ["dataset=mask_folder", "dataset.root=data", "dataset.classes=3", "figures=false"]
RECIPES = {
    "lenet": [*DIGITS, "model=lenet", "method=baseline"],
    "lenet_dec": [*DIGITS, "model=lenet", "method=dec", "model.batch_norm=false"],
    "cnn_sgd": [*DIGITS, "model=cnn", "method=baseline", "optimizer=sgd"],
    "small_unet": [*MASKS, "model.width=4", "method=baseline"],
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_has_the_key_that_it_was_released_with(name):
    write_mask_folder(Path("data"))
    metrics = run("run", *RECIPES[name], "trainer.epochs=1", "scores=[]")
    (checkpoint,) = metrics["checkpoints"]
    assert checkpoint["key"] == STORED[name]
