"""The single path from an image to its map and verdict, for validation, testing and prediction."""

import io
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from forgeloc.errors import ForgelocError, Refused
from forgeloc.files import compute_sha256
from forgeloc.imaging.io import DecodedImage, ImageInput, load_image_input
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.prediction import Prediction, build_prediction
from forgeloc.inference.registry import (
    BASELINES,
    DEFAULT_MODEL,
    build_localizer,
    is_fusion_path,
    load_fusion,
    load_network,
    resolve_model_path,
)
from forgeloc.inference.reliability import get_reliability_warnings
from forgeloc.inference.shared_context import SharedContext
from forgeloc.inference.tasks import Localizer
from forgeloc.localizers.copy_source import find_copy_sources
from forgeloc.localizers.localization import Localization
from forgeloc.localizers.registration import AlignedPair, register_reference, stretch_reference
from forgeloc.localizers.tiled import ForwardFunction
from forgeloc.provenance.reader import read_provenance_report

# Keyed by `ModelMetadata.reference`.
_ALIGNMENT_FUNCTIONS = {"register": register_reference, "stretch": stretch_reference}
# The entries of a fusion model's `input` that name its networks.
_STREAM_KEYS = ("artifact", "semantic")


@cache
def _get_blas_thread_pools() -> ThreadpoolController:
    """Return the pthreads-based BLAS pools, which NumPy uses."""
    return ThreadpoolController().select(threading_layer="pthreads")


