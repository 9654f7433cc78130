"""Search for the region that a forged region was copied from."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import cv2
import numpy as np

from forgeloc.imaging.downscaling import halve_image
from forgeloc.imaging.masks import resize_mask
from forgeloc.imaging.transforms import resize_image, scale_shape
from forgeloc.localizers.region_matching import RegionMatch, find_region_matches, make_search_image

# Only the largest regions are searched, which bounds the time and the memory.
_MAX_REGION_COUNT = 8
# Without a reference, the texture search starts afresh for each region.
_MAX_BLIND_SEARCH_COUNT = 2
_WORKING_SIZE_PX = 768
# A region coincides with one side of a match if they share this fraction of the larger area.
_MIN_MATCH_OVERLAP = 0.25
# Fewer pixels correlate by chance.
_MIN_INTERIOR_AREA_PX = 64
_EROSION_KERNEL = np.ones((5, 5), np.uint8)
# The support of `_extract_texture`.
_TEXTURE_RADIUS_PX = 8
# A blur of this size keeps a region from matching itself.
_ERASURE_WINDOW_PX = (31, 31)
_MIN_CORRELATION = 0.7
# A source must correlate this much better than the reference at the region's own position.
_MIN_CORRELATION_GAIN = 0.15
# Added to the mean energy of the texture, so that a uniform area correlates with nothing.
_ENERGY_FLOOR = 0.02
# An edge or a gradient correlates in many positions, whereas a source is a unique peak.
_PEAK_RADIUS_PX = 4
_MAX_SECOND_PEAK_RATIO = 0.85
_MIN_KEYPOINT_MATCHES = 4
_MAX_DISTANCE_RATIO = 0.8


def _reduce_labels(labels: np.ndarray) -> np.ndarray:
    """Limit a label image to the working size without mixing labels."""
    shape = scale_shape(labels.shape, min(1, _WORKING_SIZE_PX / max(labels.shape)))
    return cv2.resize(labels, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _find_matched_source(region: np.ndarray, matches: Sequence[RegionMatch]) -> np.ndarray | None:
    """Return the other side of the match that coincides best with the boolean `region`."""
    best_overlap, best_source = _MIN_MATCH_OVERLAP, None
    for match in matches:
        resized = resize_mask(region, match.first_region.shape)
        sides = match.first_region, match.second_region
        for copy, source in (sides, sides[::-1]):
            overlap = (resized & copy).sum() / max(resized.sum(), copy.sum())
            if overlap > best_overlap and resized[source].mean() < 0.5:
                best_overlap, best_source = overlap, source
    return best_source


def _extract_texture(grey: np.ndarray) -> np.ndarray:
    """Return a band-pass of `grey` as float32."""
    values = grey.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), 0.8) - cv2.GaussianBlur(values, (0, 0), 2)


class _Correlator:
    """Cross-correlates templates with one float32 image, whose spectrum is computed once."""

    def __init__(self, values: np.ndarray) -> None:
        self._shape = values.shape
        self._padded_shape = [cv2.getOptimalDFTSize(length) for length in values.shape]
        self._spectrum = self._compute_spectrum(values)

    def _compute_spectrum(self, values: np.ndarray) -> np.ndarray:
        padded_values = np.zeros(self._padded_shape, np.float32)
        padded_values[: values.shape[0], : values.shape[1]] = values
        return cv2.dft(padded_values)

    def correlate_template(self, template: np.ndarray) -> np.ndarray:
        """Return the sum of products at each position where `template` is within the image."""
        product = cv2.mulSpectrums(self._spectrum, self._compute_spectrum(template), 0, conjB=True)
        sums = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE)
        row_count, column_count = np.subtract(self._shape, template.shape) + 1
        return sums[:row_count, :column_count]


class _ReferenceSearch:
    """Finds regions of a grey image elsewhere in its aligned grey reference of the same shape."""

    def __init__(self, grey: np.ndarray, reference_grey: np.ndarray) -> None:
        self._grey = grey
        self._reference_grey = reference_grey

    @cached_property
    def _texture(self) -> np.ndarray:
        return _extract_texture(self._grey)

    @cached_property
    def _correlators(self) -> tuple[_Correlator, _Correlator]:
        """For the texture of the reference, and for its energy."""
        texture = _extract_texture(self._reference_grey)
        return _Correlator(texture), _Correlator(texture**2 + _ENERGY_FLOOR)

    def _propose_translations(self, interior: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the best 2×3 translation of the region, plain and mirrored, by correlation."""
        left, top, width, height = cv2.boundingRect(interior)
        box = np.s_[top : top + height, left : left + width]
        weights = interior[box].astype(np.float32)
        template = self._texture[box] * weights
        texture_correlator, energy_correlator = self._correlators
        for sign, origin in ((1, left), (-1, left + width - 1)):
            products = texture_correlator.correlate_template(template[:, ::sign])
            energies = energy_correlator.correlate_template(weights[:, ::sign])
            scores = products / np.sqrt(np.maximum(energies, _ENERGY_FLOOR))
            _, peak_score, _, (x, y) = cv2.minMaxLoc(scores)
            cv2.circle(scores, (x, y), _PEAK_RADIUS_PX, 0, cv2.FILLED)
            if scores.max() < _MAX_SECOND_PEAK_RATIO * peak_score:
                yield np.array([[sign, 0, x - sign * origin], [0, 1, y - top]], float)

    @cached_property
    def _reference_features(self) -> tuple[np.ndarray, np.ndarray]:
        return _detect_features(self._reference_grey)

    def _propose_affine_transforms(self, interior: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the 2×3 transforms that SIFT matches support, plain and mirrored."""
        reference_points, reference_descriptors = self._reference_features
        left, top, width, height = cv2.boundingRect(cv2.dilate(interior, np.ones((25, 25))))
        box = np.s_[top : top + height, left : left + width]
        for sign, origin in ((1, left), (-1, left + width - 1)):
            points, descriptors = _detect_features(
                self._grey[box][:, ::sign].copy(), interior[box][:, ::sign].copy()
            )
            if min(len(points), len(reference_points)) < _MIN_KEYPOINT_MATCHES:
                return
            pairs = [
                (nearest.queryIdx, nearest.trainIdx)
                for nearest, second in cv2.BFMatcher().knnMatch(
                    descriptors, reference_descriptors, 2
                )
                if nearest.distance < _MAX_DISTANCE_RATIO * second.distance
            ]
            if len(pairs) >= _MIN_KEYPOINT_MATCHES:
                indices, reference_indices = np.transpose(pairs)
                matrix, _ = cv2.estimateAffine2D(
                    points[indices] * (sign, 1) + (origin, top), reference_points[reference_indices]
                )
                if matrix is not None:
                    yield matrix

    def _compute_correlation(self, interior: np.ndarray, matrix: np.ndarray) -> float:
        """Correlate the region's texture with that of the reference where `matrix` maps it."""
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        # Only the region's box is warped, with a margin for the texture filter.
        left, top, width, height = cv2.boundingRect(interior)
        right, bottom = left + width + _TEXTURE_RADIUS_PX, top + height + _TEXTURE_RADIUS_PX
        left, top = max(0, left - _TEXTURE_RADIUS_PX), max(0, top - _TEXTURE_RADIUS_PX)
        box = np.s_[top:bottom, left:right]
        is_interior = interior[box] > 0
        box_matrix = np.column_stack([matrix[:, :2], matrix @ (left, top, 1)])
        size = is_interior.shape[::-1]
        warped = cv2.warpAffine(self._reference_grey, box_matrix, size, flags=flags)
        copy, source = self._texture[box][is_interior], _extract_texture(warped)[is_interior]
        energies = [np.mean(values**2) + _ENERGY_FLOOR for values in (copy, source)]
        return float(np.mean(copy * source) / np.sqrt(np.prod(energies)))

    def find_source(self, region: np.ndarray, *, use_keypoints: bool = True) -> np.ndarray | None:
        """Return the source of the boolean `region` at the working size, or None.

        Without `use_keypoints`, only shifted and mirrored copies are found.
        """
        mask = resize_mask(region, self._grey.shape).view(np.uint8)
        interior = cv2.erode(mask, _EROSION_KERNEL)
        if np.count_nonzero(interior) < _MIN_INTERIOR_AREA_PX:
            return None
        own_correlation = self._compute_correlation(interior, np.eye(2, 3))
        threshold = max(_MIN_CORRELATION, own_correlation + _MIN_CORRELATION_GAIN)
        proposers = [self._propose_translations]
        if use_keypoints:
            proposers.append(self._propose_affine_transforms)
        for propose in proposers:
            candidates = [
                (self._compute_correlation(interior, matrix), matrix)
                for matrix in propose(interior)
            ]
            correlation, matrix = max(
                candidates, key=lambda item: item[0], default=(0, np.eye(2, 3))
            )
            if correlation > threshold:
                return cv2.warpAffine(mask, matrix, mask.shape[::-1]).view(bool)
        return None


def _find_source_in_image(region: np.ndarray, grey: np.ndarray) -> np.ndarray | None:
    """Search the rest of `grey` for the boolean `region`; both have the working size."""
    search = _ReferenceSearch(grey, np.where(region, cv2.blur(grey, _ERASURE_WINDOW_PX), grey))
    # SIFT would run on the whole image for each region, and the region matches cover rotations.
    return search.find_source(region, use_keypoints=False)


def _detect_features(
    grey: np.ndarray, mask: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the N×2 positions and the descriptors of the SIFT keypoints within `mask`."""
    sift = cv2.SIFT.create(4000, contrastThreshold=0.01)
    keypoints, descriptors = sift.detectAndCompute(grey, mask)
    return np.array([keypoint.pt for keypoint in keypoints]), descriptors


def find_copy_sources(
    labels: np.ndarray,
    image: np.ndarray,
    reference: np.ndarray | None,
    matches: Sequence[RegionMatch] | None,
) -> dict[int, np.ndarray]:
    """Return a boolean mask of the source for each of the largest regions that is a copy.

    Args:
        labels: The forged regions, int32, H×W; 0 is the background.
        image: uint8 RGB, at any resolution.
        reference: The original, aligned with `image`, if there is one.
        matches: The region matches in `image`; if None, they are searched for.

    Returns:
        H×W masks by label. A source excludes its own region, but may overlap another one.
    """
    reduced_labels = _reduce_labels(labels)
    present_labels, areas = np.unique(reduced_labels[reduced_labels > 0], return_counts=True)
    image = resize_image(halve_image(image, _WORKING_SIZE_PX), reduced_labels.shape)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    search = None
    if reference is not None:
        reference = resize_image(halve_image(reference, _WORKING_SIZE_PX), grey.shape)
        search = _ReferenceSearch(grey, cv2.cvtColor(reference, cv2.COLOR_RGB2GRAY))
    sources = {}
    largest_labels = present_labels[np.argsort(-areas, kind="stable")[:_MAX_REGION_COUNT]]
    for rank, label in enumerate(largest_labels.tolist()):
        region = reduced_labels == label
        source = search.find_source(region) if search else None
        if source is None:
            if matches is None:
                matches = find_region_matches(make_search_image(image))
            source = _find_matched_source(region, matches)
        if source is None and reference is None and rank < _MAX_BLIND_SEARCH_COUNT:
            source = _find_source_in_image(region, grey)
        if source is not None:
            source = resize_mask(source, labels.shape) & (labels != label)
            if source.any():
                sources[label] = source
    return sources
