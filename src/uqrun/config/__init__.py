"""From a resolved config, which is plain data, to the checked objects of a run."""
