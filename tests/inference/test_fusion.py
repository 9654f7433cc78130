"""Fusion models: two networks and the copy-move search, combined by stored weights."""

import os
import pickle

import numpy as np
import pytest
from scipy.special import expit
from skimage import data

from forgeloc import Detector
from forgeloc.errors import FileError
from forgeloc.files import read_json, write_json
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.registry import get_shipped_path, load_stream
from forgeloc.localizers.fusion import Combiner, StreamOutputs
from forgeloc.localizers.region_matching import RegionMatch

MEAN_COMBINER = Combiner([0] * 6, [0] * 4, [0.5, 0.5, 0, 0, 0, 0])


def write_fusion(directory, semantic_name):
    settings = {
        "artifact": os.path.relpath(get_shipped_path("scout"), directory),
        "semantic": os.path.relpath(get_shipped_path(semantic_name), directory),
        "combiner": MEAN_COMBINER.to_dict(),
    }
    path = directory / "fused.json"
    write_json(path, ModelMetadata("fused", localizer="fusion", input=settings).to_dict())
    return path


def test_combiner_raises_pasted_region_and_lowers_source():
    first_region, second_region = np.zeros((2, 40, 40), bool)
    first_region[:15], second_region[25:] = True, True
    artifact = np.where(first_region, 0.5, 0.1).astype(np.float32)
    match = RegionMatch(first_region, second_region, 0.1, 0.5, 0.0)
    outputs = StreamOutputs(artifact, artifact, np.zeros((40, 40), np.uint8), [match])
    combiner = Combiner([0, 0, 0, 50, 0, 0], [0, 0, 100, 0], [0, 0, 6, -2, -3, 0])
    probabilities = combiner.compute_probabilities(outputs)
    assert probabilities[[0, 20, 39], 0] == pytest.approx(expit([3, -3, -5]), abs=1e-4)


def test_shipped_combiner_keeps_certain_edit_beside_copy():
    pasted, source, splice, weak_response = np.zeros((4, 40, 40), bool)
    pasted[:8], source[10:18], splice[20:28], weak_response[30:] = True, True, True, True
    probabilities = np.select([pasted | splice, weak_response], [0.97, 0.4], 0.01)
    match = RegionMatch(pasted, source, 0.1, 0.5, 0.0)
    outputs = StreamOutputs(probabilities, probabilities, np.zeros((40, 40), np.uint8), [match])
    pixel_weights = Detector.load().localizer.combiner.pixel_weights
    combiner = Combiner([0, 0, 0, 50, 0, 0], [0, 0, 100, 0], pixel_weights)
    assert np.array_equal(combiner.compute_probabilities(outputs) > 0.5, pasted | splice)


def test_combiner_of_release_0_6_gives_added_feature_no_weight():
    stored = MEAN_COMBINER.to_dict() | {"pixel": [0.5, 0.5, 0, 0, 0]}
    assert Combiner.from_dict(stored) == MEAN_COMBINER


def test_stored_region_statistic_selects_evidence_and_defaults_to_mean(tmp_path):
    image = data.coffee()
    image[100:200, 300:400] = data.astronaut()[100:200, 180:280]
    path = write_fusion(tmp_path, "scout")
    version_2_values = read_json(path) | {"format_version": 2}
    del version_2_values["region_statistic"]

    def compute_evidence(**overrides):
        write_json(path, version_2_values | overrides)
        return Detector.load(path).predict(image).evidence

    mean_evidence = compute_evidence(region_statistic="mean")
    assert compute_evidence() == mean_evidence
    assert compute_evidence(region_statistic="peak") > mean_evidence + 1


def test_load_rejects_unknown_region_statistic(tmp_path):
    path = write_fusion(tmp_path, "scout")
    write_json(path, read_json(path) | {"region_statistic": "median"})
    with pytest.raises(FileError, match=r"fused\.json: region_statistic must be .*'median'"):
        Detector.load(path)


def test_load_rejects_combiner_with_wrong_weight_count(tmp_path):
    path = write_fusion(tmp_path, "scout")
    values = read_json(path)
    values["input"]["combiner"]["direction"].pop()
    write_json(path, values)
    with pytest.raises(FileError, match=r"fused\.json: .*expected 4 direction weights, got 3"):
        Detector.load(path)


def test_fusion_of_network_with_itself_gives_its_map_and_full_confidence(tmp_path):
    image = data.chelsea()
    prediction = Detector.load(write_fusion(tmp_path, "scout")).predict(image)
    _, localizer = load_stream(get_shipped_path("scout"), None)
    assert np.abs(prediction.map - 255 * localizer(image)).max() < 0.51
    assert (prediction.confidence == 255).all()


def test_prediction_survives_pickling():
    image = data.coffee()
    image[250:350, 50:150] = image[220:320, 320:420]
    prediction = Detector.load().predict(image)
    restored = pickle.loads(pickle.dumps(prediction))
    assert restored.regions == prediction.regions
    assert restored.regions[0].source


def test_fusion_lists_training_images_of_its_networks(tmp_path):
    fusion_signatures = Detector.load(write_fusion(tmp_path, "scout")).metadata.seen_signatures
    assert set(fusion_signatures) == set(Detector.load("scout").metadata.seen_signatures)


def test_load_rejects_fusion_with_reference_network(tmp_path):
    with pytest.raises(FileError, match=r"aismsnet\.onnx: expected a network that takes no"):
        Detector.load(write_fusion(tmp_path, "aismsnet"))


def test_load_rejects_json_without_combiner(tmp_path):
    write_json(tmp_path / "model.json", ModelMetadata("model").to_dict())
    with pytest.raises(FileError, match=r"model\.json: not a fusion model"):
        Detector.load(tmp_path / "model.json")
