"""An adapter that trains and evaluates the networks of IMDLBenCo, with their own losses.

Ma et al., "IMDL-BenCo: A Comprehensive Benchmark and Codebase for Image Manipulation Detection &
Localization", NeurIPS 2024. The package is optional; see docs/baselines.md.
"""

import logging
from collections.abc import Mapping
from typing import Any, Self

import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torchvision.transforms.functional import normalize

from forgeloc.errors import ForgelocError
from forgeloc.models.imdlbenco_loading import PretrainedWeights, build_zoo_network
from forgeloc.models.imdlbenco_zoo import get_zoo_entry
from forgeloc.models.layers import crop_like
from forgeloc.models.network import Network

log = logging.getLogger(__name__)

_EDGE_KERNEL_SIZE_PX = 7


class IMDLBenCoNetwork(Network):
    """A class of `IMDLBenCo.model_zoo`, with the inputs that IMDLBenCo's datasets give it.

    Args:
        network: The name of the class.
        size: Height and width of its input, in pixels. A smaller image is padded with black.
        pretrained: The fields of `PretrainedWeights`, or False to read and download nothing.
        arguments: Other arguments of the class.
        eval_mode: Whether to stay in evaluation mode while training, which keeps the statistics
            of batch normalization unchanged.
    """

    def __init__(
        self,
        network: str,
        size: int,
        *,
        pretrained: Mapping[str, Any] | bool = False,
        arguments: Mapping[str, Any] | None = None,
        eval_mode: bool = False,
    ) -> None:
        super().__init__()
        if pretrained and not isinstance(pretrained, Mapping):
            raise ForgelocError(
                f"model.pretrained must be false or a mapping, got {pretrained!r}; set "
                "model.pretrained.checkpoint, .backbone or .download"
            )
        weights = PretrainedWeights(**(pretrained if isinstance(pretrained, Mapping) else {}))
        if pretrained and not (weights.checkpoint or weights.has_backbone_weights):
            log.warning(
                "%s starts from random weights, as no key of model.pretrained is set", network
            )
        self.size = size
        self.entry = get_zoo_entry(network)
        self.eval_mode = eval_mode
        self.model = build_zoo_network(network, size, arguments or {}, weights)
        if self.entry.uses_batch_statistics:
            torch.func.replace_all_batch_norm_modules_(self.model)
        self.train()

    def train(self, mode: bool = True) -> Self:  # noqa: FBT001, FBT002
        """Set the training mode, unless `eval_mode` is set."""
        return super().train(mode and not self.eval_mode)

    def _run_model(self, images: Tensor, masks: Tensor, edge_masks: Tensor) -> dict[str, Any]:
        """Return the output dictionary of the IMDLBenCo network, at `size`×`size`."""
        height, width = images.shape[-2:]
        if max(height, width) > self.size:
            raise ForgelocError(
                f"an input of {width}×{height} pixels exceeds model.size={self.size}; "
                "set model.size instead of input.size"
            )
        images, masks, edge_masks = (
            F.pad(x, (0, self.size - width, 0, self.size - height)).contiguous()
            for x in (images, masks, edge_masks)
        )
        return self.model(
            image=normalize(images, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
            mask=masks,
            edge_mask=edge_masks,
            label=masks.amax((1, 2, 3)).long(),
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return the logits `mask`, B×1×H×W, and `label`, B, if the network has an image score."""
        # The networks always compute their loss, so they require targets.
        empty_masks = torch.zeros_like(images[:, :1])
        is_grad_enabled = torch.is_grad_enabled()
        # MVSSNet replaces a parameter's data in each pass; an inference tensor could not train.
        with torch.inference_mode(mode=False), torch.set_grad_enabled(is_grad_enabled):
            outputs = self._run_model(images, empty_masks, empty_masks)
        probabilities = {"mask": crop_like(outputs["pred_mask"], images)}
        if self.entry.has_image_score:
            probabilities["label"] = outputs["pred_label"]
        return {name: value.logit(eps=1e-7) for name, value in probabilities.items()}

    def compute_loss_terms(self, images: Tensor, masks: Tensor) -> dict[str, Tensor]:
        """Return the network's own loss for RGB images in [0, 1] and 0/1 masks, B×1×H×W."""
        from IMDLBenCo.transforms import EdgeMaskGenerator

        edge_masks = EdgeMaskGenerator(_EDGE_KERNEL_SIZE_PX)(masks.cpu().numpy())
        outputs = self._run_model(images, masks, masks.new_tensor(edge_masks))
        return {"imdlbenco": outputs["backward_loss"]}
