"""Collections of authentic photos, with optional object masks for synthesis."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from forgeloc.data.layouts.casia import add_casia_sources
from forgeloc.data.layouts.naming import is_in_mask_directory, make_subdirectory_key
from forgeloc.data.pairing import MASK_NAME_RULES, Pairing, pair_by_subdirectory, pair_files
from forgeloc.data.sample import AUTHENTIC, Listing, Sample
from forgeloc.errors import ForgelocError
from forgeloc.imaging.io import find_images, open_image
from forgeloc.imaging.masks import read_mask

_VOC_MASK_DIRECTORY = "segmentationobject"
# The palette index of the unlabelled band around each object.
_VOC_VOID_LABEL = 255


def _create_listing(images: Sequence[Path], pairing: Pairing) -> Listing:
    """List `images` as authentic, with the object masks of `pairing`."""
    samples = [
        add_casia_sources(Sample(path, AUTHENTIC, object_mask=pairing.pairs.get(path)))
        for path in images
    ]
    # An image without an object mask is valid: its regions are generated.
    pairing.unpaired = []
    return Listing(samples, pairing.list_problems())


def read_photos(root: Path, mask_root: Path | None = None) -> Listing:
    """List all images under `root` as authentic.

    Args:
        root: Directory that is searched recursively.
        mask_root: Directory of object masks that are named like the images. By default, any mask
            directory under `root`, such as `masks/`.

    Raises:
        ForgelocError: There are masks, but none matches an image.
    """
    paths = find_images(root)
    nested_masks = [path for path in paths if is_in_mask_directory(path, root)]
    masks = find_images(mask_root) if mask_root else nested_masks
    images = sorted(set(paths) - set(masks) - set(nested_masks))
    roots = dict.fromkeys(images, root) | dict.fromkeys(masks, mask_root or root)
    pairing = pair_by_subdirectory(
        images,
        masks,
        MASK_NAME_RULES,
        lambda path: make_subdirectory_key(path.parent.relative_to(roots[path])),
    )
    if (masks or mask_root) and not pairing.pairs:
        raise ForgelocError(
            f"no mask in {mask_root or root} matches the name of an image in {root}"
        )
    return _create_listing(images, pairing)


def _read_directory_pair(root: Path, image_directory: str, mask_directory: str) -> Listing:
    """List the images and object masks in the directories with these lower-case names."""
    paths = find_images(root)
    images = [path for path in paths if path.parent.name.lower() == image_directory]
    masks = [path for path in paths if path.parent.name.lower() == mask_directory]
    return _create_listing(images, pair_files(images, masks, MASK_NAME_RULES))


def read_voc(root: Path) -> Listing:
    """List PASCAL VOC, of which only the segmentation subset has object masks."""
    return _read_directory_pair(root, "jpegimages", _VOC_MASK_DIRECTORY)


def read_duts(root: Path) -> Listing:
    """List the training set of the DUTS salient-object dataset."""
    return _read_directory_pair(root, "duts-tr-image", "duts-tr-mask")


def _fill_void_labels(labels: np.ndarray) -> np.ndarray:
    """Give each void pixel of a VOC mask the label of the nearest labelled pixel."""
    is_void = labels == _VOC_VOID_LABEL
    if is_void.all():
        return np.zeros_like(labels)
    # OpenCV numbers the labelled pixels from 1, in row-major order.
    _, nearest_numbers = cv2.distanceTransformWithLabels(
        is_void.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return cv2.medianBlur(labels[~is_void][nearest_numbers - 1], 3)


def read_object_labels(path: Path) -> np.ndarray:
    """Return the object index of each pixel (H×W; 0 is the background), or raise `FileError`.

    The objects are the palette indices of a VOC mask, or the connected components of any other.
    """
    if path.parent.name.lower() == _VOC_MASK_DIRECTORY:
        image, _ = open_image(path)
        if image.mode == "P":
            return _fill_void_labels(np.asarray(image))
    return cv2.connectedComponents(read_mask(path).view(np.uint8))[1]
