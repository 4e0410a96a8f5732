"""Stopping on a signal: at once, or between two steps so as to save."""

import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_SIGNALS = {
    getattr(signal, name): name
    for name in ("SIGTERM", "SIGINT", "SIGUSR2", "SIGHUP")
    if hasattr(signal, name)
}

received: list[str] = []
deferring = False


class Interrupted(BaseException):
    """Not an Exception, so that no library's `except Exception` swallows it."""


def _note(number: int, _frame: object) -> None:
    received.append(STOP_SIGNALS[number])
    # Only the first signal raises, so that a second cannot break the clean-up.
    is_first = len(received) == 1
    ctrl_c_twice = received.count("SIGINT") > 1
    if (is_first and not deferring) or ctrl_c_twice:
        raise Interrupted


@contextmanager
def handled() -> Iterator[None]:
    """Turn the stop signals into `Interrupted`, and put the earlier handlers back afterwards."""
    received.clear()
    heeded = dict(STOP_SIGNALS)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        del heeded[signal.SIGHUP]  # the user ran it under nohup
    earlier = {number: signal.signal(number, _note) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def deferred() -> Iterator[None]:
    """Only note signals in `received`: the body looks there when it is able to stop."""
    global deferring
    deferring = True
    try:
        yield
    finally:
        deferring = False
    if received:
        raise Interrupted


@contextmanager
def watched_from_threads() -> Iterator[Callable[[], list[str]]]:
    """Gives a function that lists the stop signals since its last call, from any thread.

    Python's own handlers do not run while the main thread waits inside a library.
    """
    reader, writer = socket.socketpair()

    def arrived() -> list[str]:
        try:
            numbers = reader.recv(64)
        except BlockingIOError:
            return []
        return [STOP_SIGNALS[number] for number in numbers if number in STOP_SIGNALS]

    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        earlier = signal.set_wakeup_fd(writer.fileno())
        try:
            yield arrived
        finally:
            signal.set_wakeup_fd(earlier)
