# Scale by 0.75, or to a longer edge of 1280 px if that is smaller, then save at this quality.
social_jpeg: 75
social_webp: 75
