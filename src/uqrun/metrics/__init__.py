"""Metrics as fixed-size sums, and the formulas that read them."""
