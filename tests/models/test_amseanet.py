"""AMSEANet's blocks against NumPy implementations of the paper's equations."""

import numpy as np
import pytest
import torch
from scipy.ndimage import correlate
from scipy.special import expit, softmax

from forgeloc.models.amseanet import AMSEANet
from forgeloc.models.amseanet.blocks import CSDRF, MGFA, MRF, SCA
from forgeloc.models.amseanet.efe import (
    EFE,
    ESFFM,
    FUSIONS,
    PAPER_FUSION,
    AdaptiveSmoothFilter,
    Fusion,
)
from forgeloc.models.network import build_network
from helpers import compose_config
from numpy_layers import (
    apply_batch_norm,
    apply_conv,
    apply_layer_norm,
    apply_relu,
    compute_spatial_mean,
    randomize_weights,
    run_module,
    to_numpy,
    upsample_2x,
)

FEATURES = np.random.default_rng(0).normal(size=(4, 8, 8))
GAUSSIAN_KERNEL = np.exp(-np.add.outer(np.arange(-2, 3) ** 2, np.arange(-2, 3) ** 2) / 2)
GAUSSIAN_KERNEL /= GAUSSIAN_KERNEL.sum()
SRM_KERNELS = [
    np.array([[1, -2, 1]]) / 2,
    np.array([[-1, 2, -1], [2, -4, 2], [-1, 2, -1]]) / 4,
    np.array(
        [
            [-1, 2, -2, 2, -1],
            [2, -6, 8, -6, 2],
            [-2, 8, -12, 8, -2],
            [2, -6, 8, -6, 2],
            [-1, 2, -2, 2, -1],
        ]
    )
    / 12,
]
TABLE_3_ABLATIONS = [
    "baseline",
    "me_dice_only",
    "esffm_only",
    "mgfa_only",
    "csdrf_only",
    "no_esffm",
    "no_mgfa",
    "no_csdrf",
    "full",
]


