"""IMDLBenCo's counterpart of `forgeloc predict`: a script for its interpreter, without forgeloc.

Usage: imdlbenco_predict.py NETWORK PHOTO_DIRECTORY OUTPUT_DIRECTORY
"""
# mypy: ignore-errors

import sys
from pathlib import Path

import cv2
import torch
from IMDLBenCo import model_zoo

# The input size of SparseViT and Mesorch.
INPUT_SIZE_PX = (512, 512)


@torch.inference_mode()
def write_maps(network_name: str, photo_directory: Path, output_directory: Path) -> None:
    """Write an 8-bit PNG map at each photo's size. The weights are untrained, at equal cost."""
    network = getattr(model_zoo, network_name)().eval()
    output_directory.mkdir()
    for path in sorted(photo_directory.iterdir()):
        photo = cv2.imread(str(path))
        pixels = cv2.cvtColor(cv2.resize(photo, INPUT_SIZE_PX), cv2.COLOR_BGR2RGB)
        images = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous() / 255
        outputs = network(images, torch.zeros_like(images[:, :1]), label=torch.zeros(1))
        levels = (255 * outputs["pred_mask"][0, 0]).byte().numpy()
        forgery_map = cv2.resize(levels, photo.shape[1::-1])
        cv2.imwrite(str(output_directory / f"{path.stem}.png"), forgery_map)


if __name__ == "__main__":
    write_maps(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
