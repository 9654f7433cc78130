"""Edge-aware Feature Enhancement (EFE), its frequency fusions (Table 6) and filters (eq. 22-24).

The paper runs ESFFM and a convolution block twice with shared weights. Here each pass has a
separate BatchNorm: shared running statistics would average two distributions, so that the network
would behave differently in evaluation and in training.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from forgeloc.errors import ForgelocError
from forgeloc.models.layers import apply_merged_conv, build_conv, filter_channels, make_srm_kernels

PASS_COUNT = 2
PAPER_FUSION = "paper"


def make_gaussian_kernel() -> Tensor:
    """Return a 5×5 Gaussian kernel with standard deviation 1 and sum 1."""
    profile = torch.exp(-(torch.arange(-2.0, 3.0) ** 2) / 2)
    return torch.outer(profile, profile) / profile.sum() ** 2


class AdaptiveSmoothFilter(nn.Module):
    """A learned 5×5 low-pass kernel per channel, initialized as a Gaussian, eq. 22-24."""

    gaussian: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("gaussian", make_gaussian_kernel(), persistent=False)
        self.logits = nn.Parameter(self.gaussian.log().flatten().repeat(channels, 1))
        self.bias = nn.Parameter(torch.zeros(channels))

    def compute_kernels(self) -> Tensor:
        """Return the kernels, C×1×5×5; each is positive and sums to 1."""
        return self.logits.softmax(1).view(-1, 1, 5, 5)

    def forward(self, x: Tensor) -> Tensor:
        """Return the low-frequency band of `x`, B×C×H×W."""
        return filter_channels(x, self.compute_kernels(), self.bias)

    def compute_regularizer(self) -> Tensor:
        """Return the mean squared difference between the kernels and the Gaussian.

        Eq. 24 is printed as a sum, which would dominate the other loss terms.
        """
        return (self.compute_kernels() - self.gaussian).square().mean()


class FixedFilter(nn.Module):
    """A constant depthwise filter that cycles through `kernels` (N×5×5) over the channels."""

    kernels: Tensor

    def __init__(self, channels: int, kernels: Tensor) -> None:
        super().__init__()
        kernel_indices = torch.arange(channels) % len(kernels)
        self.register_buffer("kernels", kernels[kernel_indices, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Filter each channel of `x`, B×C×H×W."""
        return filter_channels(x, self.kernels)


def _build_srm_filter(channels: int) -> nn.Module:
    """Build the fixed high-pass filter."""
    return FixedFilter(channels, make_srm_kernels())


def _build_gaussian_filter(channels: int) -> nn.Module:
    """Build the fixed low-pass filter."""
    return FixedFilter(channels, make_gaussian_kernel()[None])


def _split_bands(x: Tensor, low_pass: nn.Module) -> Tensor:
    """Concatenate the high-frequency and the low-frequency band of `x`."""
    low_band = low_pass(x)
    return torch.cat([x - low_band, low_band], 1)


class FusionSpec(NamedTuple):
    """The definition of a frequency fusion.

    Attributes:
        build_filter: Builds the filter for a number of channels.
        combine: Computes the output from the input and the filter.
        channel_multiplier: Output channels per input channel.
    """

    build_filter: Callable[[int], nn.Module]
    combine: Callable[[Tensor, nn.Module], Tensor]
    channel_multiplier: int


# The alternatives to `PAPER_FUSION`. `bands` is not from the paper: it repairs the published
# fusion, whose filter cancels out.
FUSIONS = {
    "bands": FusionSpec(AdaptiveSmoothFilter, _split_bands, 2),
    "none": FusionSpec(nn.Identity, lambda x, _: x, 1),
    "srm_add": FusionSpec(_build_srm_filter, lambda x, srm: x + srm(x), 1),
    "srm_catdiff": FusionSpec(_build_srm_filter, lambda x, srm: torch.cat([x - srm(x), x], 1), 2),
    "gauss_add": FusionSpec(_build_gaussian_filter, lambda x, low_pass: 2 * x - low_pass(x), 1),
    "asf_add_hf": FusionSpec(AdaptiveSmoothFilter, lambda x, low_pass: 2 * x - low_pass(x), 1),
    "asf_add_lf": FusionSpec(AdaptiveSmoothFilter, lambda x, low_pass: x + low_pass(x), 1),
}


