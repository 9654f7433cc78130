"""The guided-noise network's blocks against NumPy implementations of the paper's equations."""

import numpy as np
import pytest
import torch
from scipy.ndimage import maximum_filter, sobel, uniform_filter
from scipy.special import expit, softmax

from forgeloc.models.guided_noise import GuidedNoiseNet
from forgeloc.models.guided_noise.blocks import ARPM, FAM, SCCM, DynamicConv
from forgeloc.models.guided_noise.noise import Bayar, NoiseExtractor
from forgeloc.models.network import build_network
from helpers import compose_config
from numpy_layers import (
    apply_batch_norm,
    apply_conv,
    apply_relu,
    compute_spatial_mean,
    correlate_channels,
    randomize_weights,
    run_module,
    to_numpy,
)

RGB_FEATURES, NOISE_FEATURES = np.random.default_rng(0).random((2, 4, 20, 20))
TABLE_8_ABLATIONS = [
    "rgb_only",
    "bayar_sum",
    "srm_sum",
    "guided_filter_sum",
    "guided_noise_sum",
    "no_arpm",
    "guided_bayar",
    "guided_srm",
    "hrnet",
    "full",
]


@pytest.fixture(scope="module")
def default_network():
    return GuidedNoiseNet()


def compute_sobel_magnitude(x):
    squared_magnitudes = [
        sum((sobel(channel, axis, mode="nearest") / 8) ** 2 for axis in (0, 1)) for channel in x
    ]
    return np.sqrt(np.stack(squared_magnitudes) + 1e-6)


def apply_box_filter(x):
    return uniform_filter(x, (1, 5, 5), mode="nearest")


def apply_dynamic_conv(layer, x):
    router_logits = to_numpy(layer.router(torch.tensor(x.mean((1, 2)))))
    attention = softmax(router_logits / layer.temperature.item())
    kernels = to_numpy(layer.weights).reshape(4, len(x), len(x), 3, 3)
    return sum(
        weight * correlate_channels(x, kernel, bias)
        for weight, kernel, bias in zip(attention, kernels, to_numpy(layer.biases), strict=True)
    )


def test_guided_noise_matches_equations_2_to_4():
    image = RGB_FEATURES[:3]
    mean = apply_box_filter(image)
    variance = apply_box_filter(image**2) - mean**2
    gain = variance / (variance + 0.01)
    filtered = apply_box_filter(gain) * image + apply_box_filter((1 - gain) * mean)
    expected = np.abs(image - filtered) + compute_sobel_magnitude(image)
    actual = run_module(NoiseExtractor(["guided", "sobel"]), image)
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("has_zero_weights", [False, True])
def test_bayar_kernels_satisfy_constraint(has_zero_weights):
    bayar = Bayar()
    if has_zero_weights:
        torch.nn.init.zeros_(bayar.taps)
    kernels = to_numpy(bayar.compute_kernels())
    assert (kernels[..., 2, 2] == -1).all()
    assert kernels.sum((2, 3)) == pytest.approx(0, abs=1e-5)


def test_dynamic_conv_mixes_kernels_per_image():
    layer = randomize_weights(DynamicConv(4))
    inputs = np.stack([RGB_FEATURES, 5 * NOISE_FEATURES])
    batch = torch.tensor(inputs).contiguous(memory_format=torch.channels_last)
    expected = np.stack([apply_dynamic_conv(layer, x) for x in inputs])
    assert to_numpy(layer(batch)) == pytest.approx(expected)


def test_fam_matches_equations_5_to_7():
    block = randomize_weights(FAM(4))
    edges = apply_conv(block.edges[0], compute_sobel_magnitude(RGB_FEATURES))
    rgb = apply_conv(block.edges[2], apply_dynamic_conv(block.edges[1], edges)) + RGB_FEATURES
    peaks = maximum_filter(apply_conv(block.peaks[0], NOISE_FEATURES), (1, 3, 3), mode="nearest")
    noise = apply_conv(block.peaks[2], peaks) + NOISE_FEATURES
    merged = apply_conv(block.merge[0], np.concatenate([rgb, noise]))
    expected = apply_relu(apply_batch_norm(block.merge[1], merged))
    assert run_module(block, RGB_FEATURES, NOISE_FEATURES) == pytest.approx(expected)


def test_arpm_matches_equations_8_to_11():
    block = randomize_weights(ARPM(4))
    global_features = apply_conv(block.overall, compute_spatial_mean(RGB_FEATURES))
    branch_outputs = [
        RGB_FEATURES,
        np.broadcast_to(global_features, RGB_FEATURES.shape),
        *(apply_conv(branch, RGB_FEATURES) for branch in block.branches),
    ]
    expected = apply_conv(block.merge, np.concatenate(branch_outputs))
    assert [branch.dilation[0] for branch in block.branches] == [1, 6, 12, 18]
    assert run_module(block, RGB_FEATURES) == pytest.approx(expected)


def test_sccm_attends_over_spatial_patches():
    block = randomize_weights(SCCM(4, 2)).float()
    x = RGB_FEATURES.astype(np.float32)
    patch_slices = [
        np.s_[:, row : row + 2, column : column + 2]
        for row in range(0, 20, 2)
        for column in range(0, 20, 2)
    ]

    def fold_tokens(tokens):
        features = np.zeros_like(x)
        for patch_slice, token in zip(patch_slices, tokens, strict=True):
            features[patch_slice] = token.reshape(4, 2, 2)
        return features

    tokens = np.stack([x[patch_slice].ravel() for patch_slice in patch_slices])
    g, theta, phi = np.split(run_module(block.embed, tokens), 3, axis=1)
    spatial_features = apply_conv(block.spatial, fold_tokens(softmax(theta @ phi.T, 1) @ g))
    channel_features = apply_conv(block.channel, fold_tokens(g @ softmax(theta.T @ phi, 1)))
    spatial_weight = expit(block.balance.item())
    attended = x + spatial_weight * spatial_features + (1 - spatial_weight) * channel_features
    expected = apply_conv(block.head[2], apply_relu(apply_conv(block.head[0], attended)))
    assert run_module(block, x) == pytest.approx(expected, abs=1e-3)


def test_guided_noise_net_has_expected_parameter_count(default_network):
    parameter_count = sum(parameter.numel() for parameter in default_network.parameters())
    assert parameter_count == pytest.approx(14.2e6, rel=0.01)


def test_forward_multiscale_returns_four_scales_coarse_to_fine(default_network):
    outputs = default_network.forward_multiscale(torch.rand(2, 3, 64, 64))
    assert [logits.shape[-1] for logits in outputs] == [4, 8, 16, 32]


def test_update_annealing_lowers_temperature_and_never_raises_it(default_network):
    temperatures = []
    # The final 0 is the start of fine-tuning.
    for elapsed_epochs in (0, 5, 12, 0):
        default_network.update_annealing(elapsed_epochs)
        temperatures.append(default_network.state_dict()["fuse.0.edges.1.temperature"].item())
    assert temperatures == [30, 15.5, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "override", [*(f"ablation={name}" for name in TABLE_8_ABLATIONS), "model.pscc_sizes=true"]
)
def test_guided_noise_variant_has_gradients_for_all_parameters(override):
    config = compose_config("train", "model=guided_noise", "budget=smoke", override)
    network = build_network(config.model.network)
    sum(logits.sum() for logits in network.forward_multiscale(torch.rand(2, 3, 33, 40))).backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []
