"""The text chunks in which image generators store their prompts and settings."""

import re
import struct
import zlib
from collections.abc import Iterator

from forgeloc.provenance.declarations import add_software
from forgeloc.provenance.findings import ProvenanceReport
from forgeloc.provenance.image_file import ImageFile

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MAX_TEXT_BYTES = 1_000_000
# The keywords are common words, so the content must match as well.
_GENERATOR_PATTERNS_BY_KEYWORD = {
    "parameters": r"Steps: \d+, |sui_image_params|\"sampler\"",
    "prompt": r"\"class_type\"",
    "workflow": r"\"last_node_id\"",
    "invokeai_metadata": r"\{",
    "sd-metadata": r"\{",
}


def _read_text_chunks(data: bytes) -> Iterator[tuple[str, str]]:
    """Yield the first chunk of each relevant keyword, including those after the pixel data."""
    keywords = {"Software", *_GENERATOR_PATTERNS_BY_KEYWORD}
    offset = len(_SIGNATURE)
    while offset + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        start, offset = offset + 8, offset + length + 12
        if chunk_type == b"IEND":
            return
        if chunk_type not in (b"tEXt", b"zTXt", b"iTXt"):
            continue
        name, _, content = data[start : start + min(length, _MAX_TEXT_BYTES)].partition(b"\0")
        if (keyword := name.decode("latin-1")) not in keywords:
            continue
        keywords.remove(keyword)
        is_compressed = chunk_type == b"zTXt"
        if is_compressed:
            content = content[1:]
        elif chunk_type == b"iTXt":
            is_compressed, content = content[0] == 1, content[2:].split(b"\0", 2)[-1]
        if is_compressed:
            content = zlib.decompressobj().decompress(content, _MAX_TEXT_BYTES)
        yield keyword, content.decode(errors="replace")


def read_png_text(file: ImageFile, report: ProvenanceReport) -> None:
    """Report the software and the generator settings of a PNG."""
    if not file.data.startswith(_SIGNATURE):
        return
    for keyword, content in _read_text_chunks(file.data):
        source = f"PNG text {keyword}"
        if keyword == "Software":
            add_software(report, source, content)
        elif re.search(_GENERATOR_PATTERNS_BY_KEYWORD[keyword], content):
            text = "The file holds the settings of an image generator."
            report.add_finding("generator", text, source, content, origin="generated")
