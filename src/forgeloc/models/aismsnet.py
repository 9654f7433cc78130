"""AISMSNet: Advanced Image Splicing Manipulation Identification Based on Siamese Networks.

`AISMSNet` is the paper's block encoder. `DenseSiamese` is a variant that is not from the paper.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forgeloc.errors import ForgelocError
from forgeloc.models.layers import (
    build_conv,
    build_conv_bn_relu,
    crop_like,
    pad_to_multiple,
    upsample_2x,
)
from forgeloc.models.network import Network

BLOCK_SIZES_PX = (16, 32, 64, 128)
# The total stride of both encoders.
ENCODER_STRIDE = 16
# Differences of a few grey levels matter, so they are amplified before tanh saturates them.
DIFFERENCE_GAIN = 12


class AISMSNet(Network):
    """The block encoder of the paper's Table 1, which both Siamese branches use.

    Table 1 ends at 256 values, but the text and the sizes of the baselines in Table 3 imply a last
    layer of 2. That gives 105,026 parameters; no interpretation that we tried gives the stated
    5.25 M.

    Args:
        block: Block size in pixels, one of `BLOCK_SIZES_PX`.
        embedding: Number of embedding dimensions.
    """

    def __init__(self, block: int = 32, embedding: int = 2) -> None:
        super().__init__()
        if block not in BLOCK_SIZES_PX:
            raise ForgelocError(f"model.block must be one of {BLOCK_SIZES_PX}, got {block}")
        # Pooling before the ReLU gives the same values with a quarter of the ReLU operations.
        self.layers = nn.Sequential(
            build_conv(3, 64, 3, stride=2),
            nn.MaxPool2d(2),
            nn.ReLU(),
            build_conv(64, 64, 3, stride=2),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(64 * (block // ENCODER_STRIDE) ** 2, 256),
            nn.ReLU(),
            nn.Linear(256, embedding),
        )

    def forward(self, blocks: Tensor) -> Tensor:
        """Map RGB blocks, B×3×`block`×`block`, to embeddings, B×`embedding`."""
        return self.layers(blocks)

    def run_inference(self, images: Tensor) -> Tensor:
        """Return the embeddings of blocks; the block matcher computes the map from them."""
        return self(images)


class DenseSiamese(Network):
    """A U-Net that compares an image with its registered reference at every pixel.

    The U-Net receives only differences between the two, so it cannot learn to flag salient objects.

    Args:
        width: Number of channels at the finest level.
    """

    bf16_inference = True

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        level_channels = [width, 2 * width, 3 * width, 4 * width]
        self.branch = nn.Sequential(
            build_conv(3, width, 5, stride=2), nn.ReLU(), build_conv(width, width, 3)
        )
        self.pixels = build_conv_bn_relu(6, width, 3)
        self.encoder = nn.ModuleList(
            nn.Sequential(
                build_conv_bn_relu(in_channels, out_channels, 3),
                build_conv_bn_relu(out_channels, out_channels, 3),
            )
            for in_channels, out_channels in itertools.pairwise([2 * width, *level_channels])
        )
        self.decoder = nn.ModuleList(
            build_conv_bn_relu(channels + coarser_channels, channels, 3)
            for channels, coarser_channels in itertools.pairwise(level_channels)
        )
        self.head = nn.Sequential(build_conv_bn_relu(2 * width, width, 3), build_conv(width, 1, 1))

    def forward(self, pairs: Tensor) -> Tensor:
        """Map suspect images concatenated with their references, B×6×H×W, to logits, B×1×H×W."""
        suspect, reference = pad_to_multiple(pairs, ENCODER_STRIDE).chunk(2, dim=1)
        difference = (DIFFERENCE_GAIN * (suspect - reference)).tanh()
        pixel_features = self.pixels(torch.cat([difference, difference.abs()], 1))
        suspect_features = self.branch(suspect * 4 - 2)
        reference_features = self.branch(reference * 4 - 2)
        x = torch.cat(
            [F.avg_pool2d(pixel_features, 2), (suspect_features - reference_features).abs()], 1
        )
        skips = []
        for level, stage in enumerate(self.encoder):
            x = stage(F.avg_pool2d(x, 2) if level > 0 else x)
            skips.append(x)
        for level in reversed(range(len(self.decoder))):
            x = self.decoder[level](torch.cat([upsample_2x(x), skips[level]], 1))
        logits = self.head(torch.cat([upsample_2x(x), pixel_features], 1))
        return crop_like(logits, pairs)
