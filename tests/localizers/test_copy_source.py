import numpy as np
import pytest
from skimage import data

from forgeloc import Detector
from forgeloc.localizers.copy_source import find_copy_sources
from helpers import make_image, make_mask
from localizers.localizer_helpers import compute_f1

HOST = make_image(0, 512, 512)
MASK = make_mask(512, 512)


def test_copy_source_is_reported_separately_from_mask():
    image = np.where(MASK[..., None], np.roll(HOST, (-200, -240), (0, 1)), HOST)
    prediction = Detector.load("pixel_diff").predict(image, HOST)
    assert compute_f1(prediction.source, np.roll(MASK, (200, 240), (0, 1))) > 0.9
    assert not (prediction.source & prediction.mask).any()


def test_copy_source_is_none_for_splice():
    image = np.where(MASK[..., None], make_image(1, 512, 512), HOST)
    assert Detector.load("pixel_diff").predict(image, HOST).source is None


def test_copy_source_is_localized_for_rotated_copy():
    reference = data.chelsea()
    image = reference.copy()
    image[40:140, 30:90] = np.rot90(reference[170:230, 190:290])
    expected = np.zeros(image.shape[:2], bool)
    expected[170:230, 190:290] = True
    assert compute_f1(Detector.load("aismsnet").predict(image, reference).source, expected) > 0.9


def make_two_copies():
    """Return an image with a plain and a mirrored copy, its labels and the expected sources."""
    image, labels = HOST.copy(), np.zeros(HOST.shape[:2], np.int32)
    image[20:80, 30:90], labels[20:80, 30:90] = HOST[300:360, 100:160], 1
    image[150:190, 400:450], labels[150:190, 400:450] = HOST[420:460, 300:350][:, ::-1], 2
    expected = np.zeros_like(labels)
    expected[300:360, 100:160], expected[420:460, 300:350] = 1, 2
    return image, labels, expected


@pytest.mark.parametrize("reference", [HOST, None], ids=["reference", "blind"])
def test_find_copy_sources_returns_source_of_each_region(reference):
    image, labels, expected = make_two_copies()
    sources = find_copy_sources(labels, image, reference, None)
    assert sources.keys() == {1, 2}
    assert all(compute_f1(source, expected == label) > 0.8 for label, source in sources.items())


def test_find_copy_sources_ignores_hundreds_of_small_regions():
    image, labels, _ = make_two_copies()
    labels[220:280:4, 10:410:10] = 3 + np.arange(600).reshape(15, 40)
    assert find_copy_sources(labels, image, HOST, None).keys() == {1, 2}
