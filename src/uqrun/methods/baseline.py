"""One pass of one network: the reference for every other method."""

from uqrun.methods.base import Method


class Baseline(Method):
    pass
