"""Difference-of-Gaussians keypoints for copy-move detection.

A copy has the illumination and viewpoint of its source, so a few band-pass samples describe a
keypoint as well as SIFT does, in a fraction of the time. Points are complex numbers x + iy.
"""

from typing import NamedTuple

import cv2
import numpy as np

# The image pyramid. A copy whose scale lies between two levels still matches.
_PYRAMID_SCALES = 2 ** (-np.arange(6) / 3)
_MAX_KEYPOINTS_AT_FULL_SCALE = 800
_SUPPRESSION_KERNEL = np.ones((7, 7), np.uint8)
_MIN_RESPONSE = 0.1
_BORDER_MARGIN_PX = 4
_ORIENTATION_RADIUS_PX = 4
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(12) / 12)
_DESCRIPTOR_OFFSETS_PX = 2.3 * (np.arange(-2, 3) + 1j * np.arange(-2, 3)[:, None])


class Keypoints(NamedTuple):
    """N keypoints.

    Attributes:
        positions: Complex x + iy, in pixels.
        poses: Complex; the modulus is the scale and the argument is the orientation.
        descriptors: N×5×5 samples with unit norm; the orientation runs along the last axis.
    """

    positions: np.ndarray
    poses: np.ndarray
    descriptors: np.ndarray


def _find_peaks(response: np.ndarray, max_count: int) -> np.ndarray:
    """Return sub-pixel positions of the local maxima with the highest curvature in both axes."""
    is_maximum = response >= cv2.dilate(response, _SUPPRESSION_KERNEL)
    interior = np.s_[_BORDER_MARGIN_PX:-_BORDER_MARGIN_PX, _BORDER_MARGIN_PX:-_BORDER_MARGIN_PX]
    is_peak = np.zeros(response.shape, bool)
    is_peak[interior] = (is_maximum & (response > _MIN_RESPONSE))[interior]
    y, x = np.divmod(np.flatnonzero(is_peak), response.shape[1])
    # The neighbourhood of each peak, 3×3×N.
    patches = response[y + np.arange(-1, 2)[:, None, None], x + np.arange(-1, 2)[:, None]]
    curvature_x = 2 * patches[1, 1] - patches[1, 0] - patches[1, 2]
    curvature_y = 2 * patches[1, 1] - patches[0, 1] - patches[2, 1]
    curvature_xy = (patches[0, 0] + patches[2, 2] - patches[0, 2] - patches[2, 0]) / 4
    # The Hessian's determinant over its trace, which is low along edges.
    sharpness = (curvature_x * curvature_y - curvature_xy**2) / (curvature_x + curvature_y + 1e-6)
    selected = np.argsort(-sharpness)[: min(max_count, np.count_nonzero(sharpness > 0))]
    offset_x = (patches[1, 2] - patches[1, 0])[selected] / (2 * curvature_x[selected])
    offset_y = (patches[2, 1] - patches[0, 1])[selected] / (2 * curvature_y[selected])
    return x[selected] + offset_x + 1j * (y[selected] + offset_y)


def _sample_bilinear(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolate `image` at a 2-D array of complex `positions`."""
    if not positions.size:
        return np.zeros(positions.shape, np.float32)
    x, y = positions.real.astype(np.float32), positions.imag.astype(np.float32)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _detect_at_scale(grey: np.ndarray, scale: float) -> Keypoints:
    """Detect the keypoints of one pyramid level, in full-scale coordinates."""
    level = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    level = level.astype(np.float32)
    low_pass = cv2.GaussianBlur(level, (11, 11), 2.1)
    band_pass = cv2.GaussianBlur(level, (11, 11), 1.2) - low_pass
    positions = _find_peaks(np.abs(band_pass), round(_MAX_KEYPOINTS_AT_FULL_SCALE * scale**2.5))
    circle_positions = positions[:, None] + _ORIENTATION_RADIUS_PX * _UNIT_CIRCLE
    gradients = _sample_bilinear(low_pass, circle_positions) @ _UNIT_CIRCLE
    orientations = np.exp(1j * np.angle(gradients))
    offsets = orientations[:, None] * _DESCRIPTOR_OFFSETS_PX.ravel()
    descriptors = _sample_bilinear(band_pass, positions[:, None] + offsets)
    descriptors -= descriptors.mean(1, keepdims=True)
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-6
    pixel_centre = 0.5 + 0.5j
    return Keypoints(
        positions=(positions + pixel_centre) / scale - pixel_centre,
        poses=orientations / scale,
        descriptors=descriptors.reshape(-1, *_DESCRIPTOR_OFFSETS_PX.shape),
    )


def detect_keypoints(grey: np.ndarray) -> Keypoints:
    """Detect and describe the keypoints of `grey` (uint8, H×W) at all pyramid scales."""
    levels = [
        _detect_at_scale(grey, scale) for scale in _PYRAMID_SCALES if scale * min(grey.shape) >= 1
    ]
    return Keypoints(
        positions=np.concatenate([level.positions for level in levels]),
        poses=np.concatenate([level.poses for level in levels]),
        descriptors=np.concatenate([level.descriptors for level in levels]),
    )
