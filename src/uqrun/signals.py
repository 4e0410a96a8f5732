"""Stopping on SIGTERM, SIGUSR2 and Ctrl-C: at once, or between two steps where there is work to save."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

received: list[str] = []
_deferring = False


class Interrupted(BaseException):
    """Not an Exception, so that no library's `except Exception` swallows it."""


def _note(number: int, _frame: object) -> None:
    received.append(signal.Signals(number).name)
    # Only the first signal raises, so that a second one cannot break the clean-up. Ctrl-C twice always does.
    if (len(received) == 1 and not _deferring) or received.count("SIGINT") > 1:
        raise Interrupted


@contextmanager
def handled() -> Iterator[None]:
    """Turn the stop signals into `Interrupted`, and put the earlier handlers back afterwards."""
    received.clear()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR2") if hasattr(signal, name)]
    earlier = {number: signal.signal(number, _note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def deferred() -> Iterator[None]:
    """Only note signals in `received`: the body looks there when it is able to stop."""
    global _deferring
    _deferring = True
    try:
        yield
    finally:
        _deferring = False
    if received:
        raise Interrupted
