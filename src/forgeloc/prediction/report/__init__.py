"""The HTML report of an output directory, and the images that it displays."""
