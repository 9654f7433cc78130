"""IMDLBenCo's workloads: a script for the interpreter of a separate environment, without forgeloc.

Each function takes the directory that `inputs.write_inputs` filled.
"""
# mypy: ignore-errors

from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from timer import TimedFunction, serve_workload


def _read_tensor(path: Path) -> torch.Tensor:
    """Read an 8-bit image as a tensor in [0, 1], H×W or H×W×3."""
    return torch.tensor(np.array(Image.open(path))) / 255


def prepare_scoring(input_directory: Path, *, size: int) -> TimedFunction:
    """Return a function that computes F1, IoU and AUC of a `size`×`size` map."""
    from IMDLBenCo.evaluation import PixelAUC, PixelF1, PixelIOU

    prediction = _read_tensor(input_directory / f"map_{size}/a.png")[None, None]
    ground_truth = _read_tensor(input_directory / f"mask_{size}/a.png")[None, None]
    metrics = [PixelF1(), PixelIOU(), PixelAUC()]
    return lambda: [
        metric.batch_update(predict=prediction, mask=ground_truth) for metric in metrics
    ]


def prepare_loading(
    input_directory: Path, *, dataset_name: str, size: int, worker_count: int
) -> TimedFunction:
    """Return a function that loads one epoch of augmented `size`×`size` images."""
    import albumentations as A
    from IMDLBenCo.datasets import ManiDataset

    # IMDLBenCo pins albumentations 1.3, but also runs with 2, which renamed this argument.
    border_key = "mode" if A.__version__.startswith("1.") else "border_mode"
    affine = A.Affine(
        scale=(0.8, 1.2), keep_ratio=True, rotate=(-15, 15), **{border_key: cv2.BORDER_REFLECT_101}
    )
    dataset = ManiDataset(
        str(input_directory / dataset_name),
        is_resizing=True,
        output_size=(size, size),
        common_transforms=A.Compose([A.HorizontalFlip(), A.VerticalFlip(), affine]),
    )
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_size=8,
        shuffle=True,
        num_workers=worker_count,
        persistent_workers=worker_count > 0,
    )
    return lambda: list(loader)


def prepare_prediction(input_directory: Path) -> TimedFunction:
    """Return a function that reads a 512×512 image and runs an untrained SparseViT on it."""
    from IMDLBenCo.model_zoo import SparseViT

    network = SparseViT().eval()

    @torch.inference_mode()
    def predict_map() -> object:
        images = _read_tensor(input_directory / "forged.jpg").permute(2, 0, 1)[None]
        return network(images, torch.zeros_like(images[:, :1]))["pred_mask"].numpy()

    return predict_map


WORKLOADS = {
    "scoring": prepare_scoring,
    "loading": prepare_loading,
    "prediction": prepare_prediction,
}

if __name__ == "__main__":
    serve_workload(WORKLOADS)
