"""Scout: an EfficientNet with noise and JPEG inputs and a feature pyramid decoder.

The network is designed for accuracy per CPU second. Its auxiliary inputs are fixed transforms that
expose low-amplitude artifacts, which an ImageNet backbone has learned to ignore. They are computed
in fp32, because the bf16 rounding error of a bright pixel is as large as those artifacts.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forgeloc.errors import ForgelocError
from forgeloc.models.backbones import Standardize, create_backbone
from forgeloc.models.layers import (
    build_conv,
    build_conv_bn,
    build_conv_bn_relu,
    crop_like,
    filter_channels,
    pad_to_multiple,
    upsample_2x,
    zero_parameters,
)
from forgeloc.models.network import Network

JPEG_BLOCK_PX = 8
RGB_TO_YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
# JPEG retains almost no chroma above the fourth frequency on either axis.
CHROMA_FREQUENCY_COUNT = 4
# DCT coefficients of this magnitude or more are too rare for a histogram.
MAX_DCT_MAGNITUDE = 96
# Histograms of large images are scaled down to this count, which matches the training crops.
MAX_HISTOGRAM_TOTAL = 1024
HISTOGRAM_PSEUDOCOUNT = 4
# Histogram gaps with a smaller log ratio of counts score 0.
MIN_GAP_LOG_RATIO = 0.2
# Sums of the horizontal and vertical frequency index at which a luma band ends.
LUMA_BAND_BOUNDARIES = (3, 6, 9)
# Number of decoder channels at each stride, in multiples of `width`.
WIDTH_MULTIPLIER_BY_STRIDE = {32: 3, 16: 3, 8: 2, 4: 1}


def _make_dct_kernels(rgb_weights: Tensor, frequency_count: int) -> Tensor:
    """Return the lowest `frequency_count`² DCT kernels of one YCbCr channel, on the 0-255 scale."""
    indices = torch.arange(JPEG_BLOCK_PX)
    cosines = torch.cos(indices[:, None] * (indices + 0.5) * torch.pi / JPEG_BLOCK_PX)
    basis = F.normalize(cosines)[:frequency_count]
    return 255 * torch.einsum("c,uy,vx->uvcyx", rgb_weights, basis, basis).flatten(0, 1)


class NoiseResidual(nn.Module):
    """A high-pass filter, saturated by tanh so that edges do not dominate the sensor noise."""

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        kernel = torch.tensor([[-1.0, -2, -1], [-2, 12, -2], [-1, -2, -1]]) / 12
        self.register_buffer("kernels", 255 / 6 * kernel.repeat(3, 1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB images, B×3×H×W, to residuals in [-1, 1] of the same shape."""
        with torch.autocast(images.device.type, enabled=False):
            return filter_channels(images, self.kernels).tanh()


