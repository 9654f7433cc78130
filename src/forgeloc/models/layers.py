"""Layers and tensor operations that several networks use. Feature maps are B×C×H×W."""

from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def _convolve(layer: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve `x` with the stride, zero padding, dilation and groups of `layer`."""
    return F.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)


class Float32Conv2d(nn.Conv2d):
    """A zero-padded convolution that computes in fp32 under autocast.

    Attributes:
        fp32_devices: Device types on which autocast is disabled for this layer.
    """

    fp32_devices: tuple[str, ...] = ("cpu", "cuda")

    def apply_weights(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Convolve `x` with `weight` and `bias`; under autocast the result has autocast's dtype."""
        device_type = x.device.type
        if not (device_type in self.fp32_devices and torch.is_autocast_enabled(device_type)):
            return _convolve(self, x, weight, bias)
        with torch.autocast(device_type, enabled=False):
            fp32_bias = None if bias is None else bias.float()
            output = _convolve(self, x.float(), weight.float(), fp32_bias)
        return output.to(torch.get_autocast_dtype(device_type))

    def forward(self, x: Tensor) -> Tensor:
        """Convolve `x` with this layer's parameters."""
        return self.apply_weights(x, self.weight, self.bias)


class DilatedConv(Float32Conv2d):
    """A dilated 3×3 convolution that preserves the shape of its input."""

    # oneDNN's bf16 weight gradient is wrong for some dilated shapes.
    fp32_devices = ("cpu",)

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__(channels, channels, 3, padding=dilation, dilation=dilation)


def build_conv(
    in_channels: int, out_channels: int, kernel_size: int, *, stride: int = 1, bias: bool = True
) -> nn.Conv2d:
    """Build a convolution whose zero padding preserves the spatial size at stride 1."""
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=bias)


def build_depthwise_conv(channels: int, kernel_size: int) -> nn.Conv2d:
    """Build a depthwise convolution that preserves the shape of its input."""
    layer = Float32Conv2d(
        channels, channels, kernel_size, padding=kernel_size // 2, groups=channels
    )
    # Above 3×3, oneDNN's weight gradient takes three times as long in bf16 as in fp32.
    layer.fp32_devices = ("cpu",) if kernel_size > 3 else ()
    return layer


def build_conv_bn(in_channels: int, out_channels: int, kernel_size: int) -> nn.Sequential:
    """Build a convolution without bias, followed by BatchNorm."""
    return nn.Sequential(
        build_conv(in_channels, out_channels, kernel_size, bias=False), nn.BatchNorm2d(out_channels)
    )


def build_conv_bn_relu(in_channels: int, out_channels: int, kernel_size: int) -> nn.Sequential:
    """Build a convolution without bias, followed by BatchNorm and ReLU."""
    return build_conv_bn(in_channels, out_channels, kernel_size).append(nn.ReLU(inplace=True))


def zero_parameters(layer: ModuleT) -> ModuleT:
    """Set all parameters of `layer` to zero and return it.

    A residual block whose branch ends in such a layer starts as the identity.
    """
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def apply_merged_conv(x: Tensor, layer: nn.Conv2d, pointwise_weight: Tensor) -> Tensor:
    """Apply `layer` and then a 1×1 convolution, computed as one convolution with merged weights.

    Args:
        x: Input features.
        layer: An ungrouped, zero-padded convolution with M output channels and a bias.
        pointwise_weight: Weights of the 1×1 convolution, O×M×1×1.
    """
    assert layer.bias is not None
    # A product of reshaped weights would be equivalent, but the ONNX optimizer wrongly removes
    # those reshapes.
    weight = torch.einsum("om,miyx->oiyx", pointwise_weight.flatten(1), layer.weight)
    bias = (pointwise_weight.flatten(1) @ layer.bias[:, None])[:, 0]
    if isinstance(layer, Float32Conv2d):
        return layer.apply_weights(x, weight, bias)
    return _convolve(layer, x, weight, bias)


def resize_like(x: Tensor, template: Tensor) -> Tensor:
    """Resize `x` bilinearly to the height and width of `template`."""
    if x.shape[-2:] == template.shape[-2:]:
        return x
    return F.interpolate(x, size=template.shape[-2:], mode="bilinear", align_corners=False)


def upsample_2x(x: Tensor) -> Tensor:
    """Double the height and width of `x` bilinearly; in ONNX Runtime, faster than `resize_like`."""
    return F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=False)


def crop_like(x: Tensor, template: Tensor) -> Tensor:
    """Crop `x` at the bottom and right to the height and width of `template`."""
    return x[..., : template.shape[-2], : template.shape[-1]]


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Pad `x` at the bottom and right until its height and width are multiples of `multiple`.

    The border is replicated, because zero padding would add an edge that resembles a splice.
    """
    # This form of rounding up lets the ONNX exporter infer that the result is divisible.
    bottom_padding, right_padding = (
        (size + multiple - 1) // multiple * multiple - size for size in x.shape[-2:]
    )
    return F.pad(x, (0, right_padding, 0, bottom_padding), mode="replicate")


def compute_spatial_mean(x: Tensor) -> Tensor:
    """Apply global average pooling, giving B×C×1×1."""
    return x.mean((2, 3), keepdim=True)


def filter_channels(x: Tensor, kernels: Tensor, bias: Tensor | None = None) -> Tensor:
    """Filter each channel of `x` with its kernel in `kernels` (C×1×k×k), replicating the border."""
    radius = kernels.shape[-1] // 2
    # The gradient of `F.pad` breaks under `torch.compile` in the channels-last format.
    padded = torch.cat([x[..., :1]] * radius + [x] + [x[..., -1:]] * radius, 3)
    padded = torch.cat([padded[:, :, :1]] * radius + [padded] + [padded[:, :, -1:]] * radius, 2)
    return F.conv2d(padded, kernels, bias, groups=x.shape[1])


def make_srm_kernels() -> Tensor:
    """Return the three standard high-pass kernels of the Spatial Rich Model (SRM), 3×5×5."""
    second_order = torch.tensor([1.0, -2, 1])
    kernels = torch.zeros(3, 5, 5)
    kernels[0, 2, 1:4] = second_order / 2
    kernels[1, 1:4, 1:4] = -torch.outer(second_order, second_order) / 4
    top_rows = torch.tensor([[-1.0, 2, -2, 2, -1], [2, -6, 8, -6, 2], [-2, 8, -12, 8, -2]])
    kernels[2] = top_rows[[0, 1, 2, 1, 0]] / 12
    return kernels


def compute_sobel_magnitude(x: Tensor) -> Tensor:
    """Return the Sobel gradient magnitude per channel, scaled so that a unit slope gives 1."""
    # The kernel is created on the device: a copy from the CPU would wait for all queued GPU work.
    derivative = torch.arange(-1, 2, device=x.device).to(x.dtype)
    horizontal_kernel = (2 - derivative.abs())[:, None] * derivative / 8
    gradient_x, gradient_y = (
        filter_channels(x, kernel.repeat(x.shape[1], 1, 1, 1))
        for kernel in (horizontal_kernel, horizontal_kernel.T)
    )
    return (gradient_x * gradient_x + gradient_y * gradient_y + 1e-6).sqrt()
