import cv2
import numpy as np
import pytest

from forgeloc import Detector
from forgeloc.localizers.baselines import estimate_noise_levels
from localizers.localizer_helpers import HOST, MASK, compute_f1


@pytest.fixture
def noisy_image():
    noise = np.random.default_rng(0).normal(size=MASK.shape) * np.where(MASK, 8, 2)
    return np.dstack([np.rint(128 + noise).astype(np.uint8)] * 3)


def test_estimate_noise_levels_returns_local_std(noisy_image):
    levels = estimate_noise_levels(noisy_image)
    assert (levels[2:8, 3:9].mean(), levels[9:].mean()) == pytest.approx((8, 2), rel=0.06)


def test_noi_localizes_inconsistent_noise(noisy_image):
    assert compute_f1(Detector.load("noi").predict(noisy_image).mask) > 0.9


@pytest.mark.parametrize("bayer_pattern", [cv2.COLOR_BayerBG2RGB, cv2.COLOR_BayerGB2RGB])
def test_cfa_localizes_region_without_demosaicing(bayer_pattern):
    noise = np.random.default_rng(0).normal(0, 6, MASK.shape)
    mosaic = np.clip(HOST[..., 1] + noise, 0, 255).astype(np.uint8)
    image = np.where(MASK[..., None], mosaic[..., None], cv2.cvtColor(mosaic, bayer_pattern))
    assert compute_f1(Detector.load("cfa").predict(image).mask) > 0.9


@pytest.mark.parametrize("name", ["noi", "cfa", "pixel_diff"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 90), (100, 101)])
def test_baseline_finds_no_region_in_uniform_image(name, shape):
    image = np.full((*shape, 3), 200, np.uint8)
    detector = Detector.load(name)
    prediction = detector.predict(image, image + 1 if detector.needs_reference else None)
    assert (prediction.map.shape, prediction.regions) == (shape, [])
