"""Builders of small images, datasets, configs and models for tests.

PyTorch, Lightning and Hydra are imported inside the functions that use them: importing them takes
seconds, and `conftest.py` imports this module for every test session.
"""

import csv
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

SUBPROCESS_TIMEOUT_SECONDS = 240


def make_image(seed, height=64, width=96):
    """Return a uint8 H×W×3 noise image with detail at three scales, distinct for each seed."""
    rng = np.random.default_rng(seed)
    noise_layers = (
        cv2.resize(rng.normal(0, 28, (height // scale + 2, width // scale + 2, 3)), (width, height))
        for scale in (3, 8, 24)
    )
    return np.clip(128 + sum(noise_layers), 0, 255).astype(np.uint8)


def make_mask(height=64, width=96):
    """Return a boolean H×W mask of a rectangle that no rotation or flip maps onto itself."""
    mask = np.zeros((height, width), bool)
    mask[height // 8 : height // 2, width // 8 : width * 3 // 8] = True
    return mask


def make_forgery(host, mask):
    """Return `host` with the most significant bit of each pixel inside `mask` inverted."""
    return np.where(mask[..., None], host ^ np.uint8(128), host)


def save_image(path, pixels, **options):
    """Write an array or a Pillow image to `path`, creating its directory, and return the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(pixels, np.ndarray):
        pixels = Image.fromarray(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels)
    pixels.save(path, **options)
    return path


def write_folder_dataset(root, forged_seeds, authentic_seeds=()):
    """Write a dataset in the `folder` layout, with one image per seed, and return `root`."""
    for seed in forged_seeds:
        save_image(root / f"images/{seed}.png", make_forgery(make_image(seed), make_mask()))
        save_image(root / f"masks/{seed}.png", make_mask())
    for seed in authentic_seeds:
        save_image(root / f"authentic/{seed}.png", make_image(seed))
    return root


def read_csv_rows(path):
    """Return the rows of a CSV file as dictionaries."""
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_directory_contents(directory):
    """Return the bytes of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def list_problems(dataset):
    """Return the sorted (file name, kind, action) of each problem that the audit reported."""
    return sorted((problem.path.name, problem.kind, problem.action) for problem in dataset.problems)


def compose_config(config_name, *overrides):
    """Return the typed `train` or `evaluate` config for Hydra overrides."""
    from forgeloc.config import compose_evaluate_config, compose_train_config

    compose = {"train": compose_train_config, "evaluate": compose_evaluate_config}[config_name]
    return compose([str(override) for override in overrides])


def build_randomized_module(model_name):
    """Return an untrained LightningModule in eval mode whose maps vary across the image.

    Freshly initialized weights give constant maps, on which a comparison cannot detect an error.
    """
    import torch
    from torch.optim.swa_utils import update_bn

    from forgeloc.data.synthesis.writer import get_demo_image_paths
    from forgeloc.imaging.io import read_image
    from forgeloc.imaging.transforms import resize_image
    from forgeloc.inference.torch_backend import convert_to_input
    from forgeloc.training.builders import build_module

    config = compose_config("train", f"model={model_name}", "budget=smoke")
    module = build_module(config)
    size = config.model.network.get("block", 96)
    # With batch-norm statistics of noise alone, features reach thousands on natural images. An
    # unscaled softmax then amplifies rounding errors, and two runtimes give different maps.
    natural_images = [
        resize_image(read_image(path), (size, size)) for path in get_demo_image_paths()[:4]
    ]
    images = np.stack([*natural_images, *(make_image(seed, size, size) for seed in range(2))])
    if config.reference and config.localizer == "network":
        images = np.concatenate([images, images[::-1]], 3)
    with torch.no_grad():
        for name, parameter in module.network.named_parameters():
            parameter += 0.01 * torch.randn_like(parameter)
            if name.startswith(("arpm", "sccm")) and parameter.ndim == 4:  # no normalization
                parameter *= 2
        update_bn([convert_to_input(torch.tensor(images))], module.network)
    return module.eval()
