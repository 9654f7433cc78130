"""Runs every metadata reader on one file."""

from forgeloc.imaging.io import DecodedImage
from forgeloc.provenance.content_credentials import read_content_credentials
from forgeloc.provenance.declarations import compare_dates
from forgeloc.provenance.exif import read_exif, read_gps, read_iptc
from forgeloc.provenance.findings import ProvenanceReport
from forgeloc.provenance.image_file import ImageFile
from forgeloc.provenance.jpeg import read_jpeg
from forgeloc.provenance.png_text import read_png_text
from forgeloc.provenance.thumbnail import read_thumbnail
from forgeloc.provenance.xmp import read_xmp

_READERS_BY_SOURCE = {
    "C2PA": read_content_credentials,
    "EXIF": read_exif,
    "EXIF GPSInfo": read_gps,
    "XMP": read_xmp,
    "IPTC": read_iptc,
    "PNG text": read_png_text,
    "EXIF thumbnail": read_thumbnail,
    "JPEG": read_jpeg,
}


def read_provenance_report(image: DecodedImage) -> ProvenanceReport:
    """Return the findings on the file of `image`; none if it was given as pixels.

    Damaged metadata raises no exception: it becomes a finding of the kind "unreadable".
    """
    report = ProvenanceReport()
    if image.data is None:
        return report
    file = ImageFile(image.data, image.pixels)
    for source, read_source in _READERS_BY_SOURCE.items():
        try:
            read_source(file, report)
        except Exception as error:  # The parsers raise many types on malformed input.
            # The message is omitted because it can contain GPS values.
            text = f"This metadata is damaged or unsupported ({type(error).__name__})."
            report.add_finding("unreadable", text, source, is_warning=True)
    compare_dates(report)
    return report
