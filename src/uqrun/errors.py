"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class Refusal(Exception):
    """A problem that the user can put right. Its message names the cause and is shown without a traceback."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists them."""
    names = sorted(known)
    if near := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {near[0]}?"
    return f"Choose from: {', '.join(names[:40])}." if names else "There are none to choose from."
