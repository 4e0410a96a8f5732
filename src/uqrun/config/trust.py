"""A run folder is data. Unless the user allows more, it may name only uqrun's own parts."""

from collections.abc import Iterable

from uqrun.config import registry
from uqrun.config.instantiate import Node
from uqrun.errors import Refusal


def require_own_parts(
    folder: object, config: Node, groups: Iterable[str], how_to_allow: str
) -> None:
    """Nothing is imported to find out, since an import already runs code."""
    for group in groups:
        target = config[group].get("_target_")
        if target is not None and str(target) not in registry.PARTS[group]:
            raise Refusal(
                f"{folder} would run {target} as its {group}, which is not uqrun's own. "
                f"If you trust that code and this folder, {how_to_allow}."
            )
