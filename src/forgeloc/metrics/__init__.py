"""Metrics in two steps: pixel counts per image, then aggregation over images."""
