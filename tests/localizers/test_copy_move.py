import cv2
import numpy as np
import pytest
from skimage import data

from forgeloc.data.synthesis.documents import render_document
from forgeloc.imaging.io import recompress_image
from forgeloc.localizers.copy_move import CopyMoveLocalizer
from forgeloc.localizers.tiled import NetworkLocalizer, Scaling
from localizers.localizer_helpers import compute_f1

SOURCE_REGION = np.s_[160:240, 200:280]
TARGET_REGION = np.s_[40:120, 30:110]
BACKGROUND_PROBABILITY = 0.01


def localize_copies(image, target_increment=0.0):
    """Run the localizer with a stub network that adds `target_increment` in `TARGET_REGION`."""

    def forward(images):
        probabilities = np.full(images.shape[:3], BACKGROUND_PROBABILITY, np.float32)
        probabilities[0][TARGET_REGION] += target_increment
        return probabilities

    return CopyMoveLocalizer(NetworkLocalizer(forward, Scaling()))(image).probabilities


@pytest.mark.parametrize("transform", [np.asarray, np.fliplr, np.flipud, np.rot90])
def test_copy_move_localizer_selects_target_of_copy(transform):
    image = data.chelsea().copy()
    image[TARGET_REGION] = transform(image[SOURCE_REGION])
    expected = np.zeros(image.shape[:2], bool)
    expected[TARGET_REGION] = True
    probabilities = localize_copies(recompress_image(image, ".jpg", 90), target_increment=0.3)
    assert compute_f1(probabilities > 0.5, expected) > 0.9


@pytest.mark.parametrize("load_image", [data.chelsea, data.coffee, data.astronaut])
def test_copy_move_localizer_preserves_map_of_authentic_image(load_image):
    assert np.allclose(localize_copies(load_image()), BACKGROUND_PROBABILITY)


def test_copy_move_localizer_accepts_single_pixel():
    assert np.allclose(localize_copies(np.full((1, 1, 3), 245, np.uint8)), BACKGROUND_PROBABILITY)


def test_copy_move_localizer_ignores_repeated_text():
    image = np.full((300, 450, 3), 245, np.uint8)
    for baseline_y in (60, 220):
        origin = (20, baseline_y)
        cv2.putText(image, "the same words again", origin, 0, 1, (20, 20, 20), 2, cv2.LINE_AA)
    assert np.allclose(localize_copies(image), BACKGROUND_PROBABILITY)


@pytest.mark.parametrize("seed", range(12))
def test_copy_move_localizer_ignores_synthetic_document(seed):
    image = render_document(np.random.default_rng(seed), (300, 400), None)
    assert np.allclose(localize_copies(image), BACKGROUND_PROBABILITY)


def test_copy_move_localizer_ignores_translation_invariant_pattern():
    image = data.chelsea().copy()
    image[100:170, 20:430] = image[100:170, 150:151]
    # Two equal patches on the stripes imply a translation under which the stripes match themselves.
    image[115:155, 200:230] = image[115:155, 240:270] = data.astronaut()[80:120, 190:220]
    assert np.allclose(localize_copies(image), BACKGROUND_PROBABILITY)
