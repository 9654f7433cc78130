"""Synthetic documents and screenshots: authentic images with sharp edges and uniform regions."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from forgeloc.data.synthesis.degradations import add_noise
from forgeloc.data.synthesis.regions import sample_log_uniform
from forgeloc.imaging.transforms import resize_image

# Repetition sets the relative frequency of each character.
_CHARACTERS = np.array(list(string.ascii_lowercase * 3 + string.digits + "ABCDEMSTW.,:" + " " * 20))
_FONTS = [
    cv2.FONT_HERSHEY_SIMPLEX,
    cv2.FONT_HERSHEY_DUPLEX,
    cv2.FONT_HERSHEY_COMPLEX,
    cv2.FONT_HERSHEY_TRIPLEX,
    cv2.FONT_HERSHEY_SCRIPT_SIMPLEX,
]


def _sample_background_colour(rng: Generator) -> np.ndarray:
    """Sample an arbitrary, a nearly black or a nearly white RGB colour."""
    style_selector = rng.random()
    if style_selector < 0.25:
        return rng.integers(256, size=3)
    grey_level = rng.integers(20, 60) if style_selector < 0.4 else rng.integers(225, 270)
    return np.clip(grey_level + rng.integers(-6, 7, 3), 0, 255)


def _draw_text(rng: Generator, panel: np.ndarray) -> None:
    """Fill `panel` in place with lines of random characters in a contrasting colour."""
    scale = sample_log_uniform(rng, 0.25, 1.1)
    font = int(rng.choice(_FONTS))
    brightness = 200 if panel.mean() < 110 else 0
    colour = np.clip(rng.integers(70, size=3) + brightness, 0, 255).tolist()
    line_height = round(scale * rng.uniform(28, 55))
    left = int(rng.integers(2, 30))
    thickness = 2 if scale > 0.8 else 1
    for baseline in range(line_height, len(panel), line_height):
        text = "".join(rng.choice(_CHARACTERS, rng.integers(70)))
        cv2.putText(panel, text, (left, baseline), font, scale, colour, thickness, cv2.LINE_AA)


def _render_panel(
    rng: Generator, shape: tuple[int, ...], embedded_image: np.ndarray | None
) -> np.ndarray:
    """Render a rectangle that is blank, holds text or shows `embedded_image`."""
    if embedded_image is not None and rng.random() < 0.25:
        return resize_image(embedded_image, shape)
    panel = np.full((*shape[:2], 3), _sample_background_colour(rng), np.uint8)
    if rng.random() < 0.8:
        _draw_text(rng, panel)
    return panel


def _simulate_scan(rng: Generator, page: np.ndarray) -> np.ndarray:
    """Apply a small rotation, uneven illumination, blur and noise."""
    height, width = page.shape[:2]
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 1.5), 1)
    page = cv2.warpAffine(page, rotation, (width, height), borderMode=cv2.BORDER_REPLICATE)
    min_gain = rng.uniform(0.6, 1)
    gains = resize_image(rng.uniform(min_gain, 1, (3, 3)).astype(np.float32), page.shape)
    page = cv2.GaussianBlur((page * gains[..., None]).astype(np.uint8), (5, 5), rng.uniform(0.3, 1))
    return add_noise(rng, page, sample_log_uniform(rng, 0.5, 6))


def render_document(
    rng: Generator, shape: tuple[int, ...], embedded_image: np.ndarray | None
) -> np.ndarray:
    """Render a random blank page, document or screenshot.

    Args:
        rng: Random number generator.
        shape: (height, width) of the result.
        embedded_image: An RGB image that some of the panels may show.

    Returns:
        An RGB image (uint8, H×W×3).
    """
    page = _render_panel(rng, shape, None)
    for _ in range(rng.integers(7)):
        height, width = (round(size * sample_log_uniform(rng, 0.08, 1)) for size in shape[:2])
        top, left = rng.integers(np.subtract(shape[:2], (height, width)) + 1)
        panel = _render_panel(rng, (height, width), embedded_image)
        page[top : top + height, left : left + width] = panel
    return _simulate_scan(rng, page) if rng.random() < 0.35 else page


def embed_in_page(
    rng: Generator, image: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Surround `image` with a border or a page of text, as in a screenshot, and pad `mask`."""
    margins = rng.uniform(0, 0.4, (2, 2)) * (rng.random((2, 2)) < 0.7) * max(mask.shape)
    padded_mask = np.pad(mask, margins.astype(int))
    page = _render_panel(rng, padded_mask.shape, None)
    top, left = margins[:, 0].astype(int)
    page[top : top + image.shape[0], left : left + image.shape[1]] = image
    return page, padded_mask
