"""Region outlines, as an SVG image for the page and drawn into a copy of the photo."""

from collections.abc import Sequence

import cv2
import numpy as np

# A light line on a wider dark one contrasts with any background, red objects included.
OUTLINE_COLOUR = (255, 230, 0)
SOURCE_COLOUR = (0, 209, 255)
_CASING_COLOUR = (0, 0, 0)
_MAX_CONTOUR_COUNT = 2000
# The tolerance of the polygon approximation, as a fraction of the image's larger dimension.
_TOLERANCE_FRACTION = 1 / 2500
# The width of a drawn line, as a fraction of the same dimension.
_LINE_WIDTH_FRACTION = 1 / 600


def trace_contours(mask: np.ndarray) -> list[np.ndarray]:
    """Return the largest boundaries in the boolean `mask`, as N×2 arrays of x and y."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    largest = sorted(contours, key=cv2.contourArea, reverse=True)[:_MAX_CONTOUR_COUNT]
    tolerance = max(mask.shape) * _TOLERANCE_FRACTION
    return [cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0] for contour in largest]


def encode_outline_svg(contours: Sequence[np.ndarray], shape: tuple[int, ...]) -> bytes:
    """Encode the `contours` of an image of `shape`; the line width is the same at any zoom."""
    path_data = "".join(f"M{' '.join(map(str, contour.ravel()))}z" for contour in contours)
    paths = "".join(
        f'<path d="{path_data}" stroke="rgb{colour}" stroke-width="{width}" '
        'vector-effect="non-scaling-stroke"/>'
        for colour, width in ((_CASING_COLOUR, 5), (OUTLINE_COLOUR, 2.5))
    )
    # Contour coordinates are pixel centres, hence the offset of half a pixel.
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="-.5 -.5 {shape[1]} {shape[0]}" '
        'preserveAspectRatio="none" fill="none" stroke-linejoin="round" stroke-linecap="round">'
        f"{paths}</svg>"
    ).encode()


def draw_contours(
    canvas: np.ndarray, contours: Sequence[np.ndarray], scale: float, colour: tuple[int, int, int]
) -> None:
    """Draw `contours`, multiplied by `scale`, into the RGB image `canvas`."""
    polygons = [np.rint(contour * scale).astype(np.int32) for contour in contours]
    width = max(2, round(max(canvas.shape) * _LINE_WIDTH_FRACTION))
    for line_colour, line_width in ((_CASING_COLOUR, 2 * width), (colour, width)):
        # OpenCV draws nothing for a polygon of one point, unless the point is repeated.
        closed_polygons = [np.vstack([polygon, polygon[:1]]) for polygon in polygons]
        cv2.polylines(
            canvas,
            closed_polygons,
            isClosed=False,
            color=line_colour,
            thickness=line_width,
            lineType=cv2.LINE_AA,
        )
