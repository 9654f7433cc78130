"""The fast paths for large images, against the library functions that they replace."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from forgeloc.imaging.components import find_components
from forgeloc.imaging.io import convert_to_rgb, encode_image

SHAPES = [(1, 1), (1, 40), (40, 1), (37, 53)]


@pytest.mark.parametrize("density", [0, 0.2, 0.5, 1])
@pytest.mark.parametrize("shape", SHAPES)
def test_find_components_equals_opencv(shape, density):
    mask = np.random.default_rng(0).random(shape) < density
    _, expected_labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    labels, boxes, areas = find_components(mask)
    np.testing.assert_array_equal(labels, expected_labels)
    np.testing.assert_array_equal(np.column_stack([boxes, areas]), statistics[1:])


@pytest.mark.parametrize("shape", SHAPES)
def test_encode_image_writes_lossless_grey_png(shape):
    levels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)[::-1]
    data = encode_image(levels, ".png")
    Image.open(io.BytesIO(data)).verify()
    image = Image.open(io.BytesIO(data))
    assert image.mode == "L"
    np.testing.assert_array_equal(image, levels)


def test_convert_to_rgb_copies_every_strip():
    pixels = np.random.default_rng(0).integers(256, size=(1101, 1003, 3), dtype=np.uint8)
    np.testing.assert_array_equal(convert_to_rgb(Image.fromarray(pixels), "image"), pixels)
