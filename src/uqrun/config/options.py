"""The built-in options of each group, read from their YAML files without Hydra."""

from importlib.resources import files
from typing import Any, cast

from omegaconf import OmegaConf

from uqrun.config.instantiate import Node
from uqrun.config.registry import IDS
from uqrun.errors import Refusal, suggest


def option(group: str, choice: str | Node | None) -> Node:
    """By its name, or by a dict of its `name` and any of its settings. None is `none`."""
    settings = dict(choice) if isinstance(choice, dict) else {"name": choice or "none"}
    name = settings.pop("name", None)
    paths = {
        path.name.removesuffix(".yaml"): path for path in (files("uqrun.conf") / group).iterdir()
    }
    if name not in paths:
        raise Refusal(f"There is no {group} {name}. {suggest(str(name), paths)}")
    loaded = OmegaConf.create(paths[name].read_text(encoding="utf-8"))
    node = cast(dict[str, Any], OmegaConf.to_container(loaded, resolve=True))
    node = node.get(group, node)  # an option that also changes other groups has its own inside
    return node | {"_target_": IDS.get(node["_target_"])} | settings
