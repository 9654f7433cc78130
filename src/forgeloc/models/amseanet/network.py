"""AMSEANet's encoder-decoder.

The paper gives no widths or depths; the defaults reproduce its parameter count (docs/models.md).
"""

import torch
from torch import Tensor, nn

from forgeloc.errors import ForgelocError
from forgeloc.models.amseanet.blocks import CSDRF, MGFA
from forgeloc.models.amseanet.efe import EFE, AdaptiveSmoothFilter
from forgeloc.models.layers import (
    Float32Conv2d,
    build_conv,
    build_conv_bn,
    build_conv_bn_relu,
    crop_like,
    pad_to_multiple,
    resize_like,
)
from forgeloc.models.network import Network

LEVEL_COUNT = 5
INITIAL_RESIDUAL_GAIN = 0.2
# Negative, because most pixels are authentic.
INITIAL_OUTPUT_BIAS = -1.5
# Large weights keep the first optimizer steps from disturbing the zero sum of the stem's high-pass
# kernels. The BatchNorm after them cancels the gain.
HIGH_PASS_GAIN = 50
# RGB weights of luma, red minus luma, and blue minus luma.
OPPONENT_COLOUR_WEIGHTS = ((0.3, 0.59, 0.11), (0.7, -0.59, -0.11), (-0.3, -0.59, 0.89))


@torch.no_grad()
def _build_stem(channels: int) -> nn.Sequential:
    """Build the first layer, with three quarters of its kernels initialized as high-pass."""
    # bf16 would break the zero sum of the kernels, and its rounding error on a bright pixel is as
    # large as the artifacts that they detect.
    stem_conv = Float32Conv2d(3, channels, 3, padding=1, bias=False)
    # Random kernels would respond to the scene content and not to those artifacts.
    for index, kernel in enumerate(stem_conv.weight[channels // 4 :]):
        high_pass = kernel[0] - kernel[0].mean(index % 2, keepdim=True)
        rgb_weights = kernel.new_tensor(OPPONENT_COLOUR_WEIGHTS[index % 3])
        kernel.copy_(HIGH_PASS_GAIN * rgb_weights[:, None, None] * high_pass)
    return nn.Sequential(stem_conv, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


class BasicBlock(nn.Module):
    """The residual block of ResNet-18."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *build_conv_bn_relu(in_channels, out_channels, 3),
            *build_conv_bn(out_channels, out_channels, 3),
        )
        nn.init.constant_(self.residual[-1].get_parameter("weight"), INITIAL_RESIDUAL_GAIN)
        self.shortcut = (
            nn.Identity()
            if in_channels == out_channels
            else build_conv_bn(in_channels, out_channels, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map B×`in_channels`×H×W to B×`out_channels`×H×W."""
        return (self.residual(x) + self.shortcut(x)).relu()


class AMSEANet(Network):
    """A U-Net of five levels, each with twice the channels of the previous one.

    Args:
        width: Number of channels at the first level, a multiple of 4.
        csdrf: Apply `CSDRF` after the stem.
        esffm: Include `ESFFM` in the encoder's `EFE` blocks.
        mgfa: Apply `MGFA` to the skip connections.
        fusion: Name of the frequency fusion in `ESFFM` (Table 6).
        mgfa_relu: Apply the ReLU of eq. 5 in `MGFA`.
    """

    # The gates multiply features, which gives them too large a range for 8 bits.
    fp32_module_names = ("csdrf", "head")
    compile_on_cpu = True
    bf16_inference = True

    def __init__(
        self,
        width: int = 48,
        *,
        csdrf: bool = True,
        esffm: bool = True,
        mgfa: bool = True,
        fusion: str = "paper",
        mgfa_relu: bool = True,
    ) -> None:
        super().__init__()
        if width < 4 or width % 4:
            raise ForgelocError(f"model.width must be a positive multiple of 4, got {width}")
        level_channels = [width * 2**level for level in range(LEVEL_COUNT)]
        skip_channels = level_channels[:-1]
        fusion_name = str(fusion) if esffm else None
        self.stem = _build_stem(width)
        self.csdrf = CSDRF(width) if csdrf else nn.Identity()
        self.encoder = nn.ModuleList(
            nn.Sequential(
                nn.MaxPool2d(2) if level > 0 else nn.Identity(),
                BasicBlock(channels // 2 if level > 0 else channels, channels),
                BasicBlock(channels, channels),
                EFE(channels, fusion_name) if level < LEVEL_COUNT - 1 else nn.Identity(),
            )
            for level, channels in enumerate(level_channels)
        )
        self.mgfa: nn.ModuleList | None = None
        if mgfa:
            self.mgfa = nn.ModuleList(MGFA(channels, relu=mgfa_relu) for channels in skip_channels)
        self.decoder = nn.ModuleList(
            BasicBlock(3 * channels, channels) for channels in skip_channels
        )
        self.head = build_conv(width, 1, 1)
        nn.init.constant_(self.head.get_parameter("bias"), INITIAL_OUTPUT_BIAS)

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB images in [0, 1], B×3×H×W, to logits, B×1×H×W."""
        # The stem's high-pass filters respond to differences that bf16 would round.
        with torch.autocast(images.device.type, enabled=False):
            x = self.stem(pad_to_multiple(images, 2 ** (LEVEL_COUNT - 1)))
        x = self.csdrf(x)
        encoder_outputs = []
        for stage in self.encoder:
            x = stage(x)
            encoder_outputs.append(x)
        for level in reversed(range(LEVEL_COUNT - 1)):
            skip = encoder_outputs[level]
            if self.mgfa is not None:
                skip = self.mgfa[level](skip, encoder_outputs[level + 1])
            x = self.decoder[level](torch.cat([resize_like(x, skip), skip], 1))
        return crop_like(self.head(x), images)

    def compute_regularizers(self) -> dict[str, Tensor]:
        """Return eq. 24 as `gaussian`, averaged over the adaptive filters if there are any."""
        values = [
            module.compute_regularizer()
            for module in self.modules()
            if isinstance(module, AdaptiveSmoothFilter)
        ]
        return {"gaussian": torch.stack(values).mean()} if values else {}
