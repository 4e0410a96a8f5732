"""Telling the user why a stored training that is nearly the right one is not used."""

import json
import logging
from collections.abc import Iterable
from typing import Any

from uqrun.storage.files import flatten
from uqrun.training.checkpoints import Checkpoint

log = logging.getLogger(__name__)

MOST_DIFFERENCES = 4
OF_ANOTHER_NETWORK = {"seed", "start"}  # it is meant to differ from one that differs in these


def explain(identity: dict[str, Any], stored: Iterable[Checkpoint]) -> None:
    """Of those that are near, an unfinished one is named first, since its user expects a resume."""
    ours = dict(flatten(json.loads(json.dumps(identity, default=str))))
    near = []
    for checkpoint in stored:
        theirs = dict(flatten(checkpoint.beginning().get("identity", {})))
        names = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        if 0 < len(names) <= MOST_DIFFERENCES and OF_ANOTHER_NETWORK.isdisjoint(names):
            changes = [f"{name} ({theirs.get(name)}, now {ours.get(name)})" for name in names]
            near.append((checkpoint.is_finished(), len(names), checkpoint.key, changes))
    if near:
        is_finished, _, key, changes = min(near)
        action = "reused" if is_finished else "resumed"
        log.info(
            "Checkpoint %s is kept, but not %s: it differs in %s", key, action, ", ".join(changes)
        )
