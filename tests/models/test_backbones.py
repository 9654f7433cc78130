"""Backbone construction, static padding and LoRA adapters."""

from unittest.mock import Mock

import pytest
import torch

from forgeloc.errors import ForgelocError
from forgeloc.models.backbones import create_backbone, replace_dynamic_padding
from forgeloc.models.guided_noise import GuidedNoiseNet
from forgeloc.models.vit_lora import ViTLoRA


def test_backbone_name_rejects_hub_prefix():
    with pytest.raises(ForgelocError, match="must be the name of a timm model, got 'hf-hub:"):
        GuidedNoiseNet("hf-hub:someone/resnet18")


def test_replace_dynamic_padding_preserves_features():
    backbone = create_backbone("tf_efficientnetv2_b0", pretrained=False, features_only=True).eval()
    images = torch.rand(1, 3, 64, 96)
    expected = backbone(images)
    replace_dynamic_padding(backbone)
    assert all(map(torch.equal, expected, backbone(images)))


@pytest.mark.parametrize(
    "backbone",
    [
        "vit_small_patch14_dinov2",
        "vit_small_patch16_dinov3",
        "eva02_tiny_patch14_224",
        "deit3_small_patch16_224",
    ],
)
def test_vit_lora_trains_only_adapters_of_backbone(backbone):
    network = ViTLoRA(backbone)
    network(torch.rand(2, 3, 40, 50)).sum().backward()
    parameters = dict(network.vit.named_parameters())
    trained_names = {name for name, parameter in parameters.items() if parameter.grad is not None}
    adapter_names = {name for name in parameters if name.endswith(("up.weight", "down.weight"))}
    assert adapter_names
    assert trained_names == adapter_names


def test_create_backbone_reports_truncated_weights(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(b"\x40\x00\x00\x00\x00\x00\x00\x00{")
    with pytest.raises(ForgelocError, match=r"(?s)weights of test_resnet.*If the file is corrupt"):
        create_backbone("test_resnet", pretrained=True, pretrained_cfg_overlay={"file": str(path)})


def test_create_backbone_reports_interrupted_download(monkeypatch):
    class ProtocolError(Exception):
        """Like the errors of HTTP clients, this is no OSError."""

    download = Mock(side_effect=ProtocolError("peer closed connection"))
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", download)
    with pytest.raises(ForgelocError, match=r"(?s)peer closed connection.*run the command again"):
        create_backbone("test_resnet", pretrained=True)
