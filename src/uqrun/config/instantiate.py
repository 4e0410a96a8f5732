"""Building what a `_target_` names. Its own signature is the schema of its settings."""

import inspect
import json
import os
import pkgutil
import sys
from collections.abc import Callable, Collection
from typing import Any

from pydantic import ConfigDict, ValidationError, create_model

from uqrun.config import registry
from uqrun.core.built_in import is_built_in
from uqrun.core.signatures import parameters_of
from uqrun.errors import Refusal, suggest
from uqrun.training.user_code import remember_imports

Node = dict[str, Any]  # the settings of one group, or of the whole config
Target = Callable[..., Any]


def resolve(group: str, node: Node) -> Target:
    """The class or function that the node names, by a stable id or by an import path."""
    name = str(node.get("_target_"))
    if name not in registry.PATHS:
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # last, so that a user's file never shadows a library
        remember_imports()
    try:
        target = pkgutil.resolve_name(registry.path_of(name))
    except Exception as error:  # importing runs the user's code
        raise Refusal(f"{group}._target_: cannot import {name}. {error!r}") from error
    if not callable(target):
        raise Refusal(f"{group}._target_: {name} is not a class or a function.")
    return target


def instantiate[T](group: str, node: Node, kind: type[T]) -> T:
    target = resolve(group, node)
    built = target(**checked_arguments(group, target, node))
    if not isinstance(built, kind):
        raise Refusal(
            f"{group}._target_: {node['_target_']} must be a subclass of "
            f"{kind.__module__}.{kind.__name__}."
        )
    return built


def parameter_names(target: Target) -> set[str]:
    return set(_named_parameters(target))


def checked_arguments(
    group: str, target: Target, node: Node, supplied: Collection[str] = ()
) -> Node:
    """The node as arguments for `target`, to which the caller adds those that are `supplied`.

    Names are checked for every target, and types and ranges for uqrun's own.
    """
    values = {key: value for key, value in node.items() if key != "_target_"}
    parameters = {
        name: parameter
        for name, parameter in _named_parameters(target).items()
        if name not in supplied
    }
    for key in values:
        is_passed_on = _takes_any_keyword(target) and key not in supplied
        if key not in parameters and not is_passed_on:
            raise not_a_setting(group, key, known=parameters)
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in values:
            setting = _dotted(group, name)
            raise Refusal(f"{setting} must be set. Add +{setting}=VALUE.")
    if not is_built_in(target):
        return values
    return validated(group, values, {name: parameters[name].annotation for name in values})


def validated(group: str, values: Node, annotations: dict[str, Any]) -> Node:
    """The values as their types want them: a list becomes a tuple, and a string a path."""
    fields: Any = {name: (annotation, ...) for name, annotation in annotations.items()}
    strictness = ConfigDict(strict=True, allow_inf_nan=False)
    schema = create_model("Schema", __config__=strictness, **fields)
    try:
        return dict(schema.model_validate_json(json.dumps(values)))
    except ValidationError as error:
        raise _not_allowed(group, values, error) from error


def not_a_setting(group: str, key: str, known: Collection[str]) -> Refusal:
    return Refusal(f"{_dotted(group, key)} is not a setting. {suggest(key, known)}")


def _not_allowed(group: str, values: Node, error: ValidationError) -> Refusal:
    """About the first setting that failed. It has a complaint for each type that it may have."""
    complaints: dict[str, list[str]] = {}
    for found in error.errors():
        key, *_ = found["loc"]
        complaints.setdefault(str(key), []).append(found["msg"])
    key, messages = next(iter(complaints.items()))
    remedy = ", or ".join(dict.fromkeys(messages))
    remedy = remedy.replace("Input should", "it should").replace("array", "list, like [a,b]")
    return Refusal(f"{_dotted(group, key)}={json.dumps(values[key])} is not allowed: {remedy}.")


def _named_parameters(target: Target) -> dict[str, inspect.Parameter]:
    return {
        name: parameter
        for name, parameter in parameters_of(target).items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _takes_any_keyword(target: Target) -> bool:
    parameters = parameters_of(target).values()
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)


def _dotted(group: str, key: str) -> str:
    return f"{group}.{key}" if group else key
