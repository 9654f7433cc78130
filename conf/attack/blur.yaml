# Gaussian blur; kernel size in pixels.
blur: [3, 15]
