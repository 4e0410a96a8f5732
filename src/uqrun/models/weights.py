"""Reading and writing weights, without ever unpickling code."""

import logging
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from uqrun.errors import Refusal
from uqrun.storage import run_folder

log = logging.getLogger(__name__)

State = dict[str, Tensor]

HUB_SCHEME = "hf://"
WRAPPING_KEYS = ("state_dict", "model_state_dict", "model")
HOW_TO_SAVE = "torch.save(model.state_dict(), FILE)"


def on_cpu(state: Mapping[str, Tensor]) -> State:
    """A copy that shares no memory, as safetensors needs."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in state.items()
    }


def serialise(state: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save(on_cpu(state))


def with_prefix(prefix: str, state: State) -> State:
    return {f"{prefix}.{name}": tensor for name, tensor in state.items()}


def under_prefix(prefix: str, state: State) -> State:
    start = f"{prefix}."
    return {name.removeprefix(start): state[name] for name in state if name.startswith(start)}


def stack(states: Sequence[State]) -> State:
    """Several states as one, for a method's `fit` to return."""
    stacked: State = {}
    for number, state in enumerate(states):
        stacked |= with_prefix(str(number), state)
    return stacked


def unstack(stacked: State) -> list[State]:
    states: dict[int, State] = {}
    for key, tensor in stacked.items():
        number, _, name = key.partition(".")
        states.setdefault(int(number), {})[name] = tensor
    return [states[number] for number in sorted(states)]


def read_for(network: nn.Module, source: str) -> State:
    """The tensors of a file, a run folder or hf://owner/repo/file, by the network's names."""
    return match(read(_locate(source)), network, source)


def _locate(source: str) -> Path:
    if not source.startswith(HUB_SCHEME):
        path = Path(source).expanduser()
        return path / run_folder.WEIGHTS if path.is_dir() else path
    from uqrun.storage import hub  # most runs download nothing

    parts = source.removeprefix(HUB_SCHEME).split("/", maxsplit=2)
    if len(parts) < 3:
        raise Refusal(f"weights={source} names no file. Write hf://owner/repo/file.")
    owner, repo, file = parts
    return hub.model_file(f"{owner}/{repo}", file, remedy="give its path as weights=FILE")


def read(path: Path) -> State:
    if not path.is_file():
        raise Refusal(
            f"weights: there is no file {path}. Give a file, a run folder or hf://owner/repo/file."
        )
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise Refusal(
            f"weights: {path} holds more than tensors, and loading it could run code. "
            f"Save only the state dict: {HOW_TO_SAVE}."
        ) from error
    except Exception as error:  # the two loaders' errors share no base class
        raise Refusal(f"weights: {path} is damaged or is not a weights file: {error}") from error
    for key in WRAPPING_KEYS:
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    if isinstance(content, dict) and all(isinstance(value, Tensor) for value in content.values()):
        return content
    raise Refusal(f"weights: {path} holds no state dict. Save it with {HOW_TO_SAVE}.")


def match(state: State, network: nn.Module, source: str) -> State:
    """The tensors under the network's own names: by name, past any prefix, or else by position."""
    wanted = network.state_dict()
    state = _without_wrappers_prefix(state, wanted)
    by_name = state.keys() == wanted.keys()
    their_names = dict(zip(wanted, wanted if by_name else state))

    misfit = f"weights: {source} does not fit the model."
    for ours, theirs in their_names.items():
        if wanted[ours].shape != state[theirs].shape or _kind(ours) != _kind(theirs):
            raise Refusal(
                f"{misfit} Expected {ours} of shape {list(wanted[ours].shape)}, "
                f"found {theirs} of shape {list(state[theirs].shape)}. "
                "Set the model and classes it was trained with."
            )
    if len(state) != len(wanted):
        raise Refusal(f"{misfit} Expected {len(wanted)} tensors, found {len(state)}.")
    if not by_name:
        if any(ours != theirs and theirs in wanted for ours, theirs in their_names.items()):
            raise Refusal(
                f"weights: {source} has some of the model's names, in another order. "
                "Rename the rest."
            )
        log.info(
            "%s names its tensors differently; they were matched by position and shape", source
        )
    return {ours: state[theirs] for ours, theirs in their_names.items()}


def _without_wrappers_prefix(state: State, wanted: State) -> State:
    """Such as the `module.` that DDP puts before every name."""
    first_name = next(iter(state), "")
    for name in wanted:
        prefix = first_name.removesuffix(name)
        if prefix != first_name and state.keys() == {prefix + ours for ours in wanted}:
            return {theirs.removeprefix(prefix): tensor for theirs, tensor in state.items()}
    return state


def _kind(name: str) -> str:
    """Such as weight, bias or running_mean."""
    return name.rpartition(".")[2]
