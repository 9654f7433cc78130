# Quality, 1-100.
webp: [90, 70, 50]
