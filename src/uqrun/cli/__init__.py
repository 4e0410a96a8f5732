"""The four commands. Only they know Hydra.

torch is imported late, so that `--help` need not wait for it.
"""
