"""NumPy and SciPy reference implementations of layers, on C×H×W arrays."""

import cv2
import numpy as np
import torch
from scipy.ndimage import correlate


def randomize_weights(module):
    """Return `module` in float64 and evaluation mode, with no weight at its initial 0 or 1."""
    torch.manual_seed(0)
    module = module.double().eval()
    for name, tensor in module.state_dict().items():
        if name.endswith(("_var", "temperature")):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.uniform_(-0.5, 0.5)
    return module


def to_numpy(tensor):
    return tensor.detach().numpy()


def run_module(module, *arrays, **options):
    """Run a PyTorch module on unbatched arrays."""
    return to_numpy(module(*(torch.tensor(array)[None] for array in arrays), **options)[0])


def correlate_channels(x, weights, bias, dilation=1):
    """Apply zero-padded weights, out×in×k×k; one input channel per output means depthwise."""
    size = (weights.shape[-1] - 1) * dilation + 1
    dilated_weights = np.zeros((*weights.shape[:2], size, size))
    dilated_weights[..., ::dilation, ::dilation] = weights
    is_depthwise = weights.shape[1] == 1 < len(x)
    output_channels = [
        sum(
            correlate(x[out_index if is_depthwise else in_index], kernel, mode="constant")
            for in_index, kernel in enumerate(kernels)
        )
        for out_index, kernels in enumerate(dilated_weights)
    ]
    return np.stack(output_channels) + np.reshape(bias, (-1, 1, 1))


def apply_conv(layer, x):
    bias = 0 if layer.bias is None else to_numpy(layer.bias)
    output = correlate_channels(x, to_numpy(layer.weight), bias, layer.dilation[0])
    return output[:, :: layer.stride[0], :: layer.stride[0]]


def _normalize_channels(layer, x, mean, variance):
    weight = to_numpy(layer.weight)[:, None, None]
    bias = to_numpy(layer.bias)[:, None, None]
    return (x - mean) / np.sqrt(variance + layer.eps) * weight + bias


def apply_batch_norm(layer, x):
    mean = to_numpy(layer.running_mean)[:, None, None]
    variance = to_numpy(layer.running_var)[:, None, None]
    return _normalize_channels(layer, x, mean, variance)


def apply_layer_norm(layer, x):
    return _normalize_channels(layer, x, x.mean(0), x.var(0))


def apply_relu(x):
    return np.maximum(x, 0)


def compute_spatial_mean(x):
    return x.mean((1, 2), keepdims=True)


def upsample_2x(x):
    return np.stack([cv2.resize(channel, None, fx=2, fy=2) for channel in x])
