"""Image and mask I/O, array transforms, and degradations for robustness tests."""
