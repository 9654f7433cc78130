"""The segmentation architectures of `segmentation_models_pytorch`, with a timm encoder."""

from collections.abc import Mapping
from typing import Any

import timm
from torch import Tensor

from forgeloc.errors import ForgelocError
from forgeloc.models.backbones import Standardize, create_backbone
from forgeloc.models.layers import crop_like, pad_to_multiple
from forgeloc.models.network import Network

_SIZE_MULTIPLE_PX = 32
# The library passes unknown arguments to timm, where they could select a file or a download.
_ARGUMENT_PREFIXES = ("decoder_", "encoder_depth", "encoder_output_", "img_size", "upsampling")


class SMPNetwork(Network):
    """An encoder-decoder network of `segmentation_models_pytorch` (smp), for images of any size.

    Args:
        architecture: The name of an smp class, such as Unet, DeepLabV3Plus or Segformer.
        backbone: The name of a timm model.
        pretrained: Whether to download the backbone's weights.
        arguments: Other arguments of the smp class, such as `decoder_channels`.
    """

    bf16_inference = True

    def __init__(
        self,
        architecture: str,
        backbone: str,
        *,
        pretrained: bool = False,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        try:
            import segmentation_models_pytorch as smp
        except ImportError as error:
            raise ForgelocError(
                f'model=smp requires `pip install ".[baselines]"` in the forgeloc clone: {error}'
            ) from error
        arguments = arguments or {}
        # A prefix such as `hf-hub:` would let a checkpoint trigger a download from any repository.
        if ":" in backbone or not timm.is_model(backbone):
            raise ForgelocError(
                f"model.backbone must be the name of a timm model, got {backbone!r}"
            )
        if architecture.lower() not in smp.MODEL_ARCHITECTURES_MAPPING:
            names = ", ".join(cls.__name__ for cls in smp.MODEL_ARCHITECTURES_MAPPING.values())
            raise ForgelocError(f"model.architecture must be one of {names}, got {architecture!r}")
        for name in arguments:
            if not name.startswith(_ARGUMENT_PREFIXES):
                raise ForgelocError(
                    f"model.arguments.{name} is not supported; expected a name that starts with "
                    f"one of {', '.join(_ARGUMENT_PREFIXES)}"
                )
        if pretrained:
            # Fills the cache, so that a failed download is not reported as an unsuitable backbone.
            create_backbone(backbone, pretrained=True)
        try:
            self.model = smp.create_model(
                architecture, f"tu-{backbone}", pretrained or None, **arguments
            )
        except (ValueError, RuntimeError) as error:
            raise ForgelocError(
                f"cannot build model.architecture={architecture} with model.backbone={backbone}: "
                f"{error}"
            ) from error
        self.standardize = Standardize(self.model.encoder.model)

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB images in [0, 1], B×3×H×W, to forgery logits, B×1×H×W."""
        padded = pad_to_multiple(self.standardize(images), _SIZE_MULTIPLE_PX)
        return crop_like(self.model(padded), images)
