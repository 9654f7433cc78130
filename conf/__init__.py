"""Hydra config groups, importable as `pkg://forgeloc.conf`."""
