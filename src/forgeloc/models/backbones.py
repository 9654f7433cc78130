"""Construction of timm backbones, their input normalization and static padding."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import timm
import torch
import torch.nn.functional as F
from huggingface_hub.constants import HF_HUB_CACHE
from timm.layers import Conv2dSame
from torch import Tensor, nn

from forgeloc.errors import ForgelocError


@contextmanager
def report_weight_errors(name: str) -> Iterator[None]:
    """Convert a failure to download or read the pretrained weights `name` to a `ForgelocError`."""
    try:
        yield
    except (ForgelocError, TypeError):  # A TypeError is an invalid argument of the network.
        raise
    except Exception as error:  # HTTP clients, safetensors and pickle have unrelated classes.
        raise ForgelocError(
            f"cannot load the pretrained weights of {name}: {type(error).__name__}: {error}\n"
            "  If the download was interrupted, run the command again. If the file is corrupt, "
            f"delete the model's directory in {HF_HUB_CACHE}\n"
            "  model.pretrained=false trains from scratch"
        ) from error


def create_backbone(name: str, *, pretrained: bool, **options: Any) -> Any:
    """Create the timm model `name`, passing `options` to `timm.create_model`.

    Raises:
        ForgelocError: `name` is not in timm's registry, or the weights cannot be loaded.
    """
    # A prefix such as `hf-hub:` would let a checkpoint trigger a download from any repository.
    if ":" in name or not timm.is_model(name):
        raise ForgelocError(f"model.backbone must be the name of a timm model, got {name!r}")
    try:
        with report_weight_errors(name) if pretrained else nullcontext():
            return timm.create_model(name, pretrained=pretrained, **options)
    except RuntimeError as error:
        raise ForgelocError(f"cannot build the backbone {name}: {error}") from error


class Standardize(nn.Module):
    """Normalization with the channel means and standard deviations of a backbone's pretraining."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(backbone.pretrained_cfg[name])[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        """Standardize RGB images in [0, 1], B×3×H×W."""
        return (images - self.mean) / self.std


class StaticSamePaddingConv(nn.Module):
    """A convolution with the parameters of `layer` and constant, asymmetric "same" padding."""

    def __init__(self, layer: Conv2dSame) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = layer.bias
        self.groups = layer.groups
        self.stride = layer.stride
        total_padding = layer.kernel_size[0] - layer.stride[0]
        leading_padding = total_padding // 2
        trailing_padding = total_padding - leading_padding
        self.padding = (leading_padding, trailing_padding, leading_padding, trailing_padding)

    def forward(self, x: Tensor) -> Tensor:
        """Convolve `x`, whose height and width must be multiples of the stride."""
        padded = F.pad(x, self.padding)
        return F.conv2d(padded, self.weight, self.bias, self.stride, groups=self.groups)


def replace_dynamic_padding(backbone: nn.Module) -> None:
    """Replace each `Conv2dSame` in `backbone` with a `StaticSamePaddingConv`.

    timm computes TensorFlow-style padding from each input's size, which stalls the ONNX exporter.
    The outputs are unchanged for images whose height and width are multiples of every stride.
    """
    for name, layer in list(backbone.named_modules()):
        if isinstance(layer, Conv2dSame):
            backbone.set_submodule(name, StaticSamePaddingConv(layer))
