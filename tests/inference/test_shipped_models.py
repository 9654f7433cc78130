"""The weights that the package ships."""

import numpy as np
import pytest

from forgeloc import Detector
from forgeloc.data.synthesis.documents import render_document
from forgeloc.inference.registry import SHIPPED_MODELS, SHIPPED_NETWORKS, get_shipped_path
from helpers import compose_config, make_forgery, make_image, make_mask

MAX_SHIPPED_BYTES = 70e6


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED_NETWORKS)
def test_shipped_export_matches_shipped_checkpoint(name):
    onnx_detector = Detector.load(name)
    torch_detector = Detector.load(get_shipped_path(name, ".ckpt"), "cpu")
    reference = make_image(0, 200, 300)
    image = make_forgery(reference, make_mask(200, 300))
    np.testing.assert_allclose(
        onnx_detector.predict(image, reference).map.astype(int),
        torch_detector.predict(image, reference).map,
        rtol=0,
        atol=3,
    )
    assert onnx_detector.metadata == torch_detector.metadata


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_model_is_calibrated(name):
    rates = Detector.load(name).metadata.calibration.rates
    assert rates["authentic"]["forged"] <= 0.03
    assert rates["forged"]["authentic"] <= 0.2


def test_shipped_files_fit_size_limit():
    paths = get_shipped_path("scout").parent.iterdir()
    assert sum(path.stat().st_size for path in paths) < MAX_SHIPPED_BYTES


@pytest.mark.parametrize("name", ["fusion", "scout"])
def test_shipped_model_does_not_classify_blank_images_and_documents_as_forged(name):
    images = [np.full((300, 200, 3), level, np.uint8) for level in (0, 128, 255)]
    images += [render_document(np.random.default_rng(seed), (300, 400), None) for seed in range(3)]
    detector = Detector.load(name)
    assert "forged" not in {detector.predict(image).verdict for image in images}


@pytest.mark.slow
def test_fine_tuned_scout_inherits_seen_signatures(small_data_overrides, tmp_path):
    from forgeloc.training.job import train

    config = compose_config(
        "train",
        *small_data_overrides[:2],
        "model=scout",
        "init=scout",
        "budget=cpu",
        "fit.epochs=1",
        "fit.steps_per_epoch=2",
        "fit.crop=64",
        "test=false",
    )
    train(config, tmp_path)
    shipped_signatures = set(Detector.load("scout").metadata.seen_signatures)
    assert set(Detector.load(tmp_path).metadata.seen_signatures) > shipped_signatures
