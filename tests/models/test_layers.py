"""Layers that compute in fp32 under autocast."""

import copy
from functools import partial

import pytest
import torch

from forgeloc.models.layers import DilatedConv, apply_merged_conv, build_depthwise_conv


@pytest.mark.parametrize(
    "build_layer",
    [partial(DilatedConv, dilation=6), partial(build_depthwise_conv, kernel_size=5)],
    ids=["dilated", "depthwise"],
)
def test_float32_conv_gradient_matches_fp32_under_autocast(build_layer):
    reference_layer = build_layer(24).to(memory_format=torch.channels_last)
    autocast_layer = copy.deepcopy(reference_layer)
    x = torch.rand(2, 88, 88, 24).permute(0, 3, 1, 2)
    reference_layer(x).sum().backward()
    with torch.autocast("cpu"):
        autocast_layer(x.bfloat16()).sum().backward()
    assert torch.allclose(autocast_layer.weight.grad, reference_layer.weight.grad, rtol=0.01)


def test_apply_merged_conv_keeps_float32_conv_in_fp32_under_autocast():
    torch.manual_seed(0)
    layer = DilatedConv(4, dilation=2)
    x = torch.rand(1, 4, 16, 16)
    with torch.no_grad():
        # Autocast rounds the merged weights to bf16; these ones lose nothing.
        for parameter in layer.parameters():
            parameter.copy_(parameter.bfloat16())
    with torch.autocast("cpu"):
        actual = apply_merged_conv(x, layer, torch.eye(4)[..., None, None])
    assert torch.equal(actual, layer(x).bfloat16())
