"""AMSEANet's gated blocks: CSDRF (eq. 7-21) and MGFA (eq. 1-6). Feature maps are B×C×H×W."""

import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from forgeloc.models.layers import (
    DilatedConv,
    build_conv,
    build_conv_bn,
    build_depthwise_conv,
    compute_spatial_mean,
    resize_like,
    zero_parameters,
)

# PyTorch's default, which checkpoints were trained with; timm's default is 1e-6.
LAYER_NORM_EPSILON = 1e-5
MAX_ACTIVATION = 1e4


class SimpleGate(nn.Module):
    """AMSEANet's activation function, eq. 12."""

    def forward(self, x: Tensor) -> Tensor:
        """Multiply the first half of the channels by the second, which halves their number."""
        values, gates = x.chunk(2, dim=1)
        return values * gates


def _append_gate(*layers: nn.Module) -> nn.Sequential:
    """Return `layers` in sequence, followed by a `SimpleGate`."""
    return nn.Sequential(*layers, SimpleGate())


def _limit_magnitude(x: Tensor) -> Tensor:
    """Rescale each pixel so that none of its channels exceeds `MAX_ACTIVATION` in magnitude."""
    return x / (x.detach().abs().amax(1, keepdim=True) / MAX_ACTIVATION).clamp(min=1)


class SCA(nn.Module):
    """Simplified Channel Attention block, eq. 13-16."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.modulate = build_conv_bn(channels, channels, 1)
        self.extract = _append_gate(
            build_depthwise_conv(channels, 3), build_conv(channels, 2 * channels, 3)
        )
        self.attend = build_conv(channels, channels, 1)
        self.norm = LayerNorm2d(channels, eps=LAYER_NORM_EPSILON)
        self.project = zero_parameters(build_conv(channels, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` plus the channel-attention branch."""
        features = self.extract(self.modulate(x) * x)
        attention = self.attend(compute_spatial_mean(features))
        # The product is a polynomial of degree 8 in `x`, and with trained weights its variance
        # does overflow fp32. The LayerNorm is invariant to the per-pixel rescaling.
        attended = _limit_magnitude(attention) * _limit_magnitude(features)
        return self.project(self.norm(attended)) + x


class MRF(nn.Module):
    """Multi-Receptive Field block, eq. 17-21."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = 2 * channels
        self.expand = nn.Sequential(
            build_conv(channels, hidden_channels, 1),
            LayerNorm2d(hidden_channels, eps=LAYER_NORM_EPSILON),
        )
        self.fine = _append_gate(build_depthwise_conv(hidden_channels, 3))
        self.broad = _append_gate(build_depthwise_conv(hidden_channels, 5))
        self.dense = _append_gate(build_conv(hidden_channels, hidden_channels, 3))
        self.mix_fine = _append_gate(
            build_conv(2 * channels, hidden_channels, 1), build_depthwise_conv(hidden_channels, 3)
        )
        self.mix_broad = _append_gate(
            build_conv(3 * channels, hidden_channels, 1), build_depthwise_conv(hidden_channels, 5)
        )
        self.mix_dense = _append_gate(
            build_conv(2 * channels, hidden_channels, 1, bias=False),
            build_conv(hidden_channels, hidden_channels, 3),
        )
        self.project = zero_parameters(build_conv(3 * channels, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` plus a mixture of 3×3 depthwise, 5×5 depthwise and 3×3 dense branches."""
        expanded = self.expand(x)
        fine, broad, dense = self.fine(expanded), self.broad(expanded), self.dense(expanded)
        mixtures = [
            self.mix_fine(torch.cat([fine, broad], 1)),
            self.mix_broad(torch.cat([fine, broad, dense], 1)),
            self.mix_dense(torch.cat([dense, broad], 1)),
        ]
        return self.project(torch.cat(mixtures, 1)) + x


