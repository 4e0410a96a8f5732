"""The parameters of a class or a function, which may be a user's."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping


def parameters_of(target: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """An annotation may name what is imported only for a type checker."""
    return inspect.signature(target, annotation_format=Format.FORWARDREF).parameters
