"""Recognition of documents, cards and screenshots, which the detectors were not trained on."""

import cv2
import numpy as np

from forgeloc.imaging.components import find_components
from forgeloc.imaging.downscaling import halve_image
from forgeloc.imaging.transforms import limit_size, resize_image, scale_shape

_WORKING_SIZE_PX = 1024
# The background is a median over this many pixels of an image reduced by this factor.
_BACKGROUND_KERNEL_PX = 11
_BACKGROUND_REDUCTION = 4
# Differences from the background, in grey levels.
_MAX_BACKGROUND_CONTRAST = 6
_MIN_GLYPH_CONTRAST = 40
_MIN_BACKGROUND_FRACTION = 0.4
_MIN_GLYPH_HEIGHT_PX = 4
_MAX_GLYPH_HEIGHT_PX = 64
_MAX_GLYPH_GAP_PX = 13
_MIN_LINE_ASPECT_RATIO = 2.5
# The fraction of the rows above and below a text line that must be background.
_MIN_LINE_CLEARANCE = 0.6
# Unlike an edge or a wire, the middle row of a text line crosses many strokes.
_MIN_STROKE_COUNT = 4
_MIN_STROKES_PER_HEIGHT = 0.8
_MIN_LINE_COUNT = 2
# The summed aspect ratios of the text lines, which approximate the number of characters.
_MIN_TEXT_LENGTH = 12
_MAX_UNIFORM_RANGE_LEVELS = 2
_MIN_UNIFORM_FRACTION = 0.2
# A morphological closing with it removes the strokes of dark text, and leaves the paper.
_STROKE_KERNEL = np.ones((15, 15), np.uint8)
_MIN_PAPER_LEVEL = 128
_MAX_PAPER_DEVIATION_LEVELS = 16
_MIN_PAPER_FRACTION = 0.85
_HALO_SIGMA_PX = 1.2
# Ink is darker than its paper by this fraction, and by `_MIN_GLYPH_CONTRAST`.
_MIN_INK_DARKNESS = 0.25
# Paper varies by no more than this within `_STROKE_KERNEL`.
_MAX_PAPER_RANGE_LEVELS = 20
# In a window of this size around a glyph, this fraction must be blank paper.
_GLYPH_WINDOW_PX = 31
_MIN_BLANK_FRACTION = 0.5
_MAX_GLYPH_ASPECT_RATIO = 5
_MIN_GLYPH_AREA_PX = 12
_MAX_GLYPH_FILL_FRACTION = 0.8
# A glyph has this many others within twice its size.
_MIN_NEIGHBOUR_COUNT = 2
_MIN_GLYPH_COUNT = 30
# Bounds the cost of the pairwise distances.
_MAX_COMPARED_GLYPH_COUNT = 500


def _compute_contrast(grey: np.ndarray) -> np.ndarray:
    """Return the absolute difference of `grey` from its local background."""
    reduced = resize_image(grey, scale_shape(grey.shape, 1 / _BACKGROUND_REDUCTION))
    background = resize_image(cv2.medianBlur(reduced, _BACKGROUND_KERNEL_PX), grey.shape)
    return cv2.absdiff(grey, background)


