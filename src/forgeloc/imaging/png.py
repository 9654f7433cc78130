"""PNG chunks: removal of oversized metadata, and fast encoding of grey images."""

import struct
import zlib

import numpy as np
from PIL import PngImagePlugin
from zlib_ng import zlib_ng

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
# The filter type that subtracts the row above, which a map or a mask mostly repeats.
_UP_FILTER = 2
# The length, type and checksum fields of a chunk.
_CHUNK_OVERHEAD = 12
_METADATA_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")


def _is_oversized(chunk_type: bytes, payload: bytes) -> bool:
    """Return whether a metadata chunk exceeds the limit, inflating no more than that limit."""
    limit = PngImagePlugin.MAX_TEXT_CHUNK
    _, _, content = payload.partition(b"\0")
    if chunk_type in (b"zTXt", b"iCCP"):
        compressed = content[1:]
    elif chunk_type == b"iTXt" and content.startswith(b"\x01"):
        compressed = content[2:].split(b"\0", 2)[-1]
    else:
        return len(content) >= limit
    try:
        return len(zlib.decompressobj().decompress(compressed, limit)) >= limit
    except zlib.error:
        return False  # Pillow ignores a chunk that it cannot inflate.


def remove_oversized_metadata(data: bytes) -> bytes:
    """Return the PNG file `data` without the text and profile chunks that Pillow would reject."""
    parts = []
    part_start, offset = 0, len(_SIGNATURE)
    while (chunk_type := data[offset + 4 : offset + 8]).isalpha():
        end = offset + _CHUNK_OVERHEAD + int.from_bytes(data[offset : offset + 4])
        is_metadata = chunk_type in _METADATA_CHUNK_TYPES
        if is_metadata and _is_oversized(chunk_type, data[offset + 8 : end - 4]):
            parts.append(data[part_start:offset])
            part_start = end
        offset = end
    return b"".join([*parts, data[part_start:]])


def _encode_chunk(chunk_type: bytes, payload: bytes) -> bytes:
    content = chunk_type + payload
    return len(payload).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)


def encode_grey_png(levels: np.ndarray) -> bytes:
    """Encode `levels` (uint8, H×W). On maps, zlib-ng is three times as fast as OpenCV's zlib."""
    height, width = levels.shape
    scanlines = np.empty((height, 1 + width), np.uint8)
    scanlines[:, 0] = _UP_FILTER
    scanlines[0, 1:] = levels[0]
    np.subtract(levels[1:], levels[:-1], out=scanlines[1:, 1:])
    compressor = zlib_ng.compressobj(level=1, strategy=zlib_ng.Z_RLE)
    chunks = {
        # 8 bits per sample; grey; the only compression and filter methods; no interlacing.
        b"IHDR": struct.pack(">II5B", width, height, 8, 0, 0, 0, 0),
        b"IDAT": compressor.compress(scanlines.data) + compressor.flush(),
        b"IEND": b"",
    }
    return _SIGNATURE + b"".join(_encode_chunk(*chunk) for chunk in chunks.items())
