"""Data sets: from files on disk to uint8 batches on the device."""
