import cv2
import numpy as np
import pytest
from skimage import data

from forgeloc import Detector
from forgeloc.errors import ForgelocError
from forgeloc.imaging.io import decode_image, encode_image
from forgeloc.inference.tasks import IMAGE_PAIR, SINGLE_IMAGE
from helpers import make_image
from localizers.localizer_helpers import make_invoice

SETTINGS = {"max_side": 128, "tile": 128, "detail": 1024}
REFERENCE = make_image(0, 600, 900) // 2


def compare_pixels(batch):
    return (np.abs(batch[..., :3].astype(int) - batch[..., 3:]).max(-1) > 60).astype(np.float32)


def compress_image(pixels, quality):
    return decode_image(encode_image(pixels, ".jpg", quality))


@pytest.mark.parametrize(("top", "left"), [(0, 0), (126, 254), (597, 897)])
def test_detail_localizer_finds_edit_that_downscaling_removes(top, left):
    image = REFERENCE.copy()
    image[top : top + 3, left : left + 3] += 127
    mask = IMAGE_PAIR.build_localizer(compare_pixels, {}, SETTINGS)(image, REFERENCE) > 0.5
    assert np.array_equal(mask, (image != REFERENCE).any(2))
    without_detail = IMAGE_PAIR.build_localizer(compare_pixels, {}, {"max_side": 128})
    assert not without_detail(image, REFERENCE).probabilities.any()


def test_detail_localizer_skips_tiles_without_difference():
    batches = []

    def record_batch(batch):
        batches.append(batch)
        return compare_pixels(batch)

    IMAGE_PAIR.build_localizer(record_batch, {}, SETTINGS)(REFERENCE + 3, REFERENCE)
    assert len(batches) == 1


@pytest.mark.parametrize(("top", "left"), [(0, 0), (300, 413), (580, 880)])
def test_detail_localizer_crops_first_pass_to_changed_box(top, left):
    shapes = []

    def record_shape(batch):
        shapes.append(batch.shape[1:3])
        return compare_pixels(batch)

    image = REFERENCE.copy()
    image[top : top + 20, left : left + 20] += 127
    localizer = IMAGE_PAIR.build_localizer(record_shape, {}, {"tile": 1024, "detail": 2048})
    assert np.array_equal(localizer(image, REFERENCE) > 0.5, (image != REFERENCE).any(2))
    localizer(REFERENCE + 1, REFERENCE)
    changed_shape, faint_shape = shapes
    assert max(changed_shape) <= 112
    assert faint_shape == REFERENCE.shape[:2]


def test_detail_localizer_finds_faint_edit_beside_strong_one():
    def flag_any_difference(batch):
        return (batch[..., :3] != batch[..., 3:]).any(-1).astype(np.float32)

    image = REFERENCE.copy()
    image[20:60, 20:60] += 127
    image[500:540, 800:840] += 5
    localizer = IMAGE_PAIR.build_localizer(flag_any_difference, {}, {"tile": 1024, "detail": 2048})
    assert np.array_equal(localizer(image, REFERENCE) > 0.5, (image != REFERENCE).any(2))


def test_build_localizer_rejects_detail_without_reference():
    with pytest.raises(ForgelocError, match=r"input\.detail"):
        SINGLE_IMAGE.build_localizer(compare_pixels, {}, SETTINGS)


@pytest.mark.parametrize(("total", "expected_verdict"), [(930, "forged"), (730, "authentic")])
def test_aismsnet_classifies_resaved_invoice(total, expected_verdict):
    image = compress_image(make_invoice(total), 85)
    assert Detector.load("aismsnet").predict(image, make_invoice(730)).verdict == expected_verdict


@pytest.mark.slow
def test_aismsnet_finds_small_edits_in_12_megapixels():
    reference = cv2.resize(data.chelsea(), (4000, 3000))
    image = reference.copy()
    image[500:630, 700:830] = (255, 0, 0)
    image[2000:2040, 3000:3040] = reference[1150:1190, 1500:1540]
    prediction = Detector.load("aismsnet").predict(compress_image(image, 85), reference)
    assert prediction.verdict == "forged"
    assert prediction.mask[565, 765]
    assert prediction.mask[2020, 3020]
    assert len(prediction.regions) == 2
