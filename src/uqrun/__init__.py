"""A config-driven runner for uncertainty experiments."""

# Lazy, so that a command's --help need not wait for torch.
lazy from uqrun.api.logits import score
lazy from uqrun.api.networks import evaluate
lazy from uqrun.predict import load

__version__ = "0.2.0"
__all__ = ["evaluate", "load", "score"]
