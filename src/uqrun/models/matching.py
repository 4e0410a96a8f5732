"""Which tensor of a file belongs to which layer. Where that is in doubt, the file is refused."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from torch import nn

from uqrun.errors import Refusal, some_of
from uqrun.models.weight_files import WeightFile
from uqrun.models.weights import State, under_prefix

log = logging.getLogger(__name__)

COUNTER = "num_batches_tracked"  # batch norm's, which old files lack and nothing depends on
OF_COMPILING = re.compile(r"\b_orig_mod\.")
OF_A_PARAMETRIZATION = re.compile(r"parametrizations\.(\w+)\.original$")
HOW_TO_FIT = (
    "Set the model, the method and the classes that it was trained with, or train with start_from."
)


@dataclass(frozen=True)
class Alignment:
    """The file's names for the network's, once a prefix is taken off on either side."""

    their_prefix: str
    our_prefix: str
    their_names: dict[str, str]


def match(file: WeightFile, network: nn.Module, key: str | None = None) -> State:
    """The whole state dict. `key` says under which part of the file to look."""
    tensors = _tensors(file, key)
    wanted = network.state_dict()
    needed = [name for name in wanted if _kind(name) != COUNTER]
    complete = [one for one in _alignments(tensors, wanted) if one.their_names.keys() >= {*needed}]
    if complete:
        fitting = [one for one in complete if not _misfits(one.their_names, tensors, wanted)]
        alignment, *others = fitting or complete
        their_names = alignment.their_names
        _require_fit(file, their_names, tensors, wanted)
        _require_no_further_layers(file, alignment, tensors, network)
        _say_which(file, alignment, others, key)
    else:
        their_names = _without_names(file, key, {name: wanted[name] for name in needed})
        log.info("%s names its tensors differently; they were matched by their shapes", file.label)
    _name_left_out(file, tensors, their_names.values())
    return wanted | {ours: tensors[theirs] for ours, theirs in their_names.items()}


def match_part(file: WeightFile, network: nn.Module, key: str | None = None) -> State:
    """For fine-tuning: the tensors that fit by name, if they are most of the network."""
    tensors = {OF_A_PARAMETRIZATION.sub(r"\1", name): t for name, t in _tensors(file, key).items()}
    wanted = network.state_dict()

    def fitting(alignment: Alignment) -> dict[str, str]:
        misfits = _misfits(alignment.their_names, tensors, wanted)
        return {ours: name for ours, name in alignment.their_names.items() if ours not in misfits}

    alignments = sorted(_alignments(tensors, wanted), key=lambda one: -len(fitting(one)))
    their_names = fitting(alignments[0]) if alignments else {}
    if 2 * len(their_names) < len(wanted):
        return match(file, network, key)
    best, *others = (one for one in alignments if len(fitting(one)) == len(their_names))
    _say_which(file, best, others, key)
    _name_left_out(file, tensors, their_names.values())
    if new := [name for name in wanted if name not in their_names and _kind(name) != COUNTER]:
        log.info("%s has nothing that fits %s, which start anew", file.label, some_of(new))
    return {ours: tensors[theirs] for ours, theirs in their_names.items()}


def _tensors(file: WeightFile, key: str | None) -> State:
    """All of them, or those under the key, by their dotted paths."""
    tensors = {
        OF_COMPILING.sub("", path + name): tensor
        for path, part in file.parts.items()
        for name, tensor in part.items()
    }
    if key is None:
        return tensors
    if chosen := under_prefix(key, tensors):
        return chosen
    keys = dict.fromkeys(name.partition(".")[0] for name in tensors)
    raise Refusal(f"{file.label} has nothing under weights_key={key}, only {some_of(keys)}.")


def _alignments(tensors: State, wanted: State) -> list[Alignment]:
    """In the order of the file. Our prefix is one that at least half of our names have."""
    counts = Counter(prefix for name in wanted for prefix, _ in _splits(name))
    our_prefixes = [prefix for prefix, count in counts.items() if 2 * count >= len(wanted)]
    found: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for theirs in tensors:
        for their_prefix, rest in _splits(theirs):
            for our_prefix in our_prefixes:
                if our_prefix + rest in wanted:
                    found[their_prefix, our_prefix][our_prefix + rest] = theirs
    # A longer prefix on both sides is the same alignment again.
    distinct: dict[frozenset[tuple[str, str]], Alignment] = {}
    for prefixes, names in found.items():
        distinct.setdefault(frozenset(names.items()), Alignment(*prefixes, names))
    return list(distinct.values())


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to cut a dotted name in two, from the empty prefix on."""
    parts = name.split(".")
    for count in range(len(parts)):
        yield "".join(f"{part}." for part in parts[:count]), ".".join(parts[count:])


def _misfits(their_names: dict[str, str], tensors: State, wanted: State) -> list[str]:
    return [
        ours
        for ours, theirs in their_names.items()
        if wanted[ours].shape != tensors[theirs].shape or _kind(ours) != _kind(theirs)
    ]


def _require_fit(
    file: WeightFile, their_names: dict[str, str], tensors: State, wanted: State
) -> None:
    if misfits := _misfits(their_names, tensors, wanted):
        ours = misfits[0]
        theirs = their_names[ours]
        raise Refusal(
            f"{file.label} does not fit the model. "
            f"Expected {ours} of shape {list(wanted[ours].shape)}, "
            f"found {theirs} of shape {list(tensors[theirs].shape)}. {HOW_TO_FIT}"
        )


