"""Uncertainty methods, one to a file."""
