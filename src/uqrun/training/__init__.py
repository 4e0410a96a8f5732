"""The one training loop, and the store of its checkpoints."""
