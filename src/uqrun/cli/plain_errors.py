"""How the commands that do not go through Hydra end on an error."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from uqrun.errors import Refusal
from uqrun.runtime import signals

CTRL_C_EXIT_CODE = 130


@contextmanager
def without_tracebacks() -> Iterator[None]:
    try:
        yield
    except (Refusal, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
    except signals.Interrupted:
        raise SystemExit(128 + signal.Signals[signals.received[0]]) from None
    except KeyboardInterrupt:
        raise SystemExit(CTRL_C_EXIT_CODE) from None
