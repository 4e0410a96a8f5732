"""Telling uqrun's own parts from a user's, of which less may be assumed."""

from collections.abc import Callable


def is_built_in(target: Callable[..., object]) -> bool:
    """For a class or a function."""
    return getattr(target, "__module__", "").startswith("uqrun.")
