"""Compositing a patch into an image. An alpha is a float32 H×W array in [0, 1]."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from forgeloc.data.synthesis.degradations import apply_tone_curves
from forgeloc.data.synthesis.regions import Box, sample_log_uniform
from forgeloc.imaging.transforms import resize_image

# Padding around a region for its feathered edge.
FEATHER_MARGIN_PX = 16
_MIN_FORGED_ALPHA = 0.4


class EditedImage(NamedTuple):
    """An edited RGB image (uint8, H×W×3) and the mask of the edit (bool, H×W)."""

    image: np.ndarray
    mask: np.ndarray


def feather_alpha(rng: Generator, alpha: np.ndarray, max_sigma: float) -> np.ndarray:
    """Return `alpha` with a hard edge, unchanged, or blurred by up to `max_sigma` pixels."""
    edge_selector = rng.random()
    if edge_selector < 0.15:
        return (alpha > 0.5).astype(np.float32)
    if edge_selector < 0.35:
        return alpha
    blurred = cv2.GaussianBlur(alpha, (0, 0), sample_log_uniform(rng, 0.5, max_sigma))
    # Feathering inwards leaves no halo of the donor's background.
    return np.clip(blurred * 2 - 1, 0, 1) if rng.random() < 0.4 else blurred


def match_boundary(patch: np.ndarray, background: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Approximate Poisson blending: interpolate the difference around `alpha` into its interior."""
    coarse_shape = tuple(max(4, length // 4) for length in alpha.shape)
    difference = resize_image(cv2.subtract(background, patch, dtype=cv2.CV_32F), coarse_shape)
    interior = (resize_image(alpha, coarse_shape) > 0.3).astype(np.float32)
    boundary = cv2.dilate(interior, np.ones((3, 3), np.uint8)) - interior
    numerator, denominator = np.zeros_like(difference), np.full_like(boundary, 1e-9)
    for sigma in (1, 3, 9):
        numerator += cv2.GaussianBlur(difference * boundary[..., None], (0, 0), sigma) / sigma**2
        denominator += cv2.GaussianBlur(boundary, (0, 0), sigma) / sigma**2
    offset = resize_image(numerator / denominator[..., None], alpha.shape)
    return cv2.add(patch, offset, dtype=cv2.CV_8U)


def harmonize_colours(rng: Generator, patch: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Shift the brightness and colour cast of `patch` partly towards those of `background`."""
    patch_mean = np.array(cv2.mean(patch)[:3]) + 10
    background_mean = np.array(cv2.mean(background)[:3]) + 10
    gains = np.clip(background_mean / patch_mean, 0.5, 1.8) ** rng.uniform(0.2, 0.9)
    return apply_tone_curves(patch, gains)


def blend_patch(image: np.ndarray, box: Box, patch: np.ndarray, alpha: np.ndarray) -> EditedImage:
    """Composite `patch` into a copy of `image`; `patch` and `alpha` have the shape of `box`."""
    edited_image = image.copy()
    edited_image[box] = cv2.blendLinear(patch, image[box], alpha, 1 - alpha)
    mask = np.zeros(image.shape[:2], bool)
    mask[box] = alpha > _MIN_FORGED_ALPHA
    return EditedImage(edited_image, mask)
