"""The walk-through's network: one encoder, with a head for the mask and one for the image label."""

import torch.nn.functional as F
from torch import Tensor, nn


class TwoHeads(nn.Module):
    """A small convolutional network.

    Args:
        width: The number of feature channels.
        high_pass: Whether to subtract the local mean from the input; the ablation turns it off.
    """

    def __init__(self, width: int, *, high_pass: bool) -> None:
        super().__init__()
        self.high_pass = high_pass
        self.encoder = nn.Sequential(
            nn.Conv2d(3, width, 3, stride=2, padding=1),
            nn.GroupNorm(1, width),
            nn.ReLU(),
            nn.Conv2d(width, width, 5, stride=2, padding=2),
            nn.ReLU(),
        )
        self.mask_head = nn.Conv2d(width, 1, 3, padding=1)
        self.label_head = nn.Linear(width, 1)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Map RGB images in [0, 1], B×3×H×W, to the logits `mask`, B×1×H×W, and `label`, B×1."""
        if self.high_pass:
            images = images - F.avg_pool2d(images, 3, 1, padding=1, count_include_pad=False)
        features = self.encoder(images)
        return {
            "mask": F.interpolate(self.mask_head(features), images.shape[-2:], mode="bilinear"),
            "label": self.label_head(features.amax((2, 3))),
        }
