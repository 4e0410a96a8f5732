"""`uqrun.evaluate` and `uqrun.score`: the command's pipeline and metrics, on objects in memory."""
