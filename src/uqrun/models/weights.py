"""Reading and writing weights, without ever unpickling code."""

import logging
import pickle
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from uqrun.errors import Refusal

log = logging.getLogger(__name__)

State = dict[str, Tensor]


def on_cpu(state: Mapping[str, Tensor]) -> State:
    """A copy that shares no memory, as safetensors needs."""
    return {name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in state.items()}


def serialise(state: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(on_cpu(state))


def read(source: str) -> State:
    """The tensors in a file, in a run folder, or at hf://owner/repo/file."""
    if source.startswith("hf://"):
        parts = source.removeprefix("hf://").split("/", 2)
        if len(parts) < 3:
            raise Refusal(f"weights={source} names no file. Write hf://owner/repo/file.")
        from uqrun.storage import hub  # most runs download nothing

        path = hub.model_file("/".join(parts[:2]), parts[2], remedy="give its path as weights=FILE")
    else:
        path = Path(source).expanduser()
        path = path / "weights.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise Refusal(f"weights: there is no file {path}. Give a file, a run folder or hf://owner/repo/file.")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise Refusal(
            f"weights: {path} holds more than tensors, and loading it could run code. "
            "Save only the state dict: torch.save(model.state_dict(), FILE)."
        ) from error
    except Exception as error:
        raise Refusal(f"weights: {path} is damaged or is not a weights file: {error}") from error
    for key in "state_dict", "model_state_dict", "model":
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    if not isinstance(content, dict) or not all(isinstance(value, Tensor) for value in content.values()):
        raise Refusal(f"weights: {path} holds no state dict. Save it with torch.save(model.state_dict(), FILE).")
    return content


def match(state: State, network: nn.Module, source: str) -> State:
    """The tensors under the network's own names: by name, past any wrapper's prefix, or else by position."""
    wanted = network.state_dict()
    first = next(iter(state), "")
    prefixes = (first.removesuffix(name) for name in wanted if first.endswith(name))
    prefix = next((p for p in prefixes if state.keys() == {p + name for name in wanted}), "")
    state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    by_name = state.keys() == wanted.keys()
    pairs = list(zip(wanted, wanted if by_name else state))
    for ours, theirs in pairs:
        if wanted[ours].shape != state[theirs].shape or ours.rpartition(".")[2] != theirs.rpartition(".")[2]:
            raise Refusal(
                f"weights: {source} does not fit the model. Expected {ours} of shape {list(wanted[ours].shape)}, "
                f"found {theirs} of shape {list(state[theirs].shape)}. Set the model and classes it was trained with."
            )
    if len(state) != len(wanted):
        raise Refusal(f"weights: {source} does not fit the model. Expected {len(wanted)} tensors, found {len(state)}.")
    if not by_name:
        if any(ours != theirs and theirs in wanted for ours, theirs in pairs):
            raise Refusal(f"weights: {source} has some of the model's names, in another order. Rename the rest.")
        log.info("%s names its tensors differently; they were matched by position and shape", source)
    return {ours: state[theirs] for ours, theirs in pairs}
