"""Loss terms and their weighted sum.

Except for `Contrastive`, each term takes logits and 0/1 targets, both B×1×H×W, and returns a
scalar. Run configs store the class paths and constructor arguments of this module.
"""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from forgeloc.errors import ForgelocError

EPSILON = 1e-6
# Horizontal derivative kernels; the transpose of each is the vertical derivative.
EDGE_KERNELS = {
    "k3": [[-1.0, 0, 1]],
    "k5": [[-1.0, -0.5, 0, 0.5, 1]],
    "sobel": [[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]],
}
TARGET_KINDS = ("mask", "edge", "label", "confidence")
PEAK_WINDOW_PX = 16
# The distance transform takes this many times the memory of its input.
_DISTANCE_CHUNK_COLUMNS = 8
_BOUNDARY_WINDOW_PX = 7
_TOP_K_WINDOW_PX = 8
# An image with at most this many forged pixels counts as authentic in `TopK`.
_MAX_AUTHENTIC_AREA_PX = 30


class BCE(nn.Module):
    """Binary cross-entropy, averaged over pixels.

    Args:
        balanced: Give both classes of a batch the same total weight, as PSCC-Net does.
        boundary_weight: Additional weight of a pixel, per unit of difference between its label and
            the mean label of its 7×7 neighbourhood.
    """

    def __init__(self, *, balanced: bool = False, boundary_weight: float = 0) -> None:
        super().__init__()
        self.balanced = balanced
        self.boundary_weight = boundary_weight

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss; a batch that contains only one class is not reweighted."""
        weight = None
        if self.balanced:
            forged_fraction = target.mean()
            weight = 0.5 * (target / forged_fraction + (1 - target) / (1 - forged_fraction))
            # A Python branch on a tensor's value would synchronize with the GPU.
            weight = torch.where((forged_fraction > 0) & (forged_fraction < 1), weight, 1)
        if self.boundary_weight:
            local_mean = F.avg_pool2d(
                target, _BOUNDARY_WINDOW_PX, 1, _BOUNDARY_WINDOW_PX // 2, count_include_pad=False
            )
            boundary_factor = 1 + self.boundary_weight * (local_mean - target).abs()
            weight = boundary_factor if weight is None else weight * boundary_factor
        return F.binary_cross_entropy_with_logits(logits, target, weight)


class Focal(nn.Module):
    """Focal loss (Lin et al. 2017).

    Args:
        alpha: Weight of forged pixels; authentic pixels have the weight 1 - `alpha`.
        gamma: Exponent that down-weights well-classified pixels.
    """

    def __init__(self, alpha: float = 0.25, gamma: float = 2) -> None:
        super().__init__()
        if not 0 <= alpha <= 1:
            raise ForgelocError(f"the focal loss's alpha must be in [0, 1], got {alpha}")
        self.alpha = alpha
        self.gamma = gamma

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss, averaged over pixels."""
        return sigmoid_focal_loss(logits, target, self.alpha, self.gamma, reduction="mean")


