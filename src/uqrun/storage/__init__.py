"""Files: writing them safely, fetching them, and the layout of a run folder."""
