"""Construction of networks from their configs."""

import pytest

from forgeloc.errors import ForgelocError
from forgeloc.models.network import build_network


@pytest.mark.parametrize(("block_size", "expected"), [(32, 105_026), (16, 55_874)])
def test_aismsnet_has_parameter_count_of_table_1(block_size, expected):
    network = build_network({"_target_": "forgeloc.models.aismsnet.AISMSNet", "block": block_size})
    assert sum(parameter.numel() for parameter in network.parameters()) == expected


@pytest.mark.parametrize(
    ("class_path", "name", "value"),
    [
        ("amseanet.AMSEANet", "csdrf", "flase"),
        ("amseanet.AMSEANet", "width", 6),
        ("amseanet.AMSEANet", "fusion", "fam"),
        ("aismsnet.AISMSNet", "block", 24),
        ("guided_noise.GuidedNoiseNet", "fusion", "paper"),
        ("scout.Scout", "backbone", "resnet18"),
        ("vit_lora.ViTLoRA", "rank", 0),
        ("vit_lora.ViTLoRA", "width", 4),
    ],
)
def test_build_network_names_invalid_argument(class_path, name, value):
    with pytest.raises(ForgelocError, match=rf"model\.{name} must be .*, got {value!r}"):
        build_network({"_target_": f"forgeloc.models.{class_path}", name: value})


@pytest.mark.parametrize("value", [False, 0, None])
def test_build_network_accepts_stored_forms_of_false(value):
    config = {"_target_": "forgeloc.models.amseanet.AMSEANet", "width": 4, "mgfa": value}
    assert build_network(config).mgfa is None
