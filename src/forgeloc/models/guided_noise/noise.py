"""Inputs of the noise branch: guided noise (eq. 2-4) and the alternatives of Table 8.

Each filter maps RGB images in [0, 1], B×3×H×W, to a noise map of the same shape.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from forgeloc.errors import ForgelocError
from forgeloc.models.layers import compute_sobel_magnitude, filter_channels, make_srm_kernels

# The weights of a 5×5 kernel, except for its centre.
BAYAR_WEIGHT_COUNT = 24
MIN_BAYAR_WEIGHT_SUM = 1e-3


def _apply_box_filter(x: Tensor, radius: int) -> Tensor:
    """Return the mean over a square window of `radius` pixels around each pixel."""
    size = 2 * radius + 1
    return filter_channels(x, x.new_full((x.shape[1], 1, size, size), size**-2))


class GuidedResidual(nn.Module):
    """The residual of a self-guided filter, eq. 3.

    The paper specifies neither argument. With the common library default `epsilon=1e-8`, the
    filter would return its input and the residual would be zero.

    Args:
        radius: Window radius in pixels.
        epsilon: Variance below which a window is smoothed.
    """

    def __init__(self, radius: int = 2, epsilon: float = 0.01) -> None:
        super().__init__()
        self.radius = radius
        self.epsilon = epsilon

    def forward(self, images: Tensor) -> Tensor:
        """Return the absolute difference between each channel and its filtered version."""
        mean = _apply_box_filter(images, self.radius)
        variance = _apply_box_filter(images * images, self.radius) - mean * mean
        gain = variance / (variance + self.epsilon)
        mean_gain = _apply_box_filter(gain, self.radius)
        mean_offset = _apply_box_filter((1 - gain) * mean, self.radius)
        return (images - (mean_gain * images + mean_offset)).abs()


class Sobel(nn.Module):
    """The Sobel term of eq. 4, normalized so that it does not dominate the guided residual."""

    def forward(self, images: Tensor) -> Tensor:
        """Return the gradient magnitude of each channel."""
        return compute_sobel_magnitude(images)


class SRM(nn.Module):
    """The three fixed high-pass filters of the Spatial Rich Model."""

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("kernels", make_srm_kernels()[:, None], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Return the response of each filter to the mean of the colour channels."""
        return filter_channels(images.mean(1, keepdim=True).expand_as(images), self.kernels)


class Bayar(nn.Module):
    """Bayar's constrained 5×5 convolution: the centre weight is -1 and the others sum to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.rand(3, 3, BAYAR_WEIGHT_COUNT) / 12)

    def compute_kernels(self) -> Tensor:
        """Return the constrained kernels, 3×3×5×5."""
        weight_sum = self.taps.sum(2, keepdim=True)
        # Division by a sum near zero would diverge; an offset then satisfies the constraint.
        is_scalable = weight_sum.abs() > MIN_BAYAR_WEIGHT_SUM
        scaled = self.taps / weight_sum.where(is_scalable, 1)
        shifted = self.taps + (1 - weight_sum) / BAYAR_WEIGHT_COUNT
        before_centre, after_centre = torch.where(is_scalable, scaled, shifted).chunk(2, dim=2)
        centre = -torch.ones_like(weight_sum)
        return torch.cat([before_centre, centre, after_centre], 2).view(3, 3, 5, 5)

    def forward(self, images: Tensor) -> Tensor:
        """Return the error of predicting each pixel from its neighbours."""
        return F.conv2d(F.pad(images, (2, 2, 2, 2), mode="replicate"), self.compute_kernels())


NOISE_FILTERS = {"guided": GuidedResidual, "sobel": Sobel, "srm": SRM, "bayar": Bayar}


class NoiseExtractor(nn.Module):
    """The sum of the `NOISE_FILTERS` in `filter_names`; `guided` and `sobel` give eq. 4."""

    def __init__(self, filter_names: Sequence[str]) -> None:
        super().__init__()
        if isinstance(filter_names, str) or not set(filter_names) <= set(NOISE_FILTERS):
            raise ForgelocError(
                f"model.noise must be a list of names from {', '.join(NOISE_FILTERS)}, "
                f"got {filter_names!r}"
            )
        self.filters = nn.ModuleList(NOISE_FILTERS[name]() for name in filter_names)

    def forward(self, images: Tensor) -> Tensor:
        """Return the noise map, computed in fp32."""
        with torch.autocast(images.device.type, enabled=False):
            noise_maps = [noise_filter(images.float()) for noise_filter in self.filters]
            return sum(noise_maps[1:], start=noise_maps[0])
