"""Uncertainty methods, one to a file. A new one is a subclass of `base.Method`."""
