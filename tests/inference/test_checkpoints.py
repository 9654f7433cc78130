"""Loading checkpoints, including untrusted and damaged ones, and their stored metadata."""

import os
from pathlib import Path

import pytest
import torch

from forgeloc import Detector
from forgeloc.data.fingerprints import SourceSignature
from forgeloc.errors import FileError
from forgeloc.inference.metadata import ModelMetadata

METADATA = ModelMetadata(
    model="aismsnet",
    budget="cpu",
    network={"block": 32},
    input={"block_threshold": 1},
    localizer="blocks",
    reference="register",
    threshold=0.5,
    seen_signatures=[SourceSignature("casia:1", None, "digest", b"abc")],
    split={"val": [["image/mask", "a.png"]]},
)
STORED_METADATA = {
    "format_version": 1,
    "model": "aismsnet",
    "budget": "cpu",
    "network": {"block": 32},
    "input": {"block_threshold": 1},
    "localizer": "blocks",
    "reference": "register",
    "threshold": 0.5,
    "seen": [["casia:1", None, "digest", "YWJj"]],
    "split": {"val": [["image/mask", "a.png"]]},
}


def write_checkpoint(path, **metadata_overrides):
    torch.save({"forgeloc": STORED_METADATA | metadata_overrides, "state_dict": {}}, path)
    return path


def write_truncated_checkpoint(path):
    path.write_bytes(write_checkpoint(path).read_bytes()[:300])


def test_metadata_serializes_to_stored_keys():
    assert METADATA.to_dict() == STORED_METADATA | {
        "format_version": 3,
        "region_statistic": "mean",
        "calibration": None,
        "terms": None,
    }


def test_metadata_deserializes_from_stored_keys():
    assert ModelMetadata.from_dict(STORED_METADATA, Path("a.ckpt")) == METADATA


def test_metadata_uses_defaults_for_absent_keys():
    values = {"format_version": 1, "model": "scout", "seen": []}
    assert ModelMetadata.from_dict(values, Path("a.ckpt")) == ModelMetadata("scout")


@pytest.mark.parametrize(
    "target",
    [
        "os.mkdir",
        "forgeloc.models.network.importlib",
        "forgeloc.models.layers.build_conv",
        "forgeloc.models.os.mkdir",
    ],
)
def test_load_rejects_target_that_is_not_a_network(tmp_path, target):
    network_config = {"_target_": target, "path": str(tmp_path / "created")}
    path = write_checkpoint(tmp_path / "a.ckpt", network=network_config)
    with pytest.raises(FileError, match=r"a\.ckpt.*cannot be rebuilt"):
        Detector.load(path)
    assert not (tmp_path / "created").exists()


def test_load_does_not_execute_pickled_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(FileError, match="plain values"):
        Detector.load(write_checkpoint(tmp_path / "a.ckpt", model=Payload()))
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("write_file", "expected_cause"),
    [
        pytest.param(lambda path: write_checkpoint(path, format_version=4), "upgrade", id="newer"),
        pytest.param(lambda path: write_checkpoint(path, gamma=2), "gamma", id="unknown_key"),
        pytest.param(
            lambda path: torch.save({"state_dict": {}}, path), "not a forgeloc", id="no_metadata"
        ),
        pytest.param(write_truncated_checkpoint, "not a readable", id="truncated"),
        pytest.param(lambda path: None, "no such", id="missing"),
    ],
)
def test_load_error_names_file_and_cause(tmp_path, write_file, expected_cause):
    write_file(tmp_path / "a.ckpt")
    with pytest.raises(FileError, match=rf"a\.ckpt.*{expected_cause}"):
        Detector.load(tmp_path / "a.ckpt")


def test_load_rejects_unreadable_onnx_file(tmp_path):
    (tmp_path / "a.onnx").write_text("text")
    with pytest.raises(FileError, match=r"a\.onnx: not a readable"):
        Detector.load(tmp_path / "a.onnx")
