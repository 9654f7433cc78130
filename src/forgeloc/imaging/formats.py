"""Identification of image formats by their signatures."""

import re

# The number of leading bytes that `detect_format` needs.
HEADER_BYTE_COUNT = 64
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".jpg_large", ".mpo", ".png", ".tif", ".tiff", ".bmp"}
    | {".webp", ".heic", ".heif", ".hif", ".avif", ".gif", ".ppm", ".pgm"}
)
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".mrw", ".nef", ".nrw", ".orf"}
    | {".pef", ".raf", ".rw2", ".rwl", ".srw", ".x3f"}
)
# The first match counts. DNG, NEF, ARW and other RAW formats have the signature of a TIFF.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "RAW": rb"II\*\0.{4}(CR\x02|IIII)|IIR[OS]\x08\0|MMOR\0|IIU\0|FUJIFILMCCD-RAW|.{4}ftypcrx "
    rb"|II.{4}HEAPCCDR|\0MRM|FOVb.\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]|II\0\*|MM\*\0",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "WEBP": rb"RIFF.{4}WEBP",
    "HEIF": rb".{4}ftyp(.{4})*?(hei[cxms]|hev[cxms]|mif1|msf1|avi[fs])",  # includes AVIF
    "GIF": rb"GIF8[79]a",
    "PPM": rb"P[1-6f]\s+(#|\d+\s+\d)",
}
_UNSUPPORTED_SIGNATURES = {
    "PDF": rb"%PDF-",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG 2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "Photoshop": rb"8BPS",
    "video": rb".{4}(ftyp(qt  |isom|mp4|3gp)|moov)|RIFF.{4}AVI ",
    "ZIP": rb"PK\x03\x04",
}


def _match_signature(data: bytes, signatures: dict[str, bytes]) -> str | None:
    header = data[:HEADER_BYTE_COUNT]
    names = (name for name, pattern in signatures.items() if re.match(pattern, header, re.DOTALL))
    return next(names, None)


def detect_format(data: bytes) -> str | None:
    """Return the supported format of a file that starts with `data`, or None."""
    return _match_signature(data, _SIGNATURES)


def describe_unsupported_content(data: bytes) -> str:
    """Return why a file that starts with `data` is not decoded."""
    if not data:
        return "empty file"
    if name := _match_signature(data, _UNSUPPORTED_SIGNATURES):
        return f"unsupported format ({name})"
    return "not a readable JPEG, PNG, TIFF, BMP, WebP, HEIC, AVIF, GIF, PNM or RAW image"