def _release_blas_control() -> None:
    """Let any thread set the next BLAS limit."""
    # threadpoolctl 3.8 silently ignores every thread but the one that set a limit first, until
    # that thread leaves a `with` block. This block changes no limit.
    with _get_blas_thread_pools().limit(limits=None):
        pass


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The thread that exits may differ from the one that entered."""
    limiter = _get_blas_thread_pools().limit(limits=1)
    _release_blas_control()
    try:
        yield
    finally:
        limiter.restore_original_limits()
        _release_blas_control()


# After a matrix product, BLAS threads busy-wait for 0.1 s on cores that the network needs.
_SINGLE_BLAS_THREAD = SharedContext(_limit_blas_threads)


def _find_copy_sources(labels: np.ndarray, **inputs: Any) -> dict[int, np.ndarray]:
    """Run the source search, which a `Prediction` defers, with one BLAS thread."""
    with _SINGLE_BLAS_THREAD:
        return find_copy_sources(labels, **inputs)


def _pair_inputs(
    images: Iterable[ImageInput], references: Iterable[ImageInput | None] | None
) -> Iterator[tuple[ImageInput, ImageInput | None]]:
    """Yield each image with its reference, and validate both arguments of `predict_batch`."""
    for name, inputs in (("images", images), ("references", references)):
        # An H×W×3 array would otherwise pass as a sequence of grey images.
        is_rgb_array = isinstance(inputs, np.ndarray) and inputs.shape[2:] in ((3,), (4,))
        if is_rgb_array or isinstance(inputs, str | bytes | Path | io.IOBase):
            raise ForgelocError(
                f"{name}: expected an iterable of images, got one {type(inputs).__name__}"
            )
    if references is None:
        yield from ((image, None) for image in images)
        return
    missing: Any = object()
    for image, reference in itertools.zip_longest(images, references, fillvalue=missing):
        if image is missing or reference is missing:
            raise ForgelocError("images and references must have the same length")
        yield image, reference


class Detector:
    """A model with its preprocessing and calibration. Create one with `Detector.load`.

    Args:
        metadata: Describes the localizer, the reference alignment and the calibration.
        forward: Runs the network on a uint8 batch, B×H×W×C; None for a baseline.
        model_path: The checkpoint or export that the weights were loaded from, if any.
        localizer: Replaces the localizer that is otherwise built around `forward`.

    Raises:
        ForgelocError: `metadata` has an unknown localizer or alignment, or invalid settings.
    """

    def __init__(
        self,
        metadata: ModelMetadata,
        forward: ForwardFunction | None = None,
        model_path: Path | None = None,
        localizer: Localizer | None = None,
    ) -> None:
        if metadata.reference not in (None, *_ALIGNMENT_FUNCTIONS):
            raise ForgelocError(
                f"reference must be register or stretch, got {metadata.reference!r}"
            )
        self.metadata = metadata
        self.model_path = model_path
        self.localizer = localizer or build_localizer(metadata, forward)
        self._forward = forward

    @classmethod
    def load(cls, name_or_path: str | Path = DEFAULT_MODEL, device: str | None = None) -> Self:
        """Load a detector.

        Args:
            name_or_path: The name of a shipped model or a baseline, a run directory, a checkpoint
                or an ONNX export.
            device: A PyTorch device name, such as "cpu" or "cuda:1"; by default an accelerator, if
                the model's backend has one. A shipped network runs in PyTorch if ONNX Runtime has
                no provider for `device`. Baselines always run on the CPU.

        Raises:
            ForgelocError: There is no such model or device, or the file cannot be loaded.
        """
        if name_or_path in BASELINES:
            return cls(BASELINES[str(name_or_path)])
        model_path = resolve_model_path(name_or_path)
        if is_fusion_path(model_path):
            metadata, localizer = load_fusion(model_path, device)
            return cls(metadata, model_path=model_path, localizer=localizer)
        return cls(*load_network(model_path, device), model_path)

    @property
    def needs_reference(self) -> bool:
        """Whether `predict` requires the original image as `reference`."""
        return self.metadata.reference is not None

    def compute_model_sha256(self) -> str | None:
        """Return the SHA-256 hex digest of `model_path`, or None if there is no such file."""
        return compute_sha256(self.model_path) if self.model_path else None

    def compute_stream_sha256(self) -> dict[str, str] | None:
        """Return the SHA-256 hex digest of each network of a fusion model; otherwise None."""
        if not (self.model_path and is_fusion_path(self.model_path)):
            return None
        directory = self.model_path.parent
        return {key: compute_sha256(directory / self.metadata.input[key]) for key in _STREAM_KEYS}

    def replace_alignment(self, alignment: str) -> Self:
        """Return a copy that aligns references by `alignment`, "register" or "stretch"."""
        metadata = replace(self.metadata, reference=alignment)
        return type(self)(metadata, self._forward, self.model_path)

    def align_reference(self, image: np.ndarray, reference: np.ndarray | None) -> AlignedPair:
        """Align `reference` with `image`; both are uint8 RGB, and their sizes may differ.

        Raises:
            Refused: `reference` is None, or cannot be registered to `image`.
        """
        if reference is None:
            raise Refused(f"{self.metadata.model} needs the original image as a reference")
        return _ALIGNMENT_FUNCTIONS[self.metadata.reference or "register"](image, reference)

    def predict(self, image: ImageInput, reference: ImageInput | None = None) -> Prediction:
        """Compute the forgery map and the verdict of one image.

        Args:
            image: A path, the bytes of a file, a binary file object, a Pillow image, or uint8
                pixels: RGB (H×W×3), RGBA or greyscale.
            reference: The original image, in the same forms. Unless `needs_reference`, it is
                ignored with a `UserWarning`.

        Raises:
            Refused: A required reference is missing or shows another scene, or the network's
                output is not finite.
            ForgelocError: An input is unreadable, or has an unsupported type or shape.
        """
        decoded_image = load_image_input(image)
        decoded_reference = None
        if self.needs_reference and reference is not None:
            decoded_reference = load_image_input(reference)
        elif reference is not None:
            message = f"reference is ignored: {self.metadata.model} is a blind detector"
            warnings.warn(message, stacklevel=2)
        with _SINGLE_BLAS_THREAD:
            localization, pair = self._run_localizer(decoded_image, decoded_reference)
            provenance = read_provenance_report(decoded_image)
            reliability_warnings = get_reliability_warnings(decoded_image, decoded_reference, pair)
        if not np.isfinite(localization.probabilities).all():
            raise Refused(f"{self.metadata.model} produced a map that is not finite")
        return build_prediction(
            localization,
            decoded_image,
            self.metadata,
            path=os.fspath(image) if isinstance(image, str | Path) else None,
            pair=pair,
            provenance=provenance,
            warnings=reliability_warnings,
            find_sources=partial(
                _find_copy_sources,
                image=pair.image if pair else decoded_image.pixels,
                reference=pair.reference if pair else None,
                matches=localization.matches,
            ),
        )

    def predict_batch(
        self,
        images: Iterable[ImageInput],
        references: Iterable[ImageInput | None] | None = None,
        on_error: Callable[[int, ForgelocError], object] | None = None,
    ) -> Iterator[Prediction]:
        """Yield the prediction of each image in order, and read the next one only on demand.

        Args:
            images: Any number of inputs of `predict`.
            references: One reference per image.
            on_error: Called with the index and the error of each image that fails, which then
                yields nothing. If None, the error is raised.

        Raises:
            ForgelocError: `images` is a single image, or `references` has another length.
        """
        for index, (image, reference) in enumerate(_pair_inputs(images, references)):
            try:
                prediction = self.predict(image, reference)
            except ForgelocError as error:
                if on_error is None:
                    raise
                on_error(index, error)
            else:
                yield prediction

    def _run_localizer(
        self, image: DecodedImage, reference: DecodedImage | None
    ) -> tuple[Localization, AlignedPair | None]:
        """Return the localizer's result, and the aligned pair if the model takes a reference."""
        pair = None
        if self.needs_reference:
            pair = self.align_reference(image.pixels, reference.pixels if reference else None)
        result = (
            self.localizer(pair.image, pair.reference) if pair else self.localizer(image.pixels)
        )
        return result if isinstance(result, Localization) else Localization(result), pair
