"""The settings that shape the trained weights, which are part of a checkpoint's key.

They are all but those listed here, so one that is forgotten costs a training, never a wrong reuse.
"""

import os
from pathlib import Path

from uqrun.config.instantiate import Node
from uqrun.storage.files import digest

AFTER_TRAINING = {
    "method",
    "num_estimators",
    "calibration",
    "conformal",
    "shifts",
    "severities",
    "save_predictions",
    "figures",
    "tensorboard",
    "dataset.ood",
    "dataset.test_sets",
    "trainer.eval_batch_size",
}
LOGISTICS = {
    "data_dir",
    "cache_dir",
    "output_dir",
    "retrain",
    "prepare",
    "max_requeues",
    "dataset.url",
    "dataset.ood_url",
    "dataset.check_counts",
    "trainer.save_minutes",
}
# The key has what these led to: the member's seed, the images, the device and the precision.
IN_THE_KEY_BY_THEIR_EFFECT = {
    "member",
    "weights",
    "dataset.root",
    "trainer.device",
    "trainer.distributed",
    "trainer.precision",
}
LEFT_OUT = AFTER_TRAINING | LOGISTICS | IN_THE_KEY_BY_THEIR_EFFECT


def recipe_of(config: Node) -> Node:
    recipe = {}
    for name, value in config.items():
        if name in LEFT_OUT:
            continue
        if isinstance(value, dict):
            value = {key: value[key] for key in value if f"{name}.{key}" not in LEFT_OUT}
        recipe[name] = value
    # A user's constructor may read a file, such as weights to start from.
    texts = [value for value in config["model"].values() if isinstance(value, str)]
    recipe["model_files"] = [
        digest(Path(text).read_bytes()) for text in texts if os.path.isfile(text)
    ]
    return recipe
