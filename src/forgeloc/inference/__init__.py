"""Model loading, and the path from an image to its forgery map and verdict."""
