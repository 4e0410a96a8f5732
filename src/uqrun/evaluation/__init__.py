"""The one loop that predicts batch by batch, and the sinks that take what it gives."""
