"""The accelerator's code path, batches and bf16, run on a CPU."""

import numpy as np
import pytest
import torch
from torch import nn

from forgeloc.errors import ForgelocError, Refused
from forgeloc.inference.tasks import IMAGE_PAIR, SINGLE_IMAGE
from forgeloc.inference.torch_backend import make_forward_function
from forgeloc.localizers.tiled import NetworkLocalizer, Scaling
from forgeloc.models.network import Network
from forgeloc.models.scout import BlockSpectrum, NoiseResidual
from helpers import build_randomized_module, make_image


class RecordingNetwork(Network):
    """Its label is the largest input value, and it records each batch size."""

    def __init__(self, normalization=None):
        super().__init__()
        self.conv = nn.Conv2d(3, 1, 3, padding=1)
        self.normalization = normalization or nn.Identity()
        self.batch_sizes = []

    def forward(self, images):
        self.batch_sizes.append(len(images))
        mask = self.normalization(self.conv(images))
        return {"mask": mask, "confidence": -mask, "label": images.amax((1, 2, 3))}


def localize_tiles(network, image, *, use_batching):
    forward = make_forward_function(network.eval(), use_batching=use_batching)
    return NetworkLocalizer(forward, Scaling(tile_size=64)).localize_image(image)


def test_batched_tiles_equal_single_tiles():
    network, image = RecordingNetwork(), make_image(0, 160, 165) // 2
    image[-1, -1] = 255
    expected = localize_tiles(network, image, use_batching=False)
    assert network.batch_sizes == [1] * 12
    actual = localize_tiles(network, image, use_batching=True)
    assert network.batch_sizes[12:] == [9, 3]
    np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-6)
    np.testing.assert_allclose(actual.confidence, 1 - expected.probabilities, atol=1e-6)
    assert actual.image_logit == expected.image_logit == 1


def test_tiles_are_not_batched_with_batch_statistics():
    network = RecordingNetwork(nn.BatchNorm2d(1, track_running_stats=False))
    localize_tiles(network, make_image(0, 160, 160), use_batching=True)
    assert set(network.batch_sizes) == {1}


def test_bf16_is_not_used_unless_network_allows_it():
    network, images = RecordingNetwork(), make_image(0)[None]
    expected, actual = (
        make_forward_function(network, use_bf16=use_bf16)(images) for use_bf16 in (False, True)
    )
    np.testing.assert_array_equal(actual["output"], expected["output"])


def test_bf16_inference_computes_dct_and_residual_in_fp32():
    network = build_randomized_module("scout").network
    features = []
    for module in network.modules():
        if isinstance(module, BlockSpectrum | NoiseResidual):
            module.register_forward_hook(lambda _module, _inputs, output: features.append(output))
    expected, actual = (
        make_forward_function(network, use_bf16=use_bf16)(make_image(0)[None])
        for use_bf16 in (False, True)
    )
    assert len(features) == 4
    torch.testing.assert_close(features[2:], features[:2], rtol=0, atol=0)
    assert actual.dtype == np.float32
    assert 0 < np.abs(actual - expected).mean() < 0.02


def make_named_forward(image_logit):
    return lambda images: {
        "output": np.zeros(images.shape[:3], np.float32),
        "image_logit": np.full(len(images), image_logit),
    }


def test_copy_move_localizer_retains_image_logit():
    localizer = SINGLE_IMAGE.build_localizer(make_named_forward(2), {}, {"copies": True})
    assert localizer(make_image(0)).image_logit == 2


def test_localizer_refuses_non_finite_image_logit():
    with pytest.raises(Refused, match="label output must be finite"):
        SINGLE_IMAGE.build_localizer(make_named_forward(np.nan), {}, {})(make_image(0))


def test_detail_localizer_rejects_named_outputs():
    localizer = IMAGE_PAIR.build_localizer(make_named_forward(2), {}, {"detail": 512})
    with pytest.raises(ForgelocError, match=r"input\.detail does not support"):
        localizer(make_image(0), make_image(1))