class BlockSpectrum(nn.Module):
    """The log magnitude of the DCT coefficients of each block on the JPEG grid."""

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        frequency_counts = (JPEG_BLOCK_PX, CHROMA_FREQUENCY_COUNT, CHROMA_FREQUENCY_COUNT)
        kernels = torch.cat(list(map(_make_dct_kernels, RGB_TO_YCBCR, frequency_counts)))
        self.register_buffer("kernels", kernels, persistent=False)
        self.out_channels = len(kernels)

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB images, B×3×H×W, to features, B×`out_channels`×H/8×W/8."""
        with torch.autocast(images.device.type, enabled=False):
            return (F.conv2d(images, self.kernels, stride=JPEG_BLOCK_PX).abs() + 1).log()


def _compute_histogram_gap_score(coefficients: Tensor) -> Tensor:
    """Score how much rarer each DCT magnitude is than any larger one of its frequency."""
    # Not 0.5: greyscale images have many exact halves, which runtimes would round differently.
    magnitudes = (coefficients.flatten(2).abs() + 0.49).clamp(max=MAX_DCT_MAGNITUDE).long()
    ones = torch.ones_like(magnitudes, dtype=torch.float32)
    empty_histogram = F.pad(ones[..., :1] * 0, (0, MAX_DCT_MAGNITUDE))
    counts = empty_histogram.scatter_add(2, magnitudes, ones)
    counts = counts[..., :-1] / (counts.sum(2, keepdim=True) / MAX_HISTOGRAM_TOTAL).clamp(min=1)
    # Three adjacent bins are summed, because decoding to 8 bits changes a coefficient by up to 1.
    smoothed_counts = 3 * F.avg_pool1d(F.pad(counts, (1, 2)), 3, 1) + HISTOGRAM_PSEUDOCOUNT
    max_count_above = F.max_pool1d(
        F.pad(smoothed_counts, (0, MAX_DCT_MAGNITUDE)), MAX_DCT_MAGNITUDE + 1, 1
    )
    bin_scores = ((max_count_above / smoothed_counts).log() - MIN_GAP_LOG_RATIO).relu()
    return bin_scores.gather(2, magnitudes).view_as(coefficients)


class HistogramGaps(nn.Module):
    """Evidence that a block lacks an earlier JPEG compression which the rest of the image has had.

    Small DCT coefficients are normally the most common. A coarser first compression leaves gaps in
    their histogram, and only content pasted afterwards falls into them (after Lin et al. 2009).
    """

    luma_kernels: Tensor
    chroma_kernels: Tensor
    band_kernels: Tensor
    out_channels = 6

    def __init__(self) -> None:
        super().__init__()
        # `[1:]` drops the DC coefficient.
        luma_kernels = _make_dct_kernels(RGB_TO_YCBCR[0], JPEG_BLOCK_PX)[1:]
        chroma_kernels = torch.cat(
            [_make_dct_kernels(weights, CHROMA_FREQUENCY_COUNT)[1:] for weights in RGB_TO_YCBCR[1:]]
        )
        indices = torch.arange(JPEG_BLOCK_PX)
        frequency_sums = (indices[:, None] + indices).flatten()[1:]
        band_indices = torch.bucketize(frequency_sums, torch.tensor(LUMA_BAND_BOUNDARIES))
        band_count = len(LUMA_BAND_BOUNDARIES) + 1
        band_masks = torch.stack([band_indices == band for band in range(band_count)])
        self.register_buffer("luma_kernels", luma_kernels, persistent=False)
        self.register_buffer("chroma_kernels", chroma_kernels, persistent=False)
        self.register_buffer("band_kernels", band_masks.float()[..., None, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB images, B×3×H×W, to scores, B×6×H/8×W/8: four luma bands, Cb and Cr."""
        with torch.autocast(images.device.type, enabled=False):
            luma_dct = F.conv2d(images, self.luma_kernels, stride=JPEG_BLOCK_PX)
            luma_scores = F.conv2d(_compute_histogram_gap_score(luma_dct), self.band_kernels)
            # Most JPEG files store chroma at half resolution.
            subsampled = F.avg_pool2d(images, 2)
            chroma_dct = F.conv2d(subsampled, self.chroma_kernels, stride=JPEG_BLOCK_PX)
            chroma_scores = _compute_histogram_gap_score(chroma_dct).unflatten(1, (2, -1)).sum(2)
            chroma_scores = F.interpolate(chroma_scores, scale_factor=2.0)
            return (torch.cat([luma_scores, chroma_scores], 1) + 1).log()


def _build_dct_branch(
    transform: BlockSpectrum | HistogramGaps,
    kernel_size: int,
    hidden_channels: int,
    out_channels: int,
) -> nn.Module:
    """Build a branch from images to stride-8 features whose output is initially zero."""
    return nn.Sequential(
        transform,
        build_conv_bn_relu(transform.out_channels, hidden_channels, kernel_size),
        build_conv_bn_relu(hidden_channels, hidden_channels, 3),
        zero_parameters(build_conv(hidden_channels, out_channels, 1, bias=False)),
    )


class DecoderBlock(nn.Module):
    """One level of the feature pyramid: upsampled coarser features plus a skip connection."""

    def __init__(self, coarser_channels: int, skip_channels: int, out_channels: int) -> None:
        super().__init__()
        self.from_coarser = build_conv(coarser_channels, out_channels, 1, bias=False)
        self.from_features = build_conv_bn(skip_channels, out_channels, 1)
        self.blend = build_conv_bn_relu(out_channels, out_channels, 3)

    def forward(self, coarser: Tensor, skip: Tensor) -> Tensor:
        """Merge `coarser`, at H/2×W/2, with `skip`, at H×W, into B×`out_channels`×H×W."""
        merged = upsample_2x(self.from_coarser(coarser)) + self.from_features(skip)
        return self.blend(merged.relu())


