"""The box structure of HEIF and AVIF files (ISO/IEC 14496-12), to detect missing tiles."""

import io
from collections.abc import Iterator

_FULL_BOX_HEADER_SIZE = 4
_CODED_ITEM_TYPES = (b"hvc1", b"av01")
# Coded data that ends in more zero bytes was preallocated and never written.
_MAX_FINAL_ZERO_COUNT = 256


def _iterate_boxes(data: bytes) -> Iterator[tuple[bytes, slice]]:
    """Yield the type of each box in `data` and the range of its payload."""
    offset = 0
    while offset + 8 <= len(data):
        size, header_size = int.from_bytes(data[offset : offset + 4]), 8
        if size == 1:
            size, header_size = int.from_bytes(data[offset + 8 : offset + 16]), 16
        end = offset + size if size >= header_size else len(data)
        yield data[offset + 4 : offset + 8], slice(offset + header_size, end)
        offset = end


def _find_box(data: bytes, box_type: bytes) -> slice:
    """Return the range of the payload of the first box of `box_type`; empty if there is none."""
    return next((span for name, span in _iterate_boxes(data) if name == box_type), slice(0, 0))


def _find_coded_item_ids(iinf: bytes) -> set[int]:
    """Return the IDs of the items that hold pixels, from the payload of the `iinf` box."""
    entries = iinf[6:] if iinf.startswith(b"\0") else iinf[8:]
    item_ids = set()
    for _, span in _iterate_boxes(entries):
        entry = entries[span]
        id_end = 8 if entry.startswith(b"\x03") else 6
        if entry[id_end + 2 : id_end + 6] in _CODED_ITEM_TYPES:
            item_ids.add(int.from_bytes(entry[_FULL_BOX_HEADER_SIZE:id_end]))
    return item_ids


def _iterate_extent_ends(iloc: bytes) -> Iterator[tuple[int, int]]:
    """Yield the item ID and the end offset of each extent that the `iloc` box puts in the file."""
    stream = io.BytesIO(iloc)

    def read_integer(size: int) -> int:
        if len(field := stream.read(size)) < size:
            raise EOFError("the item location box is incomplete")
        return int.from_bytes(field)

    version = read_integer(_FULL_BOX_HEADER_SIZE) >> 24
    offset_size, length_size = divmod(read_integer(1), 16)
    base_offset_size, index_size = divmod(read_integer(1), 16)
    id_size = 4 if version >= 2 else 2
    for _ in range(read_integer(id_size)):
        item_id = read_integer(id_size)
        construction_method = read_integer(2 if version else 0) & 0x0F
        data_reference_index = read_integer(2)
        base_offset = read_integer(base_offset_size)
        extent_count = read_integer(2)
        for _ in range(extent_count if offset_size + length_size else 0):
            read_integer(index_size if version else 0)
            end = base_offset + read_integer(offset_size) + read_integer(length_size)
            if not (construction_method or data_reference_index):
                yield item_id, end


def check_heif_complete(data: bytes) -> None:
    """Raise `EOFError` if `data` lacks coded pixels. libheif fills missing tiles with green."""
    meta_span = _find_box(data, b"meta")
    if meta_span.stop > len(data):
        raise EOFError("the file ends within its header")
    boxes = data[meta_span][_FULL_BOX_HEADER_SIZE:]
    if not (iloc := boxes[_find_box(boxes, b"iloc")]):
        return  # an image sequence, which has tracks instead of items
    coded_item_ids = _find_coded_item_ids(boxes[_find_box(boxes, b"iinf")])
    data_end = min(len(data), len(data.rstrip(b"\0")) + _MAX_FINAL_ZERO_COUNT)
    for item_id, end in _iterate_extent_ends(iloc):
        if item_id in coded_item_ids and end > data_end:
            raise EOFError(f"the data ends at byte {data_end}, but a tile ends at byte {end}")


def remove_exif_item(data: bytes) -> bytes:
    """Return the file `data` with an unknown type for its EXIF item, so that decoders skip it."""
    meta_span = _find_box(data, b"meta")
    meta = data[meta_span].replace(b"\0\0Exif", b"\0\0skip")
    return data[: meta_span.start] + meta + data[meta_span.stop :]
