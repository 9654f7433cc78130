"""The marker structure of a JPEG file (ITU T.81, Annex B), to tell complete from truncated."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from PIL import Image

from forgeloc.imaging.pillow_settings import read_header

_START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_APP1 = 0xE1
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_MARKERS = (0xC2, 0xCA)
_FIRST_ARITHMETIC_MARKER = 0xC9
# APP0 (JFIF) and APP14 (Adobe) are absent here, because they select the colour transform.
_METADATA_MARKERS = frozenset({*range(0xE1, 0xEE), 0xEF, 0xFE})
# Any marker but TEM and the restart markers, which have no length field.
_MARKER_PATTERN = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_EXIF_PREFIX = b"Exif\0\0"
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_COEFFICIENT_COUNT = 64
# Entropy-coded data can end in this many zero bytes; more at the end of a file count as fill.
_MAX_FINAL_ZERO_COUNT = 4
# Arbitrary scan data, with each restart marker in case the file ends at a restart interval.
_PADDING = b"".join(b"\x55\xa3" * 64 + bytes([0xFF, marker]) for marker in range(0xD0, 0xD8))


class _Segment(NamedTuple):
    """A marker segment. `end` includes the entropy-coded data that follows a scan header."""

    marker: int
    payload: bytes
    start: int
    end: int


class JpegPicture(NamedTuple):
    """The first image of a JPEG file.

    Attributes:
        body: The file up to the end of the image's last scan, without metadata segments.
        metadata: The EXIF and XMP blocks, under the keys of Pillow's `Image.info`.
        has_end_marker: Whether an end marker follows the last scan.
        scan_count: The number of scans.
        is_arithmetic: Whether the scans use arithmetic instead of Huffman coding.
    """

    body: bytes
    metadata: dict[str, bytes]
    has_end_marker: bool
    scan_count: int
    is_arithmetic: bool

    def open_header(self) -> Image.Image:
        """Open the image with Pillow, with `metadata` in its `info`; no pixel is decoded yet."""
        image = read_header(self.encode())
        image.info.update(self.metadata.items())
        return image

    def encode(self, *, with_padding: bool = False) -> bytes:
        """Return a JPEG file. Padding changes its pixels only if the last scan is truncated."""
        return self.body + (_PADDING if with_padding else b"") + _END_OF_IMAGE


def _iterate_segments(data: bytes) -> Iterator[_Segment]:
    """Yield the segments up to the end of the first image or of `data`."""
    offset = len(_START_OF_IMAGE)
    while (match := _MARKER_PATTERN.search(data, offset)) and match[0] != _END_OF_IMAGE:
        start, marker = match.start(), match[0][1]
        if match[0] == _START_OF_IMAGE:
            return
        offset = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        if offset > len(data):
            return
        payload = data[start + 4 : offset]
        if marker == _START_OF_SCAN and (next_match := _MARKER_PATTERN.search(data, offset)):
            offset = next_match.start()
        elif marker == _START_OF_SCAN:
            offset = min(len(data), len(data.rstrip(b"\0")) + _MAX_FINAL_ZERO_COUNT)
        yield _Segment(marker, payload, start, offset)


def _count_final_coefficients(scan_header: bytes, frame_marker: int) -> int:
    """Return how many coefficients, summed over the components, a scan brings to full precision."""
    component_count = scan_header[0]
    if frame_marker not in _PROGRESSIVE_MARKERS:
        return component_count * _COEFFICIENT_COUNT
    first_index, last_index, approximation = scan_header[-3:]
    return 0 if approximation & 0x0F else component_count * (last_index - first_index + 1)


def _extract_metadata(segments: list[_Segment]) -> dict[str, bytes]:
    payloads = [segment.payload for segment in segments if segment.marker == _APP1]
    metadata = {}
    for key, prefix in (("exif", _EXIF_PREFIX), ("xmp", _XMP_PREFIX)):
        if parts := [payload[len(prefix) :] for payload in payloads if payload.startswith(prefix)]:
            metadata[key] = b"".join(parts)
    return metadata


def parse_jpeg(data: bytes) -> JpegPicture:
    """Extract the first image of the JPEG file `data`, whatever follows its last scan.

    Raises:
        EOFError: A scan is missing.
    """
    segments = []
    frame_marker = missing_coefficient_count = 0
    for segment in _iterate_segments(data):
        segments.append(segment)
        if segment.marker in _FRAME_MARKERS:
            frame_marker = segment.marker
            missing_coefficient_count = segment.payload[5] * _COEFFICIENT_COUNT
        elif segment.marker == _START_OF_SCAN:
            missing_coefficient_count -= _count_final_coefficients(segment.payload, frame_marker)
            if missing_coefficient_count <= 0:
                break
    else:
        raise EOFError("the file ends before its last scan")
    parts = [
        data[item.start : item.end] for item in segments if item.marker not in _METADATA_MARKERS
    ]
    return JpegPicture(
        body=b"".join([_START_OF_IMAGE, *parts]),
        metadata=_extract_metadata(segments),
        has_end_marker=data.startswith(_END_OF_IMAGE, segments[-1].end),
        scan_count=sum(segment.marker == _START_OF_SCAN for segment in segments),
        is_arithmetic=frame_marker >= _FIRST_ARITHMETIC_MARKER,
    )