class Dice(nn.Module):
    """Soft Dice loss: one minus the soft F1 score of each image.

    Args:
        smoothing: Added to the numerator and the denominator, in pixels.
    """

    def __init__(self, smoothing: float = 0) -> None:
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the mean over the images that have a forged region, or 0 if none has."""
        probabilities = logits.sigmoid().flatten(1)
        labels = target.flatten(1)
        is_forged = labels.amax(1)
        intersection = (probabilities * labels).sum(1)
        total = probabilities.sum(1) + labels.sum(1)
        dice = (2 * intersection + self.smoothing) / (total + self.smoothing + EPSILON)
        return ((1 - dice) * is_forged).sum() / is_forged.sum().clamp(min=1)


def _apply_kernel(maps: Tensor, kernel: Tensor) -> Tensor:
    """Correlate `maps` (B×1×H×W) with a 2-D kernel, keeping their size."""
    row_padding, column_padding = (size // 2 for size in kernel.shape)
    # Zero padding would create a false edge along the image border.
    padding = (column_padding, column_padding, row_padding, row_padding)
    return F.conv2d(F.pad(maps, padding, mode="replicate"), kernel[None, None])


def _compute_edge_magnitude(maps: Tensor, kernel: Tensor) -> Tensor:
    """Return the gradient magnitude of `maps` (B×1×H×W), flattened to B×HW."""
    squared_magnitude = _apply_kernel(maps, kernel) ** 2 + _apply_kernel(maps, kernel.T) ** 2
    return (squared_magnitude + EPSILON).sqrt().flatten(1)


class EdgeDice(nn.Module):
    """Multi-scale Edge Dice loss (ME-Dice), AMSEANet eq. 25-28.

    A map and its inverse have the same edges, so this term must be combined with BCE.

    The published form is not a true Dice score: edge magnitudes exceed 1 while the denominator is
    linear, so the loss can be negative, and on an empty mask it rewards a false positive region.

    Args:
        kernels: Names from `EDGE_KERNELS`.
        squared: Use a squared denominator, which is not from the paper. The loss is then in
            [0, 1], and 0 exactly where the edges agree.
    """

    def __init__(self, kernels: Sequence[str] = ("k3", "k5"), *, squared: bool = False) -> None:
        super().__init__()
        if not kernels or not set(kernels) <= set(EDGE_KERNELS):
            raise ForgelocError(
                f"the edge loss's kernels must be a non-empty list of {', '.join(EDGE_KERNELS)}, "
                f"got {kernels}"
            )
        for name in kernels:
            self.register_buffer(name, torch.tensor(EDGE_KERNELS[name]), persistent=False)
        self.squared = squared

    def _compute_dice(self, predicted_edges: Tensor, target_edges: Tensor) -> Tensor:
        """Return the Dice score of each image from edge magnitudes (B×HW)."""
        if not self.squared:
            intersection = (predicted_edges * target_edges).sum(1)
            total = (predicted_edges + target_edges).sum(1)
            return (2 * intersection + EPSILON) / (total + EPSILON)
        # A uniform region has the magnitude sqrt(EPSILON); shift it to 0.
        predicted_edges = predicted_edges - EPSILON**0.5
        target_edges = target_edges - EPSILON**0.5
        intersection = (predicted_edges * target_edges).sum(1)
        total = (predicted_edges**2 + target_edges**2).sum(1)
        return (2 * intersection + 1) / (total + 1)

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss, averaged over kernels and images."""
        probabilities = logits.sigmoid()
        kernels = [kernel.to(logits) for kernel in self.buffers()]
        scores = [
            self._compute_dice(
                _compute_edge_magnitude(probabilities, kernel),
                _compute_edge_magnitude(target, kernel),
            )
            for kernel in kernels
        ]
        return 1 - torch.stack(scores).mean()


def _compute_distance_to(is_source: Tensor) -> Tensor:
    """Return each pixel's Euclidean distance to the nearest true pixel of `is_source`, B×H×W.

    Unlike SciPy's transform, it needs no copy to the CPU. Without a true pixel it is infinite.
    """
    height, width = is_source.shape[1:]
    rows = torch.arange(height, dtype=torch.float32, device=is_source.device)[:, None]
    columns = torch.arange(width, dtype=torch.float32, device=is_source.device)
    row_above = torch.where(is_source, rows, -torch.inf).cummax(1).values
    row_below = torch.where(is_source, rows, torch.inf).flip(1).cummin(1).values.flip(1)
    vertical_squares = torch.minimum(rows - row_above, row_below - rows).square()
    horizontal_squares = (columns[:, None] - columns).square()
    squares = vertical_squares
    for start in range(0, width, _DISTANCE_CHUNK_COLUMNS):
        chunk = slice(start, start + _DISTANCE_CHUNK_COLUMNS)
        candidates = vertical_squares[:, :, chunk, None] + horizontal_squares[chunk]
        squares = torch.minimum(squares, candidates.amin(2))
    return squares.sqrt()


def _compute_signed_distance(masks: Tensor) -> Tensor:
    """Return the distance to the boundary of `masks`: negative inside, 0 for a uniform mask."""
    distances = torch.where(masks, 1 - _compute_distance_to(~masks), _compute_distance_to(masks))
    return distances.nan_to_num(posinf=0, neginf=0)


