"""Connected components of a binary mask."""

from typing import NamedTuple

import cv2
import numpy as np


class Components(NamedTuple):
    """The 8-connected components of a mask. Component `i` has the label `i + 1`.

    Attributes:
        labels: int32, H×W; 0 is the background.
        boxes: N×4: left, top, width and height in pixels.
        areas: The number of pixels in each component.
    """

    labels: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray


def find_components(mask: np.ndarray) -> Components:
    """Label and measure the components of the boolean `mask`.

    The result equals that of `cv2.connectedComponentsWithStats`, which takes several times as long
    because it updates the statistics at every pixel. Here they are computed from horizontal runs.
    """
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8))
    # With the padding, every row starts and ends in the background, so the transitions alternate.
    padded_mask = np.pad(mask, [(0, 0), (1, 1)])
    transitions = np.flatnonzero(padded_mask[:, 1:] != padded_mask[:, :-1])
    rows, starts = np.divmod(transitions[::2], mask.shape[1] + 1)
    lengths = transitions[1::2] - transitions[::2]
    indices = labels[rows, starts].astype(int) - 1
    lefts, tops = np.full((2, label_count - 1), max(mask.shape))
    rights, bottoms, areas = np.zeros((3, label_count - 1), int)
    np.minimum.at(lefts, indices, starts)
    np.minimum.at(tops, indices, rows)
    np.maximum.at(rights, indices, starts + lengths)
    np.maximum.at(bottoms, indices, rows + 1)
    np.add.at(areas, indices, lengths)
    return Components(labels, np.column_stack([lefts, tops, rights - lefts, bottoms - tops]), areas)
