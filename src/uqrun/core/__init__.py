"""What every other package speaks of: the task, a prediction, a test set's role, and geometry."""
