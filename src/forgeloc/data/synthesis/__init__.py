"""Synthesis of forgeries from any directory of source images."""
