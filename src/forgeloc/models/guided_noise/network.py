"""The guided-noise network, eq. 1: two backbones, then FAM, ARPM and SCCM at four scales."""

import math
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from forgeloc.errors import ForgelocError
from forgeloc.models.backbones import Standardize, create_backbone, replace_dynamic_padding
from forgeloc.models.guided_noise.blocks import (
    ARPM,
    FAM,
    INITIAL_TEMPERATURE,
    SCCM,
    DynamicConv,
    SumFusion,
)
from forgeloc.models.guided_noise.noise import NoiseExtractor
from forgeloc.models.layers import crop_like, pad_to_multiple, resize_like
from forgeloc.models.network import Network

# One value per scale, from fine to coarse.
SCCM_PATCH_SIZES = (4, 2, 2, 1)
PSCC_STRIDES = (1, 2, 4, 8)


class BackboneBranch(nn.Module):
    """A timm backbone, truncated after its fourth feature map.

    Attributes:
        feature_channels: Number of channels of each feature map, from fine to coarse.
        feature_strides: Stride of each feature map, in pixels.
    """

    def __init__(self, name: str, *, pretrained: bool) -> None:
        super().__init__()
        options: dict[str, object] = {"out_indices": (0, 1, 2, 3)}
        if name.startswith("hrnet"):
            options = {"out_indices": (1, 2, 3, 4), "feature_location": ""}
        self.backbone = create_backbone(name, pretrained=pretrained, features_only=True, **options)
        replace_dynamic_padding(self.backbone)
        self.standardize = Standardize(self.backbone)
        feature_info = self.backbone.feature_info.get_dicts()
        self.feature_channels = [info["num_chs"] for info in feature_info]
        self.feature_strides = [info["reduction"] for info in feature_info]
        if "stage" in feature_info[-1] and hasattr(self.backbone, "blocks"):
            # timm builds and runs EfficientNet's unused last stage, which has 73% of its weights.
            self.backbone.blocks = self.backbone.blocks[: feature_info[-1]["stage"]]

    def forward(self, images: Tensor) -> list[Tensor]:
        """Map images, B×3×H×W, to four feature maps, from fine to coarse."""
        return self.backbone(self.standardize(images))


class GuidedNoiseNet(Network):
    """A two-branch network, RGB and noise, that refines its mask from coarse to fine.

    Args:
        backbone: Name of the timm model for both branches.
        pretrained: Download the backbone's pretrained weights.
        noise: Names of the filters whose sum is the noise branch's input; empty omits the branch.
        fusion: How the features of the branches are combined, `fam` or `sum`.
        arpm: Apply `ARPM` at each scale.
        pscc_sizes: Upsample the features to strides 1, 2, 4 and 8, as PSCC-Net does.
        anneal_epochs: Number of epochs over which the temperature of `DynamicConv` falls to 1.
    """

    bf16_inference = True

    def __init__(
        self,
        backbone: str = "tf_efficientnetv2_s.in21k_ft_in1k",
        *,
        pretrained: bool = False,
        noise: Sequence[str] = ("guided", "sobel"),
        fusion: str = "fam",
        arpm: bool = True,
        pscc_sizes: bool = False,
        anneal_epochs: float = 10,
    ) -> None:
        super().__init__()
        if fusion not in ("fam", "sum"):
            raise ForgelocError(f"model.fusion must be fam or sum, got {fusion!r}")
        self.rgb = BackboneBranch(backbone, pretrained=pretrained)
        self.noise: nn.Module | None = None
        if noise:
            # A shared backbone would mix the BatchNorm statistics of RGB and noise inputs.
            self.noise = nn.Sequential(
                NoiseExtractor(noise), BackboneBranch(backbone, pretrained=pretrained)
            )
        feature_channels = self.rgb.feature_channels
        self.fuse = nn.ModuleList(
            FAM(channels) if noise and fusion == "fam" else SumFusion()
            for channels in feature_channels
        )
        self.arpm = nn.ModuleList(
            ARPM(channels) if arpm else nn.Identity() for channels in feature_channels
        )
        self.sccm = nn.ModuleList(map(SCCM, feature_channels, SCCM_PATCH_SIZES))
        self.output_strides = PSCC_STRIDES if pscc_sizes else self.rgb.feature_strides
        patch_sizes_px = [
            stride * patch_size
            for stride, patch_size in zip(self.rgb.feature_strides, SCCM_PATCH_SIZES, strict=True)
        ]
        self.size_multiple = math.lcm(*patch_sizes_px)
        self.anneal_epochs = anneal_epochs

    def _compute_scale_logits(self, images: Tensor) -> list[Tensor]:
        """Return logits from coarse to fine; each scale's mask gates the features of the next."""
        features = self.rgb(images)
        if self.noise is not None:
            features = [
                fuse(rgb_features, noise_features)
                for fuse, rgb_features, noise_features in zip(
                    self.fuse, features, self.noise(images), strict=True
                )
            ]
        scale_logits: list[Tensor] = []
        for scale in reversed(range(len(features))):
            x = self.arpm[scale](features[scale])
            scale_factor = self.rgb.feature_strides[scale] / self.output_strides[scale]
            if scale_factor != 1:
                x = F.interpolate(x, scale_factor=scale_factor, mode="bilinear")
            if scale_logits:
                x = x * resize_like(scale_logits[-1].sigmoid(), x)
            scale_logits.append(self.sccm[scale](x))
        return scale_logits

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB images in [0, 1], B×3×H×W, to the finest scale's logits, resized to B×1×H×W."""
        padded = pad_to_multiple(images, self.size_multiple)
        return crop_like(resize_like(self._compute_scale_logits(padded)[-1], padded), images)

    def forward_multiscale(self, images: Tensor) -> list[Tensor]:
        """Return the logits of all four scales, from coarse to fine, each at its stride."""
        height, width = images.shape[-2:]
        scale_logits = self._compute_scale_logits(pad_to_multiple(images, self.size_multiple))
        return [
            logits[..., : math.ceil(height / stride), : math.ceil(width / stride)]
            for logits, stride in zip(scale_logits, reversed(self.output_strides), strict=True)
        ]

    def update_annealing(self, elapsed_epochs: float) -> None:
        """Lower the temperature of each `DynamicConv` linearly, to 1 at `anneal_epochs`.

        It never rises, so fine-tuning keeps the temperature that the weights were trained at.
        """
        remaining_fraction = (
            max(0, 1 - elapsed_epochs / self.anneal_epochs) if self.anneal_epochs else 0
        )
        for module in self.modules():
            if isinstance(module, DynamicConv):
                module.temperature.clamp_(max=1 + (INITIAL_TEMPERATURE - 1) * remaining_fraction)
