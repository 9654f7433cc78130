"""Camera, software, dates and position from EXIF and IPTC IIM."""

from PIL import ExifTags, IptcImagePlugin

from forgeloc.imaging.metadata import decode_text
from forgeloc.provenance.declarations import add_date, add_software
from forgeloc.provenance.findings import ProvenanceReport, convert_to_text
from forgeloc.provenance.image_file import ImageFile

_IPTC_DATE_CREATED = (2, 55)
_IPTC_ORIGINATING_PROGRAM = (2, 65)


def read_exif(file: ImageFile, report: ProvenanceReport) -> None:
    """Report the camera, the software and the dates."""
    tags = dict(file.exif) | file.exif.get_ifd(ExifTags.IFD.Exif)

    def get_text(name: str) -> str:
        value = tags.get(ExifTags.Base[name]) or ""
        return convert_to_text(decode_text(value))

    if camera := f"{get_text('Make')} {get_text('Model')}".strip():
        report.add_finding("camera", "The file names a camera.", "EXIF Make, Model", camera)
    for name in ("Software", "ProcessingSoftware"):
        add_software(report, f"EXIF {name}", get_text(name))
    for kind, name in (("capture_date", "DateTimeOriginal"), ("modification_date", "DateTime")):
        if date := get_text(name):
            add_date(report, kind, f"EXIF {name}", date)


def read_gps(file: ImageFile, report: ProvenanceReport) -> None:
    """Report that a position is present, and store it in `report.gps` rather than in a finding."""
    tags = file.exif.get_ifd(ExifTags.IFD.GPSInfo)
    if ExifTags.GPS.GPSLatitude not in tags:
        return
    report.add_finding("gps", "The file records a GPS position.", "EXIF GPSInfo")

    def get_degrees(name: str) -> float:
        degrees, minutes, seconds = map(float, tags[ExifTags.GPS[name]])
        sign = -1 if tags.get(ExifTags.GPS[f"{name}Ref"]) in ("S", "W") else 1
        return sign * (degrees + minutes / 60 + seconds / 3600)

    latitude, longitude = get_degrees("GPSLatitude"), get_degrees("GPSLongitude")
    if abs(latitude) <= 90 and abs(longitude) <= 180:  # False for the NaN of a 0/0 rational
        report.gps = (latitude, longitude)


def read_iptc(file: ImageFile, report: ProvenanceReport) -> None:
    """Report the originating program and the creation date of an IPTC IIM record."""
    record = IptcImagePlugin.getiptcinfo(file.header) or {}  # type: ignore[arg-type]
    if program := record.get(_IPTC_ORIGINATING_PROGRAM):
        add_software(report, "IPTC OriginatingProgram", program)
    if date := record.get(_IPTC_DATE_CREATED):
        add_date(report, "capture_date", "IPTC DateCreated", date)
