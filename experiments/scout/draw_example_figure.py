"""Draw the model card's figure: `python draw_example_figure.py docs/result.jpg`."""

import sys
from pathlib import Path

import cv2
import numpy as np
from skimage import data

from forgeloc import Detector
from forgeloc.files import write_file
from forgeloc.imaging.io import encode_image, recompress_image
from forgeloc.imaging.transforms import resize_image

forged, cat = data.coffee().copy(), resize_image(data.chelsea(), (150, 225))
region = cv2.ellipse(np.zeros((150, 225), np.uint8), (112, 75), (78, 68), 0, 0, 360, 1, -1) > 0
forged[235:385, :225][region] = cat[region]
forged = recompress_image(forged, ".jpg", 90)

prediction = Detector.load().predict(forged)
opacity = 0.7 * (prediction.map * prediction.mask)[..., None] / 255
overlay = (forged * (1 - opacity) + opacity * (255, 26, 64)).astype(np.uint8)
caption = f"{prediction.verdict}, score {prediction.score:.2f}"
cv2.putText(overlay, caption, (330, 380), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255,) * 3, 2, cv2.LINE_AA)
gap = np.full((400, 8, 3), 255, np.uint8)
write_file(Path(sys.argv[1]), encode_image(np.hstack([forged, gap, overlay]), ".jpg", 80))
