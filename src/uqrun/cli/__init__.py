"""The four commands. They build the objects and write the files, and only they know Hydra.

torch is imported late, so that `--help` need not wait for it.
"""
