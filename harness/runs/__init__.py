"""A run in its process and its folder: status, checkpoints, metrics and the console."""