def _require_no_further_layers(
    file: WeightFile, alignment: Alignment, tensors: State, network: nn.Module
) -> None:
    """A ResNet-34 has every tensor of a ResNet-18, and those alone would give nonsense."""
    inner = network.get_submodule(alignment.our_prefix.rstrip("."))
    known = dict(inner.named_buffers()).keys() | inner.state_dict().keys()
    children = dict(inner.named_children())
    further = []
    for name, tensor in tensors.items():
        rest = name.removeprefix(alignment.their_prefix)
        child, _, _ = rest.partition(".")
        is_within = name.startswith(alignment.their_prefix) and (
            child in children or child.isdigit()
        )
        if is_within and rest not in known and tensor.is_floating_point():
            further.append(name)
    if further:
        raise Refusal(
            f"{file.label} has layers that the model lacks: {some_of(further)}. {HOW_TO_FIT}"
        )


def _say_which(
    file: WeightFile, chosen: Alignment, others: list[Alignment], key: str | None
) -> None:
    def key_of(alignment: Alignment) -> str:
        return ".".join(filter(None, [key, alignment.their_prefix.rstrip(".")]))

    if others:
        log.warning(
            "%s holds several networks, of which %s is used. For another, set weights_key=%s",
            file.label,
            key_of(chosen) or "the outermost",
            " or ".join(map(key_of, others)),
        )


def _name_left_out(file: WeightFile, tensors: State, used: Collection[str]) -> None:
    taken = set(used)
    if left_out := [name for name in tensors if name not in taken and _kind(name) != COUNTER]:
        log.info("%s: left out %s", file.label, some_of(left_out))


def _without_names(file: WeightFile, key: str | None, wanted: State) -> dict[str, str]:
    """Within the first of the largest dicts in the file."""
    paths = sorted(file.parts, key=lambda path: -len(file.parts[path]))
    within = "" if key else OF_COMPILING.sub("", paths[0])
    forms = {(_kind(name), tensor.shape) for name, tensor in wanted.items()}
    part = {
        name: tensor
        for name, tensor in _tensors(file, key).items()
        if name.startswith(within) and _kind(name) != COUNTER
    }
    if len(part) > len(wanted):  # such as a count of steps, or a loss's class weights
        part = {
            name: tensor
            for name, tensor in part.items()
            if tensor.ndim > 1 or (_kind(name), tensor.shape) in forms
        }
    if len(part) != len(wanted):
        names = {name.removeprefix(within) for name in part}
        lacking = [name for name in wanted if name not in names]
        raise Refusal(
            f"{file.label} does not fit the model. Expected {len(wanted)} tensors, "
            f"found {len(part)}, and none named {some_of(lacking)}. {HOW_TO_FIT}"
        )
    if file.keeps_order and list(part) != sorted(part):
        return _by_position(file, part, wanted, within)
    return _by_layers_shapes(file, part, wanted, within)


def _by_position(file: WeightFile, part: State, wanted: State, within: str) -> dict[str, str]:
    their_names = dict(zip(wanted, part))
    _require_fit(file, their_names, part, wanted)
    for ours, theirs in their_names.items():
        bare = theirs.removeprefix(within)
        if bare != ours and bare in wanted:
            raise Refusal(
                f"{file.label} has some of the model's names, in another order. Rename the rest."
            )
    return their_names


def _by_layers_shapes(file: WeightFile, part: State, wanted: State, within: str) -> dict[str, str]:
    """Sorted tensors say nothing by their order. Layers that look alike must keep their names."""
    theirs_by_form = _layers_by_form(part)
    layers: dict[str, str] = {}
    for form, ours in _layers_by_form(wanted).items():
        theirs = theirs_by_form.get(form, [])
        if len(theirs) != len(ours):
            raise Refusal(
                f"{file.label} does not fit the model: {len(theirs)} of its layers have the "
                f"shapes of {some_of(layer.rstrip('.') for layer in ours)}. {HOW_TO_FIT}"
            )
        if len(ours) > 1 and set(theirs) != {within + layer for layer in ours}:
            raise Refusal(
                f"{file.label} has other names than the model, and its tensors are sorted, so "
                f"{some_of(layer.rstrip('.') for layer in theirs)} cannot be told apart. "
                "Rename them as in the model, or save them with torch.save in the model's order."
            )
        layers |= dict(zip(sorted(ours), sorted(theirs)))
    return {name: layers[name.removesuffix(_kind(name))] + _kind(name) for name in wanted}


def _layers_by_form(state: State) -> dict[frozenset, list[str]]:
    """Each layer's prefix, under the kinds and shapes of its tensors."""
    forms = defaultdict(set)
    for name, tensor in state.items():
        forms[name.removesuffix(_kind(name))].add((_kind(name), tensor.shape))
    layers = defaultdict(list)
    for layer, form in forms.items():
        layers[frozenset(form)].append(layer)
    return layers


def _kind(name: str) -> str:
    """Such as weight, bias or running_mean."""
    return name.rpartition(".")[2]
