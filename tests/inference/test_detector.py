"""`Detector`, `Prediction` and the tasks."""

import itertools
import json

import numpy as np
import pytest
from PIL import Image
from skimage import data

from forgeloc import Detector
from forgeloc.errors import ForgelocError
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.tasks import BLOCK_PAIR, IMAGE_PAIR, SINGLE_IMAGE, get_task
from forgeloc.metrics.classification import Calibration
from helpers import make_forgery, make_image, make_mask, save_image

CALIBRATION = Calibration(slope=1, intercept=-3, authentic_threshold=0.2, forged_threshold=0.8)
SECOND_FRAME_OPTIONS = {"save_all": True, "append_images": [Image.new("RGB", (451, 300))]}


@pytest.fixture(scope="module")
def reference_detector():
    return Detector.load("aismsnet")


def predict_probabilities(probabilities, image=None, **metadata_values):
    """Return the prediction of a detector whose localizer returns `probabilities`."""
    metadata = ModelMetadata("fixed", **{"calibration": CALIBRATION, **metadata_values})
    detector = Detector(metadata, localizer=lambda _: probabilities.astype(np.float32))
    return detector.predict(data.chelsea() if image is None else image)


def make_probabilities(*peak_values):
    """Return a map of `data.chelsea` with a 20×20 region of each value, from left to right."""
    probabilities = np.full((300, 451), 0.01)
    for index, value in enumerate(peak_values):
        probabilities[30:50, 100 * index + 10 : 100 * index + 30] = value
    return probabilities


@pytest.mark.parametrize(
    ("peak_value", "expected_verdict"),
    [(0.6, "authentic"), (0.9, "inconclusive"), (0.999, "forged")],
)
def test_prediction_mask_and_regions_agree_with_verdict(peak_value, expected_verdict):
    prediction = predict_probabilities(make_probabilities(peak_value))
    expected_area = 0 if expected_verdict == "authentic" else 400
    assert prediction.verdict == expected_verdict
    assert sum(region.area for region in prediction.regions) == expected_area
    assert prediction.mask.sum() == expected_area
    assert prediction.forged_fraction == prediction.mask.mean()
    assert (prediction.map > 127).sum() == 400
    assert prediction.confidence is None


def test_prediction_is_inconclusive_without_calibration():
    prediction = predict_probabilities(make_probabilities(0.999), calibration=None)
    assert prediction.verdict == "inconclusive"


def test_to_dict_lists_most_confident_region_first():
    prediction = predict_probabilities(make_probabilities(0.9, 0.999))
    row = json.loads(json.dumps(prediction.to_dict()))
    assert [region["box"] for region in row["regions"]] == [[110, 30, 20, 20], [10, 30, 20, 20]]
    assert row["regions"][0]["confidence"] == row["score"] == prediction.score
    assert (row["path"], row["sha256"], row["width"]) == (None, None, 451)


def test_predict_returns_same_map_for_every_input_type(tmp_path):
    detector = Detector.load("noi")
    image = make_forgery(make_image(0), make_mask())
    path = save_image(tmp_path / "a.png", image)
    expected_map = detector.predict(image).map
    with path.open("rb") as file:
        for source in (path, str(path), path.read_bytes(), file, Image.fromarray(image)):
            assert np.array_equal(detector.predict(source).map, expected_map)


def test_predict_warns_of_ignored_reference():
    with pytest.warns(UserWarning, match="reference is ignored: cfa"):
        Detector.load("cfa").predict(make_image(0), reference="nonexistent.png")


def test_predict_batch_reads_images_on_demand():
    images = (make_image(0, height) for height in itertools.count(40))
    predictions = Detector.load("cfa").predict_batch(images)
    assert [len(next(predictions).map) for _ in range(2)] == [40, 41]
    assert len(next(images)) == 42


def test_predict_batch_raises_or_reports_error(tmp_path):
    detector = Detector.load("cfa")
    paths = [tmp_path / "missing.png", save_image(tmp_path / "a.png", make_image(0))]
    with pytest.raises(ForgelocError, match="missing"):
        list(detector.predict_batch(paths))
    errors = {}
    (prediction,) = detector.predict_batch(paths, on_error=errors.__setitem__)
    assert (list(errors), prediction.path) == ([0], str(paths[1]))


def test_predict_batch_pairs_references_in_order():
    originals = [make_image(seed, 160, 200) for seed in range(2)]
    images = [originals[0], make_forgery(originals[1], make_mask(160, 200))]
    predictions = Detector.load("pixel_diff").predict_batch(images, originals)
    assert [(prediction.map > 127).any() for prediction in predictions] == [False, True]


@pytest.mark.parametrize(
    ("images", "references", "expected_message"),
    [
        ("a.png", None, "images: expected an iterable"),
        (make_image(0), None, "images: expected an iterable"),
        (["a.png"], "b.png", "references: expected an iterable"),
        (["a.png"], [], "same length"),
    ],
)
def test_predict_batch_rejects_invalid_arguments(images, references, expected_message):
    with pytest.raises(ForgelocError, match=expected_message):
        list(Detector.load("cfa").predict_batch(images, references))


def test_predict_rejects_float_array():
    with pytest.raises(ForgelocError, match="uint8"):
        Detector.load("noi").predict(make_image(0) / 255)


@pytest.mark.parametrize(
    ("name", "save_options", "expected_warning"),
    [
        ("a.jpg", {"quality": 20}, "compressed"),
        ("a.webp", {"quality": 3}, "compressed"),
        ("a.tif", SECOND_FRAME_OPTIONS, "first of its pages"),
        ("a.png", SECOND_FRAME_OPTIONS, "first of its pages"),
    ],
)
def test_predict_warns_of_unreliable_image_or_reference(
    reference_detector, tmp_path, name, save_options, expected_warning
):
    image = data.chelsea()
    path = save_image(tmp_path / name, image, **save_options)
    assert expected_warning in reference_detector.predict(path, image).unreliable
    assert reference_detector.predict(image, path).unreliable.startswith("the reference: ")


def test_predict_does_not_warn_of_auxiliary_mpo_frames(reference_detector, tmp_path):
    image = data.chelsea()
    path = save_image(tmp_path / "phone.mpo", image, **SECOND_FRAME_OPTIONS)
    assert reference_detector.predict(path, image).unreliable is None


@pytest.mark.parametrize(
    ("localizer", "reference", "expected_task", "expected_shape"),
    [
        ("network", None, SINGLE_IMAGE, (75, 101, 3)),
        ("network", "register", IMAGE_PAIR, (75, 101, 6)),
        ("network", "stretch", IMAGE_PAIR, (75, 101, 6)),
        ("blocks", "register", BLOCK_PAIR, (32, 32, 3)),
    ],
)
def test_get_task_selects_input_format(localizer, reference, expected_task, expected_shape):
    task = get_task(localizer, reference)
    assert task is expected_task
    assert task.get_input_shape({"block": 32}, 75, 101) == expected_shape


def test_get_task_rejects_unknown_localizer():
    with pytest.raises(ForgelocError, match="unknown localizer 'patches'"):
        get_task("patches", None)
