"""A config-driven runner for uncertainty experiments."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqrun.api.logits import score
    from uqrun.api.networks import evaluate
    from uqrun.predict import load

__version__ = "0.2.0"
__all__ = ["evaluate", "load", "score"]

# They are imported when they are first used, so that a command's --help need not wait for torch.
_MODULES = {"evaluate": "uqrun.api.networks", "load": "uqrun.predict", "score": "uqrun.api.logits"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'uqrun' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
