"""Readers, one for each layout or public data set. A new one is a subclass of `base.Reader`."""