class Fusion(nn.Module):
    """The frequency fusion `FUSIONS[name]`."""

    def __init__(self, channels: int, name: str) -> None:
        super().__init__()
        self.name = name
        self.filter = FUSIONS[name].build_filter(channels)
        self.out_channels = FUSIONS[name].channel_multiplier * channels

    def forward(self, x: Tensor) -> Tensor:
        """Combine `x`, B×C×H×W, with its filtered version, giving B×`out_channels`×H×W."""
        return FUSIONS[self.name].combine(x, self.filter)


class PaperFusion(nn.Module):
    """The parameters of the published fusion, [high + low; x].

    That equals [x; x] for any filter, so this module has no forward pass: `ESFFM` merges the
    duplication into its convolutions, and only the regularizer trains the filter.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.filter = AdaptiveSmoothFilter(channels)
        self.out_channels = 2 * channels


def build_fusion(channels: int, name: str) -> Fusion | PaperFusion:
    """Build the frequency fusion that `model.fusion` names."""
    if name == PAPER_FUSION:
        return PaperFusion(channels)
    if name not in FUSIONS:
        choices = ", ".join([PAPER_FUSION, *FUSIONS])
        raise ForgelocError(f"model.fusion must be one of {choices}, got {name!r}")
    return Fusion(channels, name)


class SharedConv(nn.Module):
    """A convolution that all passes use, followed by a per-pass BatchNorm and a ReLU."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.conv = build_conv(in_channels, out_channels, kernel_size, bias=False)
        if in_channels == out_channels:
            # No shortcut bypasses these layers, so each is initialized close to the identity.
            self.conv.weight.data += nn.init.dirac_(torch.empty_like(self.conv.weight))
        self.norms = nn.ModuleList(nn.BatchNorm2d(out_channels) for _ in range(PASS_COUNT))

    def forward(self, x: Tensor, pass_index: int) -> Tensor:
        """Apply the convolution, the BatchNorm of pass `pass_index` and the ReLU."""
        return self.norms[pass_index](self.conv(x)).relu()


class ESFFM(nn.Module):
    """EFE's Spatial-Frequency Fusion Module, with the frequency fusion named `fusion`."""

    def __init__(self, channels: int, fusion: str) -> None:
        super().__init__()
        self.expand = build_conv(channels, 2 * channels, 1)
        self.fusion = build_fusion(2 * channels, fusion)
        self.reduce = SharedConv(self.fusion.out_channels, channels, 1)
        self.attention = build_conv(channels, channels, 1)

    def forward(self, x: Tensor, pass_index: int) -> Tensor:
        """Amplify `x`, B×C×H×W, by an attention map computed from its frequency bands."""
        if isinstance(self.fusion, PaperFusion):
            # The fusion gives [x; x], so expansion, fusion and reduction are one C×C convolution.
            band_weight, identity_weight = self.reduce.conv.weight.chunk(2, dim=1)
            reduced = apply_merged_conv(x, self.expand, band_weight + identity_weight)
            fused = self.reduce.norms[pass_index](reduced).relu()
        else:
            fused = self.reduce(self.fusion(self.expand(x)), pass_index)
        return x + x * self.attention(fused).sigmoid()


class EFE(nn.Module):
    """Edge-aware Feature Enhancement block; `fusion=None` omits the `ESFFM`."""

    def __init__(self, channels: int, fusion: str | None) -> None:
        super().__init__()
        self.esffm = None if fusion is None else ESFFM(channels, fusion)
        self.first = SharedConv(channels, channels, 3)
        self.second = SharedConv(channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the `ESFFM` and two convolutions `PASS_COUNT` times, preserving the shape."""
        for pass_index in range(PASS_COUNT):
            if self.esffm is not None:
                x = self.esffm(x, pass_index)
            x = self.second(self.first(x, pass_index), pass_index)
        return x
