"""JPEG quantization tables, chroma subsampling and signs of double compression."""

import numpy as np
from PIL import JpegImagePlugin

from forgeloc.imaging.jpeg_traces import LOW_FREQUENCIES, sample_dct_coefficients
from forgeloc.imaging.metadata import estimate_jpeg_quality
from forgeloc.provenance.findings import ProvenanceReport
from forgeloc.provenance.image_file import ImageFile

_SUBSAMPLING_NAMES = {0: "4:4:4", 1: "4:2:2", 2: "4:2:0"}
_BIN_COUNT = 40
_MIN_GAP_FREQUENCY_COUNT = 3


def _has_histogram_gap(levels: np.ndarray) -> bool:
    """Return whether a bin of the magnitudes is significantly below a later one.

    After one quantization the histogram decreases. A coarser earlier one leaves bins empty.
    """
    counts = np.bincount(np.abs(levels), minlength=_BIN_COUNT)[1:_BIN_COUNT]
    later_maxima = np.maximum.accumulate(counts[::-1])[::-1]
    is_significant = later_maxima - counts > 4 * np.sqrt(later_maxima + counts)
    return bool((is_significant & (counts < later_maxima / 2)).any())


def count_gap_frequencies(pixels: np.ndarray, table: np.ndarray) -> int:
    """Count the low DCT frequencies whose histogram shows an earlier, coarser quantization.

    Args:
        pixels: The decoded JPEG in its stored orientation, uint8 RGB.
        table: Its luminance quantization table, 8×8.
    """
    coefficients = sample_dct_coefficients(pixels)
    steps = np.array([[max(table[frequency], 1)] for frequency in LOW_FREQUENCIES])
    return sum(map(_has_histogram_gap, np.rint(coefficients / steps).astype(int)))


def read_jpeg(file: ImageFile, report: ProvenanceReport) -> None:
    """Report the encoding parameters of a JPEG, and whether it was compressed before."""
    header = file.header
    if not isinstance(header, JpegImagePlugin.JpegImageFile):
        return
    tables = header.quantization
    text = f"The JPEG quality is about {estimate_jpeg_quality(header)}."
    for index, table in tables.items():
        quote = " ".join(map(str, table))
        table_text = text if index == min(tables) else "The JPEG has a further table, for colour."
        report.add_finding("jpeg_table", table_text, f"JPEG quantization table {index}", quote)
    if subsampling := _SUBSAMPLING_NAMES.get(JpegImagePlugin.get_sampling(header)):
        text = f"The chroma subsampling is {subsampling}."
        report.add_finding("jpeg_subsampling", text, "JPEG frame header")
    if header.mode == "CMYK":
        return
    luma_table = np.reshape(tables[header.layer[0][3]], (8, 8))
    gap_count = count_gap_frequencies(file.stored_pixels, luma_table)
    if gap_count >= _MIN_GAP_FREQUENCY_COUNT:
        text = (
            "The image shows signs of an earlier, stronger JPEG compression, as after any resave: "
            f"{gap_count} of {len(LOW_FREQUENCIES)} histograms have gaps."
        )
        report.add_finding("double_compression", text, "JPEG DCT coefficients", is_warning=True)
