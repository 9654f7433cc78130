"""Scoring a detector, or saved maps, on test sets."""
