"""A forged image with its host and mask, shared by the localizer tests."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from helpers import make_forgery, make_image, make_mask

# The texture is mostly achromatic, as in real images: JPEG would not preserve that of `make_image`.
HOST = make_image(0, 256, 384) // 4 + make_image(2, 256, 384)[..., :1] // 4 * 3
MASK = make_mask(256, 384)
FORGERY = make_forgery(HOST, MASK)


def compute_f1(predicted_mask, ground_truth=MASK):
    return 2 * (predicted_mask & ground_truth).sum() / (predicted_mask.sum() + ground_truth.sum())


def make_invoice(total):
    """Return an A4 page at 150 dpi whose last line ends in `total`."""
    page = Image.new("RGB", (1240, 1754), "white")
    lines = [f"Item {index}: consulting services, {37 * index}.00" for index in range(12)]
    text = "\n".join([*lines, f"Total: {total}"])
    ImageDraw.Draw(page).text((120, 170), text, "black", ImageFont.load_default(22), spacing=24)
    return np.array(page)
