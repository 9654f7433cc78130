"""Package a `vit_lora` run: `python package_semantic.py RUN OUTPUT.onnx PHOTO_DIR`.

In the export, the adapters are merged into the backbone, and its matrix products are quantized to
int8, with ranges from the photos in PHOTO_DIR, which are not test images. OUTPUT.ckpt holds only
the trained weights, in fp16, and serves to continue the training.
"""

import math
import sys
from pathlib import Path

import torch
from torch import nn

from forgeloc.export.exporter import convert_to_onnx, save_export
from forgeloc.export.matrix_quantization import quantize_matrix_products
from forgeloc.imaging.io import find_images, read_image
from forgeloc.inference.metadata import METADATA_KEY
from forgeloc.inference.registry import resolve_checkpoint_path
from forgeloc.inference.torch_backend import ADAPTERS_KEY, get_adapter_weights, load_checkpoint
from forgeloc.localizers.tiled import Scaling
from forgeloc.models.vit_lora import LoRA

CALIBRATION_IMAGE_COUNT = 32


def merge_adapters(network: nn.Module) -> None:
    """Replace each `LoRA` in `network` with one linear layer that computes the same function."""
    for name, module in list(network.named_modules()):
        if isinstance(module, LoRA):
            module.frozen.weight.data += module.up.weight.data @ module.down.weight.data
            network.set_submodule(name, module.frozen)


def package_semantic(run: str, output: str, photo_directory: str) -> None:
    """Write the export of `run` to `output`, and its adapters beside it."""
    paths = find_images(Path(photo_directory))
    if not paths:
        raise SystemExit(f"{photo_directory}: no images to calibrate the quantization on")
    paths = paths[:: math.ceil(len(paths) / CALIBRATION_IMAGE_COUNT)]
    metadata, network = load_checkpoint(resolve_checkpoint_path(run))
    adapters = {
        name: tensor.half() if tensor.ndim > 1 else tensor
        for name, tensor in get_adapter_weights(network).items()
    }
    output_path = Path(output)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    checkpoint = {ADAPTERS_KEY: adapters, METADATA_KEY: metadata.to_dict()}
    if metadata.network.get("pretrained"):  # a random backbone cannot be restored by its name
        torch.save(checkpoint, output_path.with_suffix(".ckpt"))
    merge_adapters(network)
    model = convert_to_onnx(metadata, network)
    scaling = Scaling.from_settings(metadata.input)
    batches = [scaling(read_image(path))[None] for path in paths]
    quantize_matrix_products(model, batches)
    save_export(metadata, model, output_path)


if __name__ == "__main__":
    package_semantic(*sys.argv[1:])