class DownsampledScale(nn.Module):
    """A lower scale of `CSDRF`, with half the resolution and channels of the next finer one."""

    def __init__(self, finer_channels: int) -> None:
        super().__init__()
        channels = finer_channels // 2
        self.down_input = build_conv(finer_channels, channels, 3, stride=2)
        self.down_output = build_conv(finer_channels, channels, 3, stride=2)
        self.unit = nn.Sequential(
            build_conv(2 * channels, channels, 1), SCA(channels), MRF(channels)
        )
        self.widen = build_conv(channels, finer_channels, 1)

    def forward(self, finer_input: Tensor, finer_output: Tensor) -> tuple[Tensor, Tensor]:
        """Return this scale's input and output from those of the finer scale, eq. 7-8."""
        scale_input = self.down_input(finer_input)
        return scale_input, self.unit(torch.cat([self.down_output(finer_output), scale_input], 1))


class CSDRF(nn.Module):
    """Cross-Scale Dense Residual Fusion block: `SCA` and `MRF` at three scales, eq. 7-11.

    Departures from the paper: a 1×1 convolution restores the channel count after the concatenation
    of eq. 8, without which eq. 9 adds unequal shapes; scale 3 reads the fused scale 2; residual
    branches are initialized to zero, because the gates make them high-degree polynomials.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.full = nn.Sequential(SCA(channels), MRF(channels))
        self.halved = DownsampledScale(channels)
        self.quartered = DownsampledScale(channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        """Return the outputs of the scales, summed from coarse to fine, in the shape of `x`."""
        full_output = self.full(x)
        half_input, half_output = self.halved(x, full_output)
        _, quarter_output = self.quartered(half_input, half_output)
        half_output = half_output + resize_like(self.quartered.widen(quarter_output), half_output)
        return full_output + resize_like(self.halved.widen(half_output), full_output)


class MGFA(nn.Module):
    """Multi-scale attention on a skip connection (MGFA), eq. 1-6.

    Eq. 2 follows the paper's text: it pools across channels and ends in a 3×3 convolution.

    Args:
        channels: Number of channels of the skip connection.
        relu: Apply the ReLU that eq. 5 has before the sigmoid. It restricts the gain to [1.5, 2];
            without it the gain is in [1, 2].
    """

    def __init__(self, channels: int, *, relu: bool = True) -> None:
        super().__init__()
        self.channel_weights = build_conv(2 * channels, 2 * channels, 1)
        self.low_features = build_conv(2 * channels, 2 * channels, 3)
        self.low_reduce = build_conv(2 * channels, channels, 1)
        self.spatial_weights = build_conv(2, 1, 3)
        self.multi_reduce = build_conv(2 * channels, channels, 3)
        self.local = nn.Sequential(
            DilatedConv(channels, 2), SimpleGate(), nn.BatchNorm2d(channels // 2)
        )
        self.context = nn.Sequential(
            build_conv(channels, channels, 1), SimpleGate(), nn.BatchNorm2d(channels // 2)
        )
        self.attention = nn.Sequential(
            build_conv(2 * channels, channels, 1),
            nn.ReLU() if relu else nn.Identity(),
            nn.Sigmoid(),
        )

    def forward(self, skip: Tensor, coarser: Tensor) -> Tensor:
        """Reweight `skip`, B×C×H×W, using the next encoder level `coarser`, B×2C×H/2×W/2."""
        channel_weights = self.channel_weights(compute_spatial_mean(coarser))
        coarser = self.low_reduce(channel_weights * self.low_features(coarser))
        merged = torch.cat([resize_like(coarser, skip), skip], 1)
        pooled = torch.cat([merged.mean(1, keepdim=True), merged.amax(1, keepdim=True)], 1)
        multiscale = self.multi_reduce(merged * self.spatial_weights(pooled).sigmoid())
        attention = self.attention(torch.cat([multiscale, self.local(skip), self.context(skip)], 1))
        return skip * attention + skip