class Scout(Network):
    """An EfficientNet encoder with optional forensic inputs, and a feature pyramid decoder.

    Args:
        backbone: Name of an EfficientNet in timm.
        pretrained: Download the backbone's pretrained weights.
        width: Number of decoder channels at stride 4.
        residual: Add `NoiseResidual` features to the stem.
        spectrum: Add `BlockSpectrum` features at stride 8.
        gaps: Add `HistogramGaps` features at stride 8.
    """

    fp32_module_names = ("spectrum", "gaps", "head")
    bf16_inference = True

    def __init__(
        self,
        backbone: str = "tf_efficientnetv2_b0.in1k",
        *,
        pretrained: bool = False,
        width: int = 32,
        residual: bool = True,
        spectrum: bool = True,
        gaps: bool = False,
    ) -> None:
        super().__init__()
        if "efficientnet" not in backbone:
            raise ForgelocError(f"model.backbone must be a timm EfficientNet, got {backbone!r}")
        # Symmetric padding replaces TensorFlow's, which is recomputed for every image size.
        encoder = create_backbone(backbone, pretrained=pretrained, features_only=True, pad_type="")
        feature_info = {info["reduction"]: info for info in encoder.feature_info.get_dicts()}
        skip_channels = {stride: info["num_chs"] for stride, info in feature_info.items()}
        decoder_channels = {
            stride: multiplier * width for stride, multiplier in WIDTH_MULTIPLIER_BY_STRIDE.items()
        }
        self.standardize = Standardize(encoder)
        self.stem = encoder.conv_stem
        self.stem_norm = encoder.bn1
        self.stages = encoder.blocks
        self.stride_by_stage = {
            feature_info[stride]["stage"] - 1: stride for stride in decoder_channels
        }

        # The auxiliary branches start at zero, which preserves the pretrained features.
        self.residual: nn.Module | None = None
        self.spectrum: nn.Module | None = None
        self.gaps: nn.Module | None = None
        if residual:
            projection = build_conv(3, self.stem.out_channels, 3, stride=2, bias=False)
            self.residual = nn.Sequential(NoiseResidual(), zero_parameters(projection))
        dct_channels = skip_channels[JPEG_BLOCK_PX]
        if spectrum:
            self.spectrum = _build_dct_branch(BlockSpectrum(), 1, 2 * width, dct_channels)
        if gaps:
            self.gaps = _build_dct_branch(HistogramGaps(), 3, width, dct_channels)

        self.top = build_conv_bn_relu(skip_channels[32], decoder_channels[32], 3)
        self.rises = nn.ModuleList(
            DecoderBlock(
                decoder_channels[2 * stride], skip_channels[stride], decoder_channels[stride]
            )
            for stride in (16, 8, 4)
        )
        self.head = nn.Sequential(build_conv(width, 4, 3), nn.PixelShuffle(2))

    def _extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the encoder's features at strides 4, 8, 16 and 32."""
        x = self.stem(self.standardize(images))
        if self.residual is not None:
            x = x + self.residual(images)
        x = self.stem_norm(x)
        dct_branches = [branch for branch in (self.spectrum, self.gaps) if branch is not None]
        features = []
        for index, stage in enumerate(self.stages):
            x = stage(x)
            if self.stride_by_stage.get(index) == JPEG_BLOCK_PX:
                for branch in dct_branches:
                    x = x + branch(images)
            if index in self.stride_by_stage:
                features.append(x)
        return features

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB images in [0, 1], B×3×H×W, to logits, B×1×H×W."""
        features = self._extract_features(pad_to_multiple(images, max(WIDTH_MULTIPLIER_BY_STRIDE)))
        x = self.top(features.pop())
        for decoder_block in self.rises:
            x = decoder_block(x, features.pop())
        return crop_like(upsample_2x(self.head(x)), images)