class Boundary(nn.Module):
    """Boundary loss (Kervadec et al. 2019), a baseline in AMSEANet's Table 5."""

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the mean of probability × signed distance in pixels, which can be negative."""
        return (logits.sigmoid()[:, 0] * _compute_signed_distance(target[:, 0] > 0.5)).mean()


class ActiveContour(nn.Module):
    """Active contour loss (Chen et al. 2019), a baseline in AMSEANet's Table 5."""

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the contour length plus both region terms, with means for the paper's sums."""
        probabilities = logits.sigmoid()
        gradient_x = probabilities.diff(dim=3)[..., :-1, :]
        gradient_y = probabilities.diff(dim=2)[..., :-1]
        contour_length = (gradient_x**2 + gradient_y**2 + 1e-8).sqrt().mean()
        inside_error = (probabilities * (target - 1) ** 2).mean()
        outside_error = ((1 - probabilities) * target**2).mean()
        return contour_length + inside_error + outside_error


def _compute_peak_window_mean(maps: Tensor) -> Tensor:
    """Return, per image, the largest mean over half-overlapping windows of `PEAK_WINDOW_PX`."""
    window_means = F.avg_pool2d(maps, PEAK_WINDOW_PX, PEAK_WINDOW_PX // 2, ceil_mode=True)
    return window_means.amax((1, 2, 3))


class Peak(nn.Module):
    """Image-level loss that suppresses false alarms on authentic images.

    The verdict depends on the highest-scoring region of a map, which a mean over all pixels
    barely penalizes. Logits are averaged over windows because a single pixel decides no verdict.
    """

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the BCE between the peak window means of `logits` and of `target`."""
        return F.binary_cross_entropy_with_logits(
            _compute_peak_window_mean(logits), _compute_peak_window_mean(target)
        )


class TopK(nn.Module):
    """Image-level BCE on the mean of the highest logits, after 8×8 average pooling.

    Args:
        fraction: The fraction of the pooled logits that is averaged.
    """

    def __init__(self, fraction: float = 0.0025) -> None:
        super().__init__()
        self.fraction = fraction

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss, averaged over images."""
        pooled = F.avg_pool2d(logits, _TOP_K_WINDOW_PX, ceil_mode=True).flatten(1)
        top_logits = pooled.topk(max(1, round(pooled.shape[1] * self.fraction))).values
        is_forged = target.sum((1, 2, 3)) > _MAX_AUTHENTIC_AREA_PX
        return F.binary_cross_entropy_with_logits(top_logits.mean(1), is_forged.to(logits))


class Contrastive(nn.Module):
    """Contrastive loss on pairs of block embeddings, AISMSNet eq. 2-3.

    Args:
        margin: Distance beyond which a pair of different blocks has no loss.
        squared: Square each pair's loss, as the usual form does; the paper does not.
    """

    def __init__(self, margin: float = 2, *, squared: bool = False) -> None:
        super().__init__()
        self.margin = margin
        self.exponent = 2 if squared else 1

    def forward(
        self, suspect_embeddings: Tensor, reference_embeddings: Tensor, is_different: Tensor
    ) -> Tensor:
        """Return the mean loss of embeddings (B×E) with labels (B) that are 1 for a difference."""
        difference = suspect_embeddings.float() - reference_embeddings.float()
        # Without the epsilon, the gradient for identical blocks would not be finite.
        distance = (difference.square().sum(1) + 1e-12).sqrt()
        hinge = (self.margin - distance).clamp(min=0)
        return (torch.where(is_different.bool(), hinge, distance) ** self.exponent).mean()


def _resize_target(target: Tensor, logits: Tensor) -> Tensor:
    """Downsample a 0/1 `target` to the size of `logits` by majority vote."""
    if logits.shape == target.shape:
        return target
    return (F.adaptive_avg_pool2d(target, (logits.shape[2], logits.shape[3])) >= 0.5).float()


def _make_edge_target(masks: Tensor, logits: Tensor) -> Tensor:
    """Return the band around the boundary of `masks`: their dilation minus their erosion."""
    dilated, negative_eroded = (
        F.max_pool2d(maps, _BOUNDARY_WINDOW_PX, 1, _BOUNDARY_WINDOW_PX // 2)
        for maps in (masks, -masks)
    )
    # A majority vote would erase the band at a coarse scale.
    return F.adaptive_max_pool2d(dilated + negative_eroded, (logits.shape[2], logits.shape[3]))


def _make_target(kind: str, masks: Tensor, logits: Tensor, mask_logits: Tensor) -> Tensor:
    """Derive the target `kind` from `masks`, in the shape of `logits`."""
    if kind == "edge":
        return _make_edge_target(masks, logits)
    if kind == "label":
        return masks.amax((2, 3), keepdim=True).expand_as(logits)
    if kind == "confidence":
        # The probability that the network assigns to the true class, as in TruFor.
        errors = (mask_logits.detach().float().sigmoid() - _resize_target(masks, mask_logits)).abs()
        return F.adaptive_avg_pool2d(1 - errors, (logits.shape[2], logits.shape[3]))
    return _resize_target(masks, logits)


class Objective(nn.Module):
    """A set of named, weighted loss terms.

    Args:
        terms: Loss modules by name.
        weights: Weights by name, for `terms` and for the network's regularizers. A weight of 0
            disables its term.
        outputs: The name of the network output that each term takes; by default "mask".
        targets: One of `TARGET_KINDS` for each output; by default the output's name.

    Raises:
        ForgelocError: A term has no weight, all terms have the weight 0, or an entry of `outputs`
            or `targets` is invalid.
    """

    def __init__(
        self,
        terms: Mapping[str, nn.Module],
        weights: Mapping[str, float],
        outputs: Mapping[str, str] | None = None,
        targets: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        outputs, targets = outputs or {}, targets or {}
        if unweighted_names := sorted(set(terms) - set(weights)):
            raise ForgelocError(
                "loss.weights must have an entry for every term of loss.terms, "
                f"got none for {', '.join(unweighted_names)}"
            )
        if unknown_names := set(outputs) - set(terms):
            raise ForgelocError(f"loss.outputs.{min(unknown_names)} is not a key of loss.terms")
        if unknown_names := set(targets) - {"mask", *outputs.values()}:
            raise ForgelocError(f"loss.targets.{min(unknown_names)} is not a value of loss.outputs")
        self.terms = nn.ModuleDict({name: term for name, term in terms.items() if weights[name]})
        if not self.terms:
            raise ForgelocError(
                f"loss.weights must be non-zero for at least one term, got {dict(weights)}"
            )
        self.weights = dict(weights)
        self.outputs = {name: outputs.get(name, "mask") for name in self.terms}
        self.targets = {output: targets.get(output, output) for output in self.outputs.values()}
        for output, kind in self.targets.items():
            if kind not in TARGET_KINDS:
                raise ForgelocError(
                    f"loss.targets.{output} must be one of {', '.join(TARGET_KINDS)}, got {kind!r}"
                )

    def _pair_with_targets(
        self, output: str, scales: Sequence[Mapping[str, Tensor]], masks: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """Return the logits of `output` and their target, for each scale that has this output."""
        kind = self.targets[output]
        pairs = [
            (scale[output].float(), _make_target(kind, masks, scale[output], scale["mask"]))
            for scale in scales
            if output in scale
        ]
        if not pairs:
            raise ForgelocError(f"loss.outputs names {output!r}, which the network does not return")
        return pairs

    def forward(
        self,
        outputs: Sequence[Tensor | Mapping[str, Tensor]],
        target: Tensor,
        regularizers: Mapping[str, Tensor],
    ) -> dict[str, Tensor]:
        """Return each weighted term by name, summed over the network's output scales.

        Args:
            outputs: For each scale, the mask's logits or several by name, each B×1×h×w.
            target: 0/1 masks, B×1×H×W.
            regularizers: Scalars by name; those without a weight are ignored.
        """
        scales = [{"mask": scale} if isinstance(scale, Tensor) else scale for scale in outputs]
        # Half precision would round the epsilons to zero and overflow the sums.
        with torch.autocast(target.device.type, enabled=False):
            masks = target.float()
            pairs = {name: self._pair_with_targets(name, scales, masks) for name in self.targets}
            values = {
                name: torch.stack([term(*pair) for pair in pairs[self.outputs[name]]]).sum()
                for name, term in self.terms.items()
            }
        values |= {name: value for name, value in regularizers.items() if self.weights.get(name)}
        return {name: self.weights[name] * value for name, value in values.items()}
