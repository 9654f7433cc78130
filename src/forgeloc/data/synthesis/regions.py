"""The regions that are pasted or removed: objects and generated shapes, as boolean masks."""

import cv2
import numpy as np
from numpy.random import Generator

# The row slice and the column slice of a rectangle.
Box = tuple[slice, slice]

_MIN_ERODED_AREA_PX = 100


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Sample a number between `low` and `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_outline(rng: Generator) -> tuple[np.ndarray, float]:
    """Return the N×2 vertices of a rectangle, polygon or lasso, and a rotation in degrees.

    The outline encloses about the area of the unit circle.
    """
    shape_selector = rng.random()
    if shape_selector < 0.15:
        return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * 0.9, 0
    vertex_count = rng.integers(4, 10) if shape_selector < 0.35 else 96
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    frequencies = np.arange(2, 9)[:, None]
    amplitudes = rng.normal(0, 0.35, frequencies.shape) / frequencies
    phases = rng.uniform(0, 2 * np.pi, frequencies.shape)
    radii = np.exp((amplitudes * np.cos(frequencies * angles + phases)).sum(axis=0))
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii[:, None], rng.uniform(0, 180)


def generate_region(rng: Generator, shape: tuple[int, ...], area_px: float) -> np.ndarray:
    """Return an H×W mask with one random shape of about `area_px`, which the border may cut."""
    height, width = shape[:2]
    vertices, angle = _sample_outline(rng)
    stretch = np.exp(rng.normal(0, 0.3))
    transform = cv2.getRotationMatrix2D((0, 0), angle, np.sqrt(area_px / np.pi))[:, :2]
    centre = rng.uniform(0.1, 0.9, 2) * [width - 1, height - 1]
    vertices = (vertices * [stretch, 1 / stretch]) @ transform + centre
    region = np.zeros((height, width), np.uint8)
    cv2.fillPoly(region, [np.rint(vertices).astype(np.int32)], 1)
    return region.view(bool)


def dilate_region(region: np.ndarray, radius_px: int) -> np.ndarray:
    """Dilate `region` with a disc."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return cv2.dilate(region.view(np.uint8), kernel).view(bool)


def _vary_outline(rng: Generator, region: np.ndarray) -> np.ndarray:
    """Simulate a selection of `region` that is too tight, too loose, polygonal or exact."""
    outline_selector = rng.random()
    levels = region.view(np.uint8)
    if outline_selector < 0.3:
        eroded = cv2.erode(levels, np.ones((3, 3), np.uint8), iterations=int(rng.integers(1, 3)))
        return eroded.view(bool) if cv2.countNonZero(eroded) > _MIN_ERODED_AREA_PX else region
    if outline_selector < 0.42:
        return dilate_region(region, int(rng.integers(1, 8)))
    if outline_selector < 0.52:
        contours, _ = cv2.findContours(levels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        polygons = [cv2.approxPolyDP(item, rng.uniform(1, 3), closed=True) for item in contours]
        return cv2.fillPoly(np.zeros_like(levels), polygons, 1).view(bool)
    return region


def select_object(
    rng: Generator, labels: np.ndarray, min_fraction: float, max_fraction: float
) -> np.ndarray | None:
    """Return an imprecise selection of a random object, or None if no object qualifies.

    Args:
        rng: Random number generator.
        labels: The object index of each pixel, H×W; 0 is the background.
        min_fraction: Lower limit of the fraction of the image that the object covers.
        max_fraction: Upper limit of that fraction.
    """
    subsampled_labels = labels[::4, ::4].ravel()
    fractions = np.bincount(subsampled_labels)[1:] / subsampled_labels.size
    candidates = np.flatnonzero((fractions > min_fraction) & (fractions < max_fraction)) + 1
    return _vary_outline(rng, labels == rng.choice(candidates)) if len(candidates) else None


def compute_bounding_box(region: np.ndarray, margin_px: int) -> Box:
    """Return the bounding box of `region`, padded by `margin_px` and clipped to the mask."""
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    return (
        slice(max(0, top - margin_px), min(region.shape[0], top + height + margin_px)),
        slice(max(0, left - margin_px), min(region.shape[1], left + width + margin_px)),
    )
