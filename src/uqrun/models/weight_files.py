"""Reading a file of weights, without ever running code that it names."""

import json
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from uqrun.errors import Refusal
from uqrun.models.weights import NOTES, State
from uqrun.storage import run_folder
lazy from uqrun.storage import hub

HUB_SCHEME = "hf://"
HOW_TO_SAVE = "torch.save(model.state_dict(), FILE)"


@dataclass(frozen=True)
class WeightFile:
    label: str  # what messages call it, such as weights=model.pth
    parts: dict[str, State]  # each dict of tensors in it, under its dotted path or under ""
    keeps_order: bool  # safetensors sorts the tensors by their names


def read(source: str, setting: str = "weights") -> WeightFile:
    """From a file, a run's folder or hf://owner/repo/file, which `setting` gave."""
    path = _locate(source, setting)
    if not path.is_file():
        raise Refusal(
            f"{setting}: there is no file {path}. "
            "Give a file, a run folder or hf://owner/repo/file."
        )
    is_safetensors = path.suffix.lower() == ".safetensors"
    try:
        content = safetensors.torch.load_file(path) if is_safetensors else _unpickled(path)
    except pickle.UnpicklingError as error:
        raise Refusal(
            f"{setting}: {path} holds more than tensors, and loading it could run code. "
            f"Save only the state dict: {HOW_TO_SAVE}."
        ) from error
    except Exception as error:  # the two loaders' errors share no base class
        raise Refusal(f"{setting}: {path} is damaged or is not a weights file: {error}") from error
    parts = dict(_parts(content, prefix=""))
    if not parts:
        raise Refusal(f"{setting}: {path} holds no state dict. Save it with {HOW_TO_SAVE}.")
    return WeightFile(f"{setting}: {source}", parts, keeps_order=not is_safetensors)


def read_state(path: Path) -> State:
    """Of a safetensors file that uqrun wrote, which may be empty."""
    try:
        return safetensors.torch.load_file(path)
    except SafetensorError as error:
        raise Refusal(f"{path} is damaged: {error}") from error


def notes_in(path: Path) -> dict[str, Any]:
    """What `serialise` noted in the file. If it cannot be read, `read` says so."""
    with suppress(OSError, SafetensorError), safetensors.safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {}).get(NOTES, "{}"))
    return {}


def _locate(source: str, setting: str) -> Path:
    if not source.startswith(HUB_SCHEME):
        path = Path(source).expanduser()
        return path / run_folder.WEIGHTS if path.is_dir() else path
    parts = source.removeprefix(HUB_SCHEME).split("/", maxsplit=2)
    if len(parts) < 3:
        raise Refusal(f"{setting}={source} names no file. Write hf://owner/repo/file.")
    owner, repo, file = parts
    return hub.model_file(f"{owner}/{repo}", file, remedy=f"give its path as {setting}=FILE")


def _unpickled(path: Path) -> Any:
    """Training scripts save their settings beside the weights. Those become empty stand-ins."""
    names = []
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: list[Any] = [
        (_PlainDict if name.lower().endswith("dict") else _Inert, name) for name in names
    ]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)


class _Inert:
    """Takes the place of a class or a function that a pickle names, and does nothing."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _state: object) -> None:
        pass


class _PlainDict:
    """For a class whose items the pickle sets, which torch allows only on its own few."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def _parts(content: Any, prefix: str) -> Iterator[tuple[str, State]]:
    """An optimizer's tensors are left out, as their keys are numbers."""
    if not isinstance(content, dict):
        return
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    if tensors := {name: value for name, value in named.items() if isinstance(value, Tensor)}:
        yield prefix, tensors
    for key, value in named.items():
        yield from _parts(value, f"{prefix}{key}.")
