"""A run from start to finish. It knows no command line."""
