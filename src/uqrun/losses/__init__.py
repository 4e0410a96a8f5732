"""Losses, which also say what a network's outputs mean."""
