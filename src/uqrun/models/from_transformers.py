"""Classifiers and segmenters from Hugging Face's transformers. No code from the Hub is run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import NonNegativeInt
from torch import nn
lazy import transformers
lazy from transformers.image_processing_base import ImageProcessingMixin

from uqrun.core.signatures import parameters_of
from uqrun.core.task import Task
from uqrun.errors import Refusal, first_line, require_extra
from uqrun.models.dropout import Rate, add_before
from uqrun.models.layers import output_layers
from uqrun.models.pretrained import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Normalisation,
    input_size,
    renormalise_input,
    resize_input,
    take_channels,
)

DEFAULT_CLASSIFIER = "microsoft/resnet-50"
DEFAULT_SEGMENTER = "nvidia/mit-b0"
NOT_ARCHITECTURE = ("id2label", "label2id", "transformers_version", "_name_or_path", "dtype")


def transformers_model(
    task: Task,
    name: str | None,
    pretrained: bool,
    dropout: Rate,
    normalise: bool,
    min_size: NonNegativeInt,
    native_size: bool,
    description: str,
) -> nn.Module:
    """With dropout before its last layer. `description` is what `describe` gave for the name."""
    described = json.loads(description)
    network = _load(name, described["config"], task, pretrained=pretrained)
    take_channels(network, task.channels)
    if normalise:
        renormalise_input(network, task, Normalisation(described["mean"], described["std"]))
    if not task.segmentation:
        patch = getattr(network.config, "patch_size", 1)
        size = input_size(task.size, min_size=min_size, multiple=patch)
        if native_size and patch > 1:
            size = (network.config.image_size, network.config.image_size)
        resize_input(network, size, as_other_tools=native_size)
    if "interpolate_pos_encoding" in parameters_of(network.forward):
        network.register_forward_pre_hook(_at_any_size, with_kwargs=True)
    for layer in output_layers(network.eval(), task):
        add_before(layer, dropout)
    return network


def describe(settings: dict[str, Any], task: Task) -> str:
    """The architecture and the normalisation, as JSON. A run stores it, and so needs no Hub."""
    require_extra("transformers", "model=transformers")
    name = _or_default(settings["name"], task)
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise Refusal(f"model.name: {name} could not be loaded. {first_line(error)}") from error
    _require_same_order(list((config.id2label or {}).values()), task)
    try:
        processor, _ = ImageProcessingMixin.get_image_processor_dict(name)
    except OSError:  # a folder from `save_pretrained` has none
        processor = {}
    is_normalised = processor.get("do_normalize", True)
    entries = config.to_diff_dict()
    described = {
        "config": {key: entries[key] for key in entries if key not in NOT_ARCHITECTURE},
        "mean": processor.get("image_mean", IMAGENET_MEAN) if is_normalised else [0, 0, 0],
        "std": processor.get("image_std", IMAGENET_STD) if is_normalised else [1, 1, 1],
    }
    return json.dumps(described, sort_keys=True)


def _or_default(name: str | None, task: Task) -> str:
    return name or (DEFAULT_SEGMENTER if task.segmentation else DEFAULT_CLASSIFIER)


def _require_same_order(labels: list[str], task: Task) -> None:
    """A head that has these very classes is kept, so each must keep its number."""
    if sorted(labels) == sorted(task.classes) and tuple(labels) != task.classes:
        raise Refusal(
            "model.name: the model has these classes in another order. "
            f"Set 'dataset.classes=[{','.join(labels)}]'."
        )


def _load(name: str | None, settings: dict[str, Any], task: Task, *, pretrained: bool) -> Any:
    require_extra("transformers", "model=transformers")
    config = transformers.AutoConfig.for_model(**settings)
    config.num_labels = len(task.classes)
    kind: Any = transformers.AutoModelForImageClassification
    if task.segmentation:
        kind = transformers.AutoModelForSemanticSegmentation
    if type(config) not in kind._model_mapping:
        wanted = "segmenter" if task.segmentation else "classifier"
        raise Refusal(f"model.name: transformers has no {wanted} of the type {config.model_type}.")
    # The CPU's and the GPU's autocast both start from float32.
    options = {"trust_remote_code": False, "dtype": "float32"}
    if not pretrained:
        return kind.from_config(config, **options)
    with _quietly():
        return kind.from_pretrained(
            _or_default(name, task), config=config, ignore_mismatched_sizes=True, **options
        )


@contextmanager
def _quietly() -> Iterator[None]:
    """It would report the new head each time that the network is built."""
    level = transformers.logging.get_verbosity()
    had_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
        if had_bars:
            transformers.logging.enable_progress_bar()


def _at_any_size(_module: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict]:
    return args, kwargs | {"interpolate_pos_encoding": True}
