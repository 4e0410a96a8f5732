"""Building what a `_target_` names. Its own signature is the schema of its settings."""

import inspect
import json
import os
import pkgutil
import sys
from collections.abc import Callable, Collection
from typing import Any

from pydantic import ConfigDict, ValidationError, create_model

from uqrun.errors import Refusal, suggest

Node = dict[str, Any]


def resolve(group: str, node: Node) -> Callable[..., Any]:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that a user's file never shadows a library
    try:
        target = pkgutil.resolve_name(str(node.get("_target_")))
    except Exception as error:
        raise Refusal(f"{group}._target_: cannot import {node.get('_target_')}. {error!r}") from error
    if not callable(target):
        raise Refusal(f"{group}._target_: {node['_target_']} is not a class or a function.")
    return target


def build(group: str, node: Node, kind: type) -> Any:
    target = resolve(group, node)
    built = target(**checked(group, target, node))
    if not isinstance(built, kind):
        raise Refusal(f"{group}._target_: {node['_target_']} must be a subclass of {kind.__module__}.{kind.__name__}.")
    return built


def checked(group: str, target: Callable[..., Any], node: Node, supplied: Collection[str] = ()) -> Node:
    """The node as arguments for `target`. Types and ranges are checked for uqrun's own targets, names for all."""
    prefix = f"{group}." if group else ""
    values = {key: value for key, value in node.items() if key != "_target_"}
    signature = inspect.signature(target).parameters.values()
    named = {p.name: p for p in signature if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in supplied}
    for key in values:
        if key not in named and (key in supplied or all(p.kind != p.VAR_KEYWORD for p in signature)):
            raise Refusal(f"{prefix}{key} is not a setting. {suggest(key, named)}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in values:
            raise Refusal(f"{prefix}{name} must be set. Add +{prefix}{name}=VALUE.")
    if not target.__module__.startswith("uqrun."):
        return values
    fields: Any = {name: (named[name].annotation, ...) for name in values}
    schema = create_model("Schema", __config__=ConfigDict(strict=True, allow_inf_nan=False), **fields)
    try:
        return dict(schema.model_validate_json(json.dumps(values)))
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        wanted = dict.fromkeys(found["msg"] for found in error.errors() if found["loc"][0] == key)
        remedy = ", or ".join(wanted).replace("Input should", "it should").replace("array", "list, like [a,b]")
        raise Refusal(f"{prefix}{key}={json.dumps(values[key])} is not allowed: {remedy}.") from error
