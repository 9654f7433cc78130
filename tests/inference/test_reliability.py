import re

import cv2
import numpy as np
import pytest
from skimage import data

from forgeloc.imaging.io import DecodedImage, decode_image, encode_image
from forgeloc.inference.reliability import get_reliability_warnings
from forgeloc.localizers.registration import AlignedPair
from localizers.localizer_helpers import make_invoice


def get_warnings(pixels, reference=None, checked_fraction=1, covered=None):
    if reference is None:
        return get_reliability_warnings(DecodedImage(pixels))
    pair = AlignedPair(pixels, reference, checked_fraction, covered)
    return get_reliability_warnings(DecodedImage(pixels), DecodedImage(reference), pair)


def compress_pixels(pixels, quality):
    return decode_image(encode_image(pixels, ".jpg", quality))


def make_photographed_invoice():
    illumination = np.linspace(0.5, 0.9, 1240)[:, None]
    noise = np.random.default_rng(0).normal(0, 3, (1754, 1240, 1))
    rotation = cv2.getRotationMatrix2D((620, 877), 1, 1)
    rotated = cv2.warpAffine(make_invoice(730), rotation, (1240, 1754))
    return np.clip(rotated * illumination + noise, 0, 255).astype(np.uint8)


DOCUMENT_FACTORIES = {
    "invoice": lambda: make_invoice(730),
    "photographed": make_photographed_invoice,
    "photographed_sideways": lambda: np.rot90(make_photographed_invoice()).copy(),
    "unevenly_lit_page": lambda: np.dstack([data.page()] * 3),
    "screenshot": lambda: np.pad(data.chelsea(), [(200, 300), (0, 0), (0, 0)]),
}


@pytest.mark.parametrize("name", DOCUMENT_FACTORIES)
def test_get_reliability_warnings_reports_document_only_without_reference(name):
    pixels = DOCUMENT_FACTORIES[name]()
    assert get_warnings(pixels) == ["looks like a document, card or screenshot"]
    assert get_warnings(pixels, pixels) == []


def test_get_reliability_warnings_reports_noisy_scan_of_dense_text():
    page = np.full((900, 700), 225, np.uint8)
    for y in range(80, 600, 11):
        cv2.putText(page, "The quick brown fox jumps, typing " * 3, (40, y), 0, 0.45, 40)
    page = cv2.warpAffine(page, cv2.getRotationMatrix2D((0, 0), 1, 1), (700, 900), borderValue=225)
    scan = np.random.default_rng(0).normal(page, 3).clip(0, 255).astype(np.uint8)
    assert get_warnings(np.dstack([scan] * 3)) == ["looks like a document, card or screenshot"]


@pytest.mark.parametrize("sharpening", [0, 1])
@pytest.mark.parametrize("angle_degrees", [0, 8, 20, 45, 110])
def test_get_reliability_warnings_reports_receipt_in_scene_at_any_angle(angle_degrees, sharpening):
    receipt = np.full((300, 300, 3), 200, np.uint8)
    for y in range(30, 290, 30):
        cv2.putText(receipt, "Balance 12,440.10 USD", (15, y), 0, 0.65, (40,) * 3, 1, cv2.LINE_AA)
    scene = cv2.resize(data.coffee(), (900, 600))
    matrix = cv2.getRotationMatrix2D((150, 150), angle_degrees, 1)
    matrix[:, 2] += 300, 150
    cv2.warpAffine(receipt, matrix, (900, 600), scene, borderMode=cv2.BORDER_TRANSPARENT)
    scene = cv2.addWeighted(
        scene, 1 + sharpening, cv2.GaussianBlur(scene, (0, 0), 1), -sharpening, 0
    )
    assert get_warnings(scene) == ["looks like a document, card or screenshot"]


RESAVE_FUNCTIONS = {
    "lossless": lambda pixels: pixels,
    "jpeg_90": lambda pixels: compress_pixels(pixels, 90),
    "cropped_and_rotated": lambda pixels: np.rot90(pixels[3:, 5:]).copy(),
}


@pytest.mark.parametrize("resave", RESAVE_FUNCTIONS)
@pytest.mark.parametrize("load_photo", [data.chelsea, data.coffee])
def test_get_reliability_warnings_reports_heavy_compression_after_resave(load_photo, resave):
    def get_warnings_at(quality):
        return get_warnings(RESAVE_FUNCTIONS[resave](compress_pixels(load_photo(), quality)))

    for quality in (10, 25, 50):
        (warning,) = get_warnings_at(quality)
        match = re.fullmatch(r"heavily compressed before it was saved \(.* about (\d+)\)", warning)
        assert int(match[1]) == pytest.approx(quality, rel=0.15)
    assert get_warnings_at(60) == get_warnings_at(85) == []


def test_get_reliability_warnings_reports_heavy_compression_on_earlier_grid():
    cropped = compress_pixels(data.chelsea(), 30)[3:, 5:].copy()
    (warning,) = get_warnings(compress_pixels(cropped, 75))
    assert warning.startswith("heavily compressed before it was saved")


@pytest.mark.parametrize("load_photo", [data.chelsea, data.astronaut, data.coffee, data.rocket])
def test_get_reliability_warnings_accepts_photo(load_photo):
    assert get_warnings(load_photo()) == []


def test_get_reliability_warnings_reports_thumbnail():
    assert get_warnings(data.chelsea()[::2, ::2]) == ["downscaled to a thumbnail (226×150 px)"]


def test_get_reliability_warnings_reports_uncovered_area():
    assert get_warnings(data.chelsea(), data.chelsea(), 0.95) == [
        "the reference covers only 95% of the image"
    ]


@pytest.mark.parametrize(
    ("width_px", "expected"), [(10, []), (11, ["the reference covers only 99% of the image"])]
)
def test_get_reliability_warnings_reports_uncovered_strip_of_large_image(width_px, expected):
    pixels = cv2.resize(data.chelsea(), (4000, 300))
    covered = np.ones((300, 4000), bool)
    covered[:, -width_px:] = False
    assert get_warnings(pixels, pixels, covered.mean(), covered) == expected


def test_get_reliability_warnings_reports_low_resolution_reference():
    assert get_warnings(cv2.resize(data.chelsea(), None, fx=5, fy=5), data.chelsea()) == [
        "the reference has only 20% of the image's resolution"
    ]
