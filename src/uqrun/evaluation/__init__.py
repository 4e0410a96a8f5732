"""The one evaluation loop, and what is fitted and kept along it."""
