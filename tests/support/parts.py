"""uqrun's parts with the settings of their YAML files, for tests that need no whole run."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from commands import ROOT
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from uqrun.cli import resolvers
from uqrun.config.instantiate import resolve
from uqrun.config.parts import build_dataset
from uqrun.core.prediction import Draws, Prediction
from uqrun.core.task import Task
from uqrun.data.directories import Directories
from uqrun.data.loading import load


def composed(*overrides, **options):
    resolvers.register()
    with initialize_config_module("uqrun.conf", version_base="1.3"):
        return compose("config", list(overrides), **options)


def constructor(group, option):
    """The option's class or function, whose settings may be changed by keyword."""
    node = OmegaConf.to_container(
        OmegaConf.load(ROOT / f"conf/{group}/{option}.yaml"), resolve=True
    )
    settings = {
        key: value for key, value in node.items() if key not in ("_target_", "dropout_after")
    }
    return partial(resolve(group, node), **settings)


CNN = constructor("model", "cnn")
LeNet = constructor("model", "lenet")
UNet = constructor("model", "small_unet")
Evidential = constructor("loss", "dec")
Focal = constructor("loss", "focal")
Laplace = constructor("method", "laplace")
McDropout = constructor("method", "mc_dropout")
Mcbn = constructor("method", "mcbn")
Tta = constructor("method", "tta")


@cache
def dataset_settings(option):
    return OmegaConf.to_container(composed(f"dataset={option}").dataset, resolve=True)


def load_dataset(option, data_dir="data", **settings):
    directories = Directories(Path(data_dir), Path("cache"))
    dataset = build_dataset(dataset_settings(option) | settings, {}, directories)
    return load(dataset, dataset.task())


def load_masks(**settings):
    return load_dataset("mask_folder", **{"root": "data", "classes": 3} | settings)


def load_images(**settings):
    return load_dataset("image_folder", root="data", **settings)


def arrays(images):
    """A whole set's images and labels."""
    (batch,) = images.batches([np.arange(len(images))], torch.device("cpu"))
    return [tensor.numpy() for tensor in batch]


def make_task(*, segmentation=False, classes=4, size=(28, 28), flip=False):
    names = tuple(str(label) for label in range(classes))
    return Task(segmentation, names, size, mean=(0.5,) * 3, std=(0.5,) * 3, flip=flip)


def prediction_of(log_probs):
    return Prediction(log_probs, Draws(inputs=None, decoder=None))