def apply_gate(x):
    return x[: len(x) // 2] * x[len(x) // 2 :]


def filter_channels(x, kernels):
    pairs = zip(x, kernels, strict=True)
    return np.stack([correlate(channel, kernel, mode="nearest") for channel, kernel in pairs])


def apply_adaptive_filter(layer, x):
    kernels = softmax(to_numpy(layer.logits), axis=1).reshape(-1, 5, 5)
    return filter_channels(x, kernels) + to_numpy(layer.bias)[:, None, None]


def apply_esffm_attention(block, fused, pass_index):
    reduced = apply_batch_norm(block.reduce.norms[pass_index], apply_conv(block.reduce.conv, fused))
    return FEATURES + FEATURES * expit(apply_conv(block.attention, apply_relu(reduced)))


def test_amseanet_has_published_parameter_count():
    config = compose_config("train", "budget=paper")
    with torch.device("meta"):
        network = build_network(config.model.network)
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    assert parameter_count == pytest.approx(52.08e6, rel=0.02)


@pytest.mark.parametrize("scale", [1, 1e4])
def test_sca_matches_equations_13_to_16_without_overflow(scale):
    block = randomize_weights(SCA(4))
    x = scale * FEATURES
    modulated = apply_batch_norm(block.modulate[1], apply_conv(block.modulate[0], x)) * x
    extracted = apply_gate(apply_conv(block.extract[1], apply_conv(block.extract[0], modulated)))
    attended = apply_conv(block.attend, compute_spatial_mean(extracted)) * extracted
    expected = apply_conv(block.project, apply_layer_norm(block.norm, attended))
    assert run_module(block.float(), x.astype(np.float32)) - x == pytest.approx(expected, abs=0.01)


def test_mrf_matches_equations_17_to_21():
    block = randomize_weights(MRF(4))
    branches = (block.fine, block.broad, block.dense)
    expanded = apply_layer_norm(block.expand[1], apply_conv(block.expand[0], FEATURES))
    fine, broad, dense = (apply_gate(apply_conv(branch[0], expanded)) for branch in branches)
    mixtures = [
        apply_gate(apply_conv(layers[1], apply_conv(layers[0], np.concatenate(inputs))))
        for layers, inputs in (
            (block.mix_fine, [fine, broad]),
            (block.mix_broad, [fine, broad, dense]),
            (block.mix_dense, [dense, broad]),
        )
    ]
    expected = apply_conv(block.project, np.concatenate(mixtures)) + FEATURES
    assert [branch[0].kernel_size[0] for branch in branches] == [3, 5, 3]
    assert run_module(block, FEATURES) == pytest.approx(expected)


def test_layer_norms_keep_epsilon_of_existing_checkpoints():
    assert SCA(4).norm.eps == MRF(4).expand[1].eps == 1e-5


def test_csdrf_matches_equations_7_to_11():
    block = randomize_weights(CSDRF(4))
    half, quarter = block.halved, block.quartered
    half_input = apply_conv(half.down_input, FEATURES)
    quarter_input = apply_conv(quarter.down_input, half_input)
    full_output = run_module(block.full, FEATURES)
    half_output = run_module(
        half.unit, np.concatenate([apply_conv(half.down_output, full_output), half_input])
    )
    quarter_output = run_module(
        quarter.unit, np.concatenate([apply_conv(quarter.down_output, half_output), quarter_input])
    )
    half_sum = half_output + upsample_2x(apply_conv(quarter.widen, quarter_output))
    expected = full_output + upsample_2x(apply_conv(half.widen, half_sum))
    assert (half_input.shape, quarter_input.shape) == ((2, 4, 4), (1, 2, 2))
    assert run_module(block, FEATURES) == pytest.approx(expected)


def test_mgfa_matches_equations_1_to_6():
    block = randomize_weights(MGFA(4))
    coarser = np.random.default_rng(1).normal(size=(8, 4, 4))
    channel_weights = apply_conv(block.channel_weights, compute_spatial_mean(coarser))
    weighted = channel_weights * apply_conv(block.low_features, coarser)
    merged = np.concatenate([upsample_2x(apply_conv(block.low_reduce, weighted)), FEATURES])
    pooled = np.stack([merged.mean(0), merged.max(0)])
    spatial_weights = expit(apply_conv(block.spatial_weights, pooled))
    multiscale = apply_conv(block.multi_reduce, merged * spatial_weights)
    local, context = (
        apply_batch_norm(branch[2], apply_gate(apply_conv(branch[0], FEATURES)))
        for branch in (block.local, block.context)
    )
    attention_logits = apply_conv(block.attention[0], np.concatenate([multiscale, local, context]))
    expected = FEATURES * expit(apply_relu(attention_logits)) + FEATURES
    assert block.local[0].dilation == (2, 2)
    assert run_module(block, FEATURES, coarser) == pytest.approx(expected)


@pytest.mark.parametrize("name", FUSIONS)
def test_fusion_matches_table_6(name):
    fusion = randomize_weights(Fusion(4, name))
    srm_response = filter_channels(FEATURES, [*SRM_KERNELS, SRM_KERNELS[0]])
    gaussian_response = filter_channels(FEATURES, [GAUSSIAN_KERNEL] * 4)
    low_band = np.zeros_like(FEATURES)
    if isinstance(fusion.filter, AdaptiveSmoothFilter):
        low_band = apply_adaptive_filter(fusion.filter, FEATURES)
    high_band = FEATURES - low_band
    expected = {
        "bands": np.concatenate([high_band, low_band]),
        "none": FEATURES,
        "srm_add": FEATURES + srm_response,
        "srm_catdiff": np.concatenate([FEATURES - srm_response, FEATURES]),
        "gauss_add": FEATURES + (FEATURES - gaussian_response),
        "asf_add_hf": FEATURES + high_band,
        "asf_add_lf": FEATURES + low_band,
    }[name]
    assert run_module(fusion, FEATURES) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", [PAPER_FUSION, *FUSIONS])
def test_amseanet_preserves_image_size_with_each_fusion(name):
    assert AMSEANet(4, fusion=name)(torch.rand(2, 3, 16, 16)).shape == (2, 1, 16, 16)


def test_esffm_amplifies_input_by_attention():
    block = randomize_weights(ESFFM(4, "none"))
    expected = apply_esffm_attention(block, apply_conv(block.expand, FEATURES), pass_index=1)
    assert run_module(block, FEATURES, pass_index=1) == pytest.approx(expected)


def test_esffm_merged_convolution_matches_published_fusion():
    block = randomize_weights(ESFFM(4, PAPER_FUSION))
    expanded = apply_conv(block.expand, FEATURES)
    low_band = apply_adaptive_filter(block.fusion.filter, expanded)
    high_band = expanded - low_band
    fused = np.concatenate([high_band + low_band, expanded])
    expected = apply_esffm_attention(block, fused, pass_index=1)
    assert run_module(block, FEATURES, pass_index=1) == pytest.approx(expected)


def test_efe_has_separate_statistics_per_pass():
    block = EFE(4, PAPER_FUSION)
    block(torch.rand(2, 4, 8, 8))
    assert [norm.num_batches_tracked.item() for norm in block.first.norms] == [1, 1]


def test_efe_reuses_convolutions_across_passes():
    modules = EFE(4, PAPER_FUSION).modules()
    assert sum(isinstance(module, torch.nn.Conv2d) for module in modules) == 5


def test_regularizer_is_initially_zero():
    assert AMSEANet(4).compute_regularizers()["gaussian"].item() == pytest.approx(0, abs=1e-12)


def test_regularizer_is_mean_squared_difference_from_gaussian():
    network = AMSEANet(4)
    for module in network.modules():
        if isinstance(module, AdaptiveSmoothFilter):
            torch.nn.init.zeros_(module.logits)
    expected = ((GAUSSIAN_KERNEL - 1 / 25) ** 2).mean()
    assert network.compute_regularizers()["gaussian"].item() == pytest.approx(expected)


def test_regularizer_is_absent_without_esffm():
    assert AMSEANet(4, esffm=False).compute_regularizers() == {}


def test_table_3_ablations_are_distinct():
    variants = set()
    for name in TABLE_3_ABLATIONS:
        config = compose_config("train", "budget=smoke", f"ablation={name}")
        module_classes = {type(module) for module in build_network(config.model.network).modules()}
        block_classes = frozenset(module_classes & {CSDRF, ESFFM, MGFA})
        variants.add((config.loss["weights"]["edge"], block_classes))
    assert len(variants) == 9


def test_stem_initializes_three_quarters_of_kernels_as_high_pass():
    uniform_images = torch.rand(5, 3, 1, 1).expand(-1, -1, 3, 3)
    responses = AMSEANet(8).stem[0](uniform_images)[..., 1, 1]
    assert (responses.abs().amax(0) < 1e-4).tolist() == [False] * 2 + [True] * 6


def test_stem_high_pass_kernels_ignore_brightness_in_bf16():
    uniform_image = torch.full((1, 3, 8, 8), 250 / 255)
    with torch.autocast("cpu"):
        responses = AMSEANet(8).stem[0](uniform_image)[:, 2:, 1:-1, 1:-1]
    assert responses.abs().max() < 1e-3
