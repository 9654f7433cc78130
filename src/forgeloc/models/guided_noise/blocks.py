"""The blocks of the guided-noise network: FAM, ARPM and SCCM. Feature maps are B×C×H×W."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forgeloc.models.layers import (
    DilatedConv,
    apply_merged_conv,
    build_conv,
    build_conv_bn_relu,
    compute_sobel_magnitude,
    compute_spatial_mean,
)

INITIAL_TEMPERATURE = 30.0
ARPM_DILATIONS = (6, 12, 18)


class DynamicConv(nn.Module):
    """Dynamic convolution (Chen et al. 2020): a per-image mixture of learned 3×3 kernels."""

    temperature: Tensor

    def __init__(self, channels: int, kernel_count: int = 4) -> None:
        super().__init__()
        # Separate layers give each kernel the initialization for the fan-in of a single kernel.
        layers = [build_conv(channels, channels, 3) for _ in range(kernel_count)]
        self.weights = nn.Parameter(
            torch.stack([layer.weight.detach().flatten() for layer in layers])
        )
        self.biases = nn.Parameter(torch.zeros(kernel_count, channels))
        hidden_features = max(4, channels // 4)
        self.router = nn.Sequential(
            nn.Linear(channels, hidden_features),
            nn.ReLU(),
            nn.Linear(hidden_features, kernel_count),
        )
        self.register_buffer("temperature", torch.tensor(INITIAL_TEMPERATURE))

    def forward(self, x: Tensor) -> Tensor:
        """Convolve each image of `x` with its mixed kernel, preserving the shape."""
        _, channels, height, width = x.shape
        attention = (self.router(x.mean((2, 3))) / self.temperature).softmax(1)
        kernels = (attention @ self.weights).unflatten(1, (channels, channels, 9))
        # This is im2col and a matrix product. A convolution with one group per image would make
        # the batch size of an export static.
        padded = F.pad(x, (1, 1, 1, 1)).permute(0, 2, 3, 1)
        shifted_inputs = [
            padded[:, row : row + height, column : column + width]
            for row in range(3)
            for column in range(3)
        ]
        neighbourhoods = torch.cat(shifted_inputs, 3).flatten(1, 2)
        output = neighbourhoods @ kernels.permute(0, 3, 2, 1).flatten(1, 2)
        output = output + (attention @ self.biases)[:, None]
        return output.unflatten(1, (height, width)).permute(0, 3, 1, 2)


class FAM(nn.Module):
    """Feature Aggregation Module, eq. 5-7.

    The max pooling of eq. 6 has stride 1; otherwise the shapes in its residual sum would differ.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 2
        self.edges = nn.Sequential(
            build_conv(channels, hidden_channels, 1),
            DynamicConv(hidden_channels),
            build_conv(hidden_channels, channels, 5),
        )
        self.peaks = nn.Sequential(
            build_conv(channels, hidden_channels, 1),
            nn.MaxPool2d(3, stride=1, padding=1),
            build_conv(hidden_channels, channels, 7),
        )
        self.merge = build_conv_bn_relu(2 * channels, channels, 1)

    def forward(self, rgb_features: Tensor, noise_features: Tensor) -> Tensor:
        """Fuse two feature maps of equal shape into one of that shape."""
        enhanced_rgb = self.edges(compute_sobel_magnitude(rgb_features)) + rgb_features
        enhanced_noise = self.peaks(noise_features) + noise_features
        return self.merge(torch.cat([enhanced_rgb, enhanced_noise], 1))


class SumFusion(nn.Module):
    """The replacement for `FAM` in the ablations of Table 8."""

    def forward(self, rgb_features: Tensor, noise_features: Tensor) -> Tensor:
        """Return the sum of both feature maps."""
        return rgb_features + noise_features


class ARPM(nn.Module):
    """Atrous Residual Pyramid Module, eq. 8-11; the paper gives it no norm or activation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.overall = build_conv(channels, channels, 1)
        self.branches = nn.ModuleList([build_conv(channels, channels, 1)])
        self.branches.extend(DilatedConv(channels, dilation) for dilation in ARPM_DILATIONS)
        self.merge = build_conv(6 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Merge `x`, its global average and four convolutions of it, preserving the shape."""
        # Eq. 11 is linear, so each branch applies its slice of the merging weights, which avoids
        # the concatenation.
        identity_weight, global_weight, *branch_weights = self.merge.weight.chunk(6, dim=1)
        merged = F.conv2d(x, identity_weight, self.merge.bias)
        for branch, branch_weight in zip(self.branches, branch_weights, strict=True):
            merged = merged + apply_merged_conv(x, cast(nn.Conv2d, branch), branch_weight)
        return merged + apply_merged_conv(compute_spatial_mean(x), self.overall, global_weight)


class SCCM(nn.Module):
    """Spatio-Channel Correlation Module, eq. 12-15, which the paper takes from PSCC-Net.

    Tokens are spatial patches, as in PSCC-Net's diagram; its code reshapes raw memory instead.
    Eq. 13 prints θᵀθ, where PSCC-Net and this module use θᵀφ. Neither attention is scaled.
    """

    def __init__(self, channels: int, patch_size: int) -> None:
        super().__init__()
        self.patch_size = patch_size
        token_features = channels * patch_size**2
        self.embed = nn.Linear(token_features, 3 * token_features)
        self.spatial = build_conv(channels, channels, 1)
        self.channel = build_conv(channels, channels, 1)
        # The two weights of eq. 14 must sum to 1, so one logit determines both.
        self.balance = nn.Parameter(torch.zeros(()))
        self.head = nn.Sequential(
            build_conv(channels, 16, 3), nn.ReLU(inplace=True), build_conv(16, 1, 3)
        )

    def _fold_tokens(self, tokens: Tensor, patches_shape: torch.Size) -> Tensor:
        """Rearrange patch tokens, B×1×N×D, into a feature map."""
        return F.pixel_shuffle(tokens[:, 0].transpose(1, 2).reshape(patches_shape), self.patch_size)

    def forward(self, x: Tensor) -> Tensor:
        """Map features to mask logits, B×1×H×W; H and W must be multiples of `patch_size`."""
        patches = F.pixel_unshuffle(x, self.patch_size)
        embedded = self.embed(patches.flatten(2).transpose(1, 2))
        with torch.autocast(x.device.type, enabled=False):
            # g, θ and φ in the paper.
            values, queries, keys = embedded.float()[:, None].chunk(3, dim=3)
            spatial_tokens = F.scaled_dot_product_attention(queries, keys, values, scale=1.0)
            channel_tokens = values @ (queries.transpose(2, 3) @ keys).softmax(3)
        spatial_weight = self.balance.sigmoid()
        spatial_features = self.spatial(self._fold_tokens(spatial_tokens, patches.shape))
        channel_features = self.channel(self._fold_tokens(channel_tokens, patches.shape))
        attended = spatial_weight * spatial_features + (1 - spatial_weight) * channel_features
        return self.head(x + attended)
