"""A config-driven runner for uncertainty experiments."""

__version__ = "0.1.0"
