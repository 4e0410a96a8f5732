"""The error that users are meant to read, and phrases for it."""

import difflib
import importlib.util
from collections.abc import Iterable

MOST_NAMES_OFFERED = 40
MOST_NAMES_SHOWN = 6


class Refusal(Exception):
    """A problem that the user can put right. It names the cause, and is shown with no traceback."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists them."""
    names = sorted(known)
    if not names:
        return "There are none to choose from."
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(names[:MOST_NAMES_OFFERED])}."


def require_extra(package: str, user: str) -> None:
    """`user` is the setting that needs it."""
    if not importlib.util.find_spec(package):
        raise Refusal(f"{user} needs {package}. Install it with: pip install {package}")


def some_of(names: Iterable[str]) -> str:
    """The first few, and the count of the rest."""
    names = list(names)
    shown = ", ".join(names[:MOST_NAMES_SHOWN])
    rest = len(names) - MOST_NAMES_SHOWN
    return f"{shown} and {rest:,} more" if rest > 0 else shown


def listed(heading: str, lines: Iterable[str]) -> str:
    return "\n  ".join([heading, *lines])


def damaged(path: object, cause: object) -> Refusal:
    """For a file that uqrun can fetch or make again."""
    return Refusal(f"{path} is damaged ({cause}). Delete it and run again.")


def first_line(error: BaseException) -> str:
    """Libraries' messages run on, with advice that is not meant for uqrun's users."""
    line, _, _ = str(error).strip().partition("\n")
    return line


def first_sentence(error: BaseException) -> str:
    sentence, _, _ = first_line(error).partition(". ")
    return sentence


def with_its_type(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)}"
