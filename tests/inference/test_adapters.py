"""Checkpoints that hold only adapters, and the packaging script that writes them."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from skimage import data

from forgeloc import Detector
from forgeloc.errors import FileError
from forgeloc.inference.metadata import METADATA_KEY, ModelMetadata
from forgeloc.inference.torch_backend import ADAPTERS_KEY, get_adapter_weights, load_checkpoint
from forgeloc.models.network import build_network
from helpers import save_image

NETWORK = {
    "_target_": "forgeloc.models.vit_lora.ViTLoRA",
    "backbone": "test_vit",
    "pretrained": True,
    "rank": 2,
    "width": 16,
}
METADATA = ModelMetadata("vit_lora", "cpu", NETWORK, {"size": 64}).to_dict()
PACKAGE_SCRIPT = Path(__file__).parents[2] / "experiments/detector/package_semantic.py"


@pytest.fixture
def trained_network(monkeypatch):
    """A network with non-zero adapters. Its "pretrained" backbone is seeded, not downloaded."""
    create_model = timm.create_model

    def create_seeded_model(name, pretrained, **options):
        with torch.random.fork_rng():
            torch.manual_seed(pretrained)
            return create_model(name, **options)

    monkeypatch.setattr(timm, "create_model", create_seeded_model)
    torch.manual_seed(2)
    network = build_network(NETWORK).eval()
    for weight in network.parameters():
        if weight.requires_grad:
            weight.data += 0.15 * torch.randn_like(weight)
    return network


def test_adapter_checkpoint_restores_whole_network(trained_network, tmp_path):
    adapters = get_adapter_weights(trained_network)
    assert not any("frozen" in name for name in adapters)
    torch.save({ADAPTERS_KEY: adapters, METADATA_KEY: METADATA}, tmp_path / "a.ckpt")
    _, network = load_checkpoint(tmp_path / "a.ckpt")
    torch.testing.assert_close(network.state_dict(), trained_network.state_dict(), rtol=0, atol=0)


def test_adapter_checkpoint_rejects_missing_weight(trained_network, tmp_path):
    adapters = get_adapter_weights(trained_network)
    del adapters["detail.0.weight"]
    torch.save({ADAPTERS_KEY: adapters, METADATA_KEY: METADATA}, tmp_path / "a.ckpt")
    with pytest.raises(FileError, match=r"a\.ckpt: .*detail\.0\.weight is missing"):
        load_checkpoint(tmp_path / "a.ckpt")


def test_adapter_checkpoint_rejects_backbone_without_pretraining(trained_network, tmp_path):
    metadata = METADATA | {"network": NETWORK | {"pretrained": False}}
    checkpoint = {ADAPTERS_KEY: get_adapter_weights(trained_network), METADATA_KEY: metadata}
    torch.save(checkpoint, tmp_path / "a.ckpt")
    with pytest.raises(FileError, match="backbone is not pretrained"):
        load_checkpoint(tmp_path / "a.ckpt")


@pytest.mark.slow
def test_packaged_semantic_stream_gives_map_of_its_run(trained_network, tmp_path):
    run_path = tmp_path / "run.ckpt"
    torch.save({"state_dict": trained_network.state_dict(), METADATA_KEY: METADATA}, run_path)
    photo_directory = save_image(tmp_path / "photos/cat.png", data.chelsea()).parent
    runpy.run_path(PACKAGE_SCRIPT)["package_semantic"](
        run_path, tmp_path / "a.onnx", photo_directory
    )
    expected_map = Detector.load(run_path, "cpu").predict(data.chelsea()).map
    assert np.ptp(expected_map) > 20
    for name in ("a.onnx", "a.ckpt"):
        actual_map = Detector.load(tmp_path / name, "cpu").predict(data.chelsea()).map
        np.testing.assert_allclose(actual_map.astype(int), expected_map, rtol=0, atol=3)