def _contains_text(contrast: np.ndarray) -> bool:
    """Return whether `contrast` has several horizontal text lines on a mostly smooth background."""
    is_background = contrast <= _MAX_BACKGROUND_CONTRAST
    if np.count_nonzero(is_background) / contrast.size < _MIN_BACKGROUND_FRACTION:
        return False
    glyphs = (contrast >= _MIN_GLYPH_CONTRAST).view(np.uint8)
    lines = cv2.morphologyEx(glyphs, cv2.MORPH_CLOSE, np.ones((1, _MAX_GLYPH_GAP_PX), np.uint8))
    boxes = find_components(lines.view(bool)).boxes
    widths, heights = boxes[:, 2], boxes[:, 3]
    has_line_shape = (heights >= _MIN_GLYPH_HEIGHT_PX) & (heights <= _MAX_GLYPH_HEIGHT_PX)
    has_line_shape &= widths >= _MIN_LINE_ASPECT_RATIO * heights
    aspect_ratios = []
    for left, top, width, height in boxes[has_line_shape]:
        adjacent_rows = np.clip([top - 3, top + height + 2], 0, len(contrast) - 1)
        columns = slice(left, left + width)
        clearance = is_background[adjacent_rows, columns].mean()
        stroke_count = np.count_nonzero(np.diff(glyphs[top + height // 2, columns])) / 2
        min_stroke_count = max(_MIN_STROKE_COUNT, _MIN_STROKES_PER_HEIGHT * width / height)
        if clearance >= _MIN_LINE_CLEARANCE and stroke_count >= min_stroke_count:
            aspect_ratios.append(width / height)
    return len(aspect_ratios) >= _MIN_LINE_COUNT and sum(aspect_ratios) >= _MIN_TEXT_LENGTH


def _has_uniform_margins(grey: np.ndarray) -> bool:
    """Return whether many entire rows or columns are constant, as around a photo on a screen."""
    return any(
        (np.ptp(grey, axis=axis) <= _MAX_UNIFORM_RANGE_LEVELS).mean() >= _MIN_UNIFORM_FRACTION
        for axis in (0, 1)
    )


def _contains_glyphs(grey: np.ndarray) -> bool:
    """Return whether many small dark shapes lie close together on even paper, at any angle."""
    # The blur removes the bright halos of sharpened strokes, which the closing would spread.
    blurred = cv2.GaussianBlur(grey, (0, 0), _HALO_SIGMA_PX)
    paper = cv2.morphologyEx(blurred, cv2.MORPH_CLOSE, _STROKE_KERNEL)
    darkness = cv2.subtract(paper, grey)
    is_even = cv2.morphologyEx(paper, cv2.MORPH_GRADIENT, _STROKE_KERNEL) <= _MAX_PAPER_RANGE_LEVELS
    is_blank = is_even & (darkness <= _MAX_PAPER_RANGE_LEVELS)
    blank_fractions = cv2.boxFilter(is_blank.view(np.uint8), cv2.CV_32F, (_GLYPH_WINDOW_PX,) * 2)
    is_ink = darkness >= cv2.convertScaleAbs(paper, alpha=_MIN_INK_DARKNESS).clip(
        _MIN_GLYPH_CONTRAST
    )
    _, boxes, areas = find_components(is_ink)
    centres = boxes[:, :2] + boxes[:, 2:] // 2
    short_sides, long_sides = np.sort(boxes[:, 2:]).T
    columns, rows = centres.T
    is_glyph = (
        (short_sides >= _MIN_GLYPH_HEIGHT_PX)
        & (long_sides <= np.minimum(_MAX_GLYPH_HEIGHT_PX, _MAX_GLYPH_ASPECT_RATIO * short_sides))
        & (areas >= _MIN_GLYPH_AREA_PX)
        & (areas <= _MAX_GLYPH_FILL_FRACTION * short_sides * long_sides)
        & is_even[rows, columns]
        & (blank_fractions[rows, columns] >= _MIN_BLANK_FRACTION)
    )
    indices = np.flatnonzero(is_glyph)[:_MAX_COMPARED_GLYPH_COUNT]
    distances = np.linalg.norm(centres[indices, None] - centres[indices], axis=2)
    neighbour_counts = (distances < 2 * long_sides[indices, None]).sum(axis=1) - 1
    return bool((neighbour_counts >= _MIN_NEIGHBOUR_COUNT).sum() >= _MIN_GLYPH_COUNT)


def _is_paper(grey: np.ndarray) -> bool:
    """Return whether `grey` is light and even apart from thin strokes, however dense they are."""
    closed = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, _STROKE_KERNEL)
    levels = closed[::_BACKGROUND_REDUCTION, ::_BACKGROUND_REDUCTION]
    paper_level = np.median(levels)
    is_paper = np.abs(levels - paper_level) <= _MAX_PAPER_DEVIATION_LEVELS
    return bool(paper_level >= _MIN_PAPER_LEVEL and is_paper.mean() >= _MIN_PAPER_FRACTION)


def is_document(pixels: np.ndarray) -> bool:
    """Return whether `pixels` (uint8 RGB) look like a document, a card or a screenshot."""
    grey = halve_image(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), _WORKING_SIZE_PX)
    grey = limit_size(grey, _WORKING_SIZE_PX)
    if _has_uniform_margins(grey) or _is_paper(grey) or _contains_glyphs(grey):
        return True
    contrast = _compute_contrast(grey)
    return _contains_text(contrast) or _contains_text(cv2.transpose(contrast))
