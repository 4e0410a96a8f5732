"""A run from start to finish. It takes objects and returns values, and knows no command line."""
