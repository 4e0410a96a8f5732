"""Where a run happens: the device, the other ranks, and the signals that stop it."""
