"""Localizers: NumPy code that converts an image to per-pixel forgery probabilities."""
