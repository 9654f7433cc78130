from dataclasses import replace

import numpy as np
import pytest

from forgeloc import Detector
from forgeloc.data.dataset import open_dataset
from forgeloc.data.sample import SPLICE, Sample
from forgeloc.data.specs import DataSpec
from forgeloc.evaluation.evaluator import evaluate_test_sets
from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.evaluation.results import evaluate_sample, format_result
from forgeloc.imaging.attacks import Attack
from forgeloc.metrics.classification import Calibration
from forgeloc.runs.directory import RunDirectory
from helpers import make_image, make_mask, read_csv_rows, save_image


def make_detector(baseline):
    """Return a calibrated detector with an empty map: only a warning makes it inconclusive."""
    calibration = Calibration(authentic_threshold=0.4, forged_threshold=0.6)
    metadata = replace(Detector.load(baseline).metadata, calibration=calibration)
    return Detector(metadata, localizer=lambda image, *_: np.zeros(image.shape[:2], np.float32))


@pytest.fixture
def samples(tmp_path):
    """Two authentic images, of which the second is heavily compressed."""
    for seed, quality in enumerate([95, 20]):
        save_image(tmp_path / f"data/{seed}.jpg", make_image(seed, 384, 512), quality=quality)
    (tmp_path / "data/manifest.csv").write_text("image,kind\n0.jpg,authentic\n1.jpg,authentic\n")
    return open_dataset(DataSpec("manifest", tmp_path / "data")).samples


def test_evaluation_reports_verdict_of_each_file(samples, tmp_path):
    detector = make_detector("noi")
    (result,) = evaluate_test_sets(detector, {"set": samples}, RunDirectory(tmp_path / "output"))
    verdicts = [row["verdict"] for row in read_csv_rows(tmp_path / "output/per_image.csv")]
    assert verdicts == [detector.predict(sample.image).verdict for sample in samples]
    assert verdicts == ["authentic", "inconclusive"]
    expected_text = "authentic images: 0.0% forged, 50.0% inconclusive, 50.0% authentic"
    assert f"Verdicts on {expected_text}" in format_result(result.metrics)


@pytest.mark.parametrize(
    ("baseline", "attack", "expected"),
    [
        ("noi", Attack("jpeg", 95), "authentic"),
        ("noi", Attack("jpeg", 20), "inconclusive"),
        ("noi", Attack("social_webp", 1), "inconclusive"),
        ("pixel_diff", Attack("reference_jpeg", 95), "authentic"),
        ("pixel_diff", Attack("reference_jpeg", 20), "inconclusive"),
    ],
)
def test_evaluation_reports_verdict_of_attacked_file(baseline, attack, expected, samples, tmp_path):
    detector, directory = make_detector(baseline), tmp_path / "output"
    evaluate_test_sets(
        detector, {"set": samples[:1]}, RunDirectory(directory), [attack], save_attacked=True
    )
    (row,) = read_csv_rows(directory / "per_image.csv")
    files = [*directory.glob("attacked/images/*"), *directory.glob("attacked/originals/*")]
    assert row["verdict"] == detector.predict(*files).verdict == expected


def test_evaluate_sample_scores_refused_image_as_inconclusive(tmp_path):
    image_path = save_image(tmp_path / "image.png", make_image(0))
    sample = Sample(image_path, SPLICE, save_image(tmp_path / "mask.png", make_mask()))
    inputs = LoadedSample.load(sample, with_reference=True)
    _, evaluated = evaluate_sample(make_detector("pixel_diff"), inputs)
    result = evaluated.result
    assert evaluated.is_refused
    assert (result.verdict, result.score, result.pixel_counts.tp) == ("inconclusive", 0, 0)
