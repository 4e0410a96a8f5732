"""The setting `scores`: those that are fitted on top of a method."""

import re
from typing import Any

from uqrun.config import registry
from uqrun.config.instantiate import Node, instantiate
from uqrun.errors import Refusal, suggest
from uqrun.scores import BUILT_IN
from uqrun.scores.base import Score

DEFAULT = ["mahalanobis", "combined"]
NAMES = [stable_id.removeprefix("uqrun/") for stable_id in registry.PARTS["scores"]]
# Files and tables that have a column for each score have these beside them.
TAKEN = {"names", "probs", "labels", "sets", "file", "label", "confidence", "set", "accept"}
TAKEN |= {"unknown", "decision", "output", "image", "group", "prediction", "dice"}
TAKEN |= {"soft_dice", "pairwise_dice", "unknown_share", "accepted_share"}
TAKEN |= {"energy", "max_logit", "gp_variance", *(kind().name for kind in BUILT_IN)}


def nodes_of(setting: list[Any] | None) -> list[Node]:
    """An entry is a name or an import path, or a dict of that as `_target_` and its settings."""
    nodes = []
    for entry in DEFAULT if setting is None else setting:
        node = dict(entry) if isinstance(entry, dict) else {"_target_": entry}
        target = str(node.get("_target_"))
        if target in NAMES:
            node["_target_"] = f"uqrun/{target}"
        elif not re.search(r"[./:]", target):
            hint = suggest(target, NAMES)
            raise Refusal(f"scores: there is no {target}. {hint} For your own, give MODULE.CLASS.")
        nodes.append(node)
    return nodes


def build_scores(setting: list[Any] | None) -> list[Score]:
    """From Python, an entry may be the score itself."""
    scores = [_built(entry) for entry in (DEFAULT if setting is None else setting)]
    names = [getattr(score, "name", None) for score in scores]
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"[a-zA-Z]\w*", name):
            raise Refusal(f"scores: a score needs a `name` of letters, digits and _, not {name!r}.")
        if name in TAKEN or names.count(name) > 1:
            raise Refusal(f"scores: the name {name} is taken. Give each score one of its own.")
    return scores


def _built(entry: Any) -> Score:
    if isinstance(entry, Score):
        return entry
    (node,) = nodes_of([entry])
    return instantiate("scores", node, Score)
