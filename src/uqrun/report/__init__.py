"""Tables and plots of finished runs. Nothing here imports torch, so a report starts quickly."""
