"""Hydra config groups, read as ``pkg://harness.conf``."""
