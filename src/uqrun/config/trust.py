"""A run folder is data. Unless the user allows more, it may name only uqrun's own parts."""

from collections.abc import Collection, Iterable

from uqrun.config import registry
from uqrun.config.extra_metrics import needs_no_trust
from uqrun.config.instantiate import Node
from uqrun.config.scores import nodes_of
from uqrun.errors import Refusal


def require_own_parts(
    folder: object, config: Node, groups: Iterable[str], how_to_allow: str
) -> None:
    """Nothing is imported to find out, since an import already runs code."""
    for group in groups:
        for node in nodes_of(config[group]) if group == "scores" else [config[group]]:
            target = node.get("_target_")
            if target is not None and str(target) not in registry.PARTS[group]:
                raise Refusal(
                    f"{folder} would run {target} as its {group}, which is not uqrun's own. "
                    f"If you trust that code and this folder, {how_to_allow}."
                )


def require_plain_metrics(config: Node, typed_keys: Collection[str]) -> None:
    """Of the `extra_metrics` that came with a run's folder."""
    for name, node in config["extra_metrics"].items():
        keys = {"extra_metrics", f"extra_metrics.{name}", f"extra_metrics.{name}._target_"}
        if keys.isdisjoint(typed_keys) and not needs_no_trust(node):
            raise Refusal(
                f"{config['weights']} would run {node.get('_target_')} as a metric. "
                "If you trust that code and this folder, add trust_code=true."
            )
