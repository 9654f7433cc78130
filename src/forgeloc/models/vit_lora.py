"""A frozen self-supervised vision transformer with low-rank adapters and a convolutional head."""

import torch
from torch import Tensor, nn

from forgeloc.errors import ForgelocError
from forgeloc.models.backbones import Standardize, create_backbone
from forgeloc.models.layers import (
    build_conv,
    build_conv_bn_relu,
    crop_like,
    pad_to_multiple,
    resize_like,
)
from forgeloc.models.network import Network

# Number of evenly spaced transformer blocks whose outputs the head receives.
FEATURE_BLOCK_COUNT = 4


class LoRA(nn.Module):
    """Low-rank adaptation (Hu et al. 2021): a frozen linear layer plus a learned low-rank term."""

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Return the frozen layer's output plus the low-rank term, which is initially zero."""
        return self.frozen(x) + self.up(self.down(x))


def add_lora_adapters(blocks: nn.Module, rank: int) -> None:
    """Wrap every linear layer inside `blocks` in a `LoRA` of rank `rank`."""
    for parent in list(blocks.modules()):
        if hasattr(parent, "qkv_bias_separate"):
            # Otherwise EVA and BEiT blocks read the layer's weight directly and skip the adapter.
            parent.qkv_bias_separate = True  # type: ignore[assignment]
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                setattr(parent, name, LoRA(child, rank))


class ViTLoRA(Network):
    """A ViT that classifies patches, and a convolutional head that refines the region boundaries.

    Args:
        backbone: Name of a plain ViT in timm.
        pretrained: Download the backbone's pretrained weights.
        rank: Rank of the adapters.
        width: Number of channels in the head at patch resolution; finer layers have an eighth.
        train_patch_embedding: Train the backbone's patch embedding too.
        head_bias: If set, the initial bias of the logits, such as the log odds of a forged pixel.
        head_gain: The initial scale of the head's last batch normalization. A larger one allows
            confident logits earlier in training.
    """

    bf16_inference = True

    def __init__(
        self,
        backbone: str = "vit_small_patch14_dinov2.lvd142m",
        *,
        pretrained: bool = False,
        rank: int = 16,
        width: int = 128,
        train_patch_embedding: bool = False,
        head_bias: float | None = None,
        head_gain: float = 1,
    ) -> None:
        super().__init__()
        if rank < 1:
            raise ForgelocError(f"model.rank must be at least 1, got {rank}")
        if width < 8:
            raise ForgelocError(f"model.width must be at least 8, got {width}")
        try:
            self.vit = create_backbone(
                backbone, pretrained=pretrained, num_classes=0, dynamic_img_size=True
            )
            self.patch_size = self.vit.patch_embed.patch_size[0]
            depth = len(self.vit.blocks)
        except (TypeError, AttributeError) as error:
            raise ForgelocError(
                f"model.backbone must be a plain ViT that accepts any image size, got {backbone!r}"
            ) from error
        self.standardize = Standardize(self.vit)
        self.vit.requires_grad_(requires_grad=False)
        self.vit.patch_embed.requires_grad_(train_patch_embedding)
        add_lora_adapters(self.vit.blocks, rank)
        self.feature_indices = sorted(
            {
                (depth * (index + 1) - 1) // FEATURE_BLOCK_COUNT
                for index in range(FEATURE_BLOCK_COUNT)
            }
        )
        fine_channels = width // 8
        self.coarse = nn.Sequential(
            build_conv_bn_relu(len(self.feature_indices) * self.vit.embed_dim, width, 1),
            build_conv_bn_relu(width, width, 3),
            # Each patch predicts a 4×4 pattern, which interpolation could not recover.
            build_conv(width, 16 * fine_channels, 1),
            nn.PixelShuffle(4),
        )
        self.detail = nn.Sequential(
            build_conv(3, fine_channels, 3, stride=2),
            nn.ReLU(),
            build_conv_bn_relu(fine_channels, fine_channels, 3),
        )
        self.head = nn.Sequential(
            build_conv_bn_relu(2 * fine_channels, fine_channels, 3),
            build_conv_bn_relu(fine_channels, fine_channels, 3),
            build_conv(fine_channels, 1, 1),
        )
        nn.init.constant_(self.head.get_parameter("1.1.weight"), head_gain)
        if head_bias is not None:
            nn.init.constant_(self.head.get_parameter("2.bias"), head_bias)

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB images in [0, 1], B×3×H×W, to logits, B×1×H×W."""
        padded = self.standardize(pad_to_multiple(images, self.patch_size))
        block_outputs = self.vit.forward_intermediates(
            padded, indices=self.feature_indices, norm=True, intermediates_only=True
        )
        fine_features = self.detail(padded)
        coarse_features = resize_like(self.coarse(torch.cat(block_outputs, 1)), fine_features)
        logits = resize_like(self.head(torch.cat([coarse_features, fine_features], 1)), padded)
        return crop_like(logits, images)
