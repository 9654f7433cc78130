"""A sample as a detector receives it: decoded with its file's properties, and possibly attacked."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from forgeloc.data.sample import Sample
from forgeloc.imaging.attacks import ATTACK_KINDS, Attack, AttackResult
from forgeloc.imaging.io import DecodedImage, load_image_input


def _decode_attack_result(result: AttackResult) -> DecodedImage:
    """Return what `predict` would read from the attacked image's file."""
    if result.encoded is None:
        return DecodedImage(result.image)
    return load_image_input(result.encoded)


@dataclass(frozen=True)
class LoadedSample:
    """The inputs of one prediction, and its ground truth.

    The images keep their files' properties, such as the JPEG quality, as the verdict depends on
    them.

    Attributes:
        sample: The record of the image.
        image: The image under test.
        ground_truth: bool, H×W.
        reference: The original image, if it was requested and the sample has one.
        attacked_image: The attack's output, if it replaced `image`.
        attacked_reference: The attack's output, if it replaced `reference`.
    """

    sample: Sample
    image: DecodedImage
    ground_truth: np.ndarray
    reference: DecodedImage | None
    attacked_image: AttackResult | None = None
    attacked_reference: AttackResult | None = None

    @classmethod
    def load(cls, sample: Sample, *, with_reference: bool) -> Self:
        """Read the sample's files. An authentic image is its own reference."""
        image = load_image_input(sample.image)
        ground_truth = sample.load_mask(image.pixels.shape)
        reference = None
        if with_reference and sample.has_original:
            reference = load_image_input(sample.original) if sample.original else image
        return cls(sample, image, ground_truth, reference)

    def apply_attack(self, attack: Attack) -> Self:
        """Return a copy with the image degraded, or the reference for a `reference_*` attack."""
        if attack.kind is None:
            return self
        if not attack.kind.startswith("reference_"):
            result = attack(self.image.pixels, self.ground_truth)
            image = _decode_attack_result(result)
            return replace(self, image=image, ground_truth=result.mask, attacked_image=result)
        if self.reference is None:
            return self
        degrade = ATTACK_KINDS[attack.kind].apply
        result = degrade(self.reference.pixels, self.ground_truth, attack.level)
        return replace(self, reference=_decode_attack_result(result), attacked_reference=result)
