"""Interprets the values that several metadata formats share: source types, software and dates."""

import re
from datetime import datetime, timedelta

from forgeloc.provenance.findings import Origin, ProvenanceReport, convert_to_text

# Terms of the IPTC digital source type vocabulary and of its C2PA extension, in lower case.
_ORIGINS_BY_SOURCE_TYPE: dict[str, Origin] = {
    "trainedalgorithmicmedia": "generated",
    "trainedalgorithmicdata": "generated",
    "algorithmicmedia": "generated",
    "datadrivenmedia": "generated",
    "digitalart": "generated",
    "digitalcreation": "generated",
    "softwareimage": "generated",
    "virtualrecording": "generated",
    "composite": "composited",
    "compositecapture": "composited",
    "compositesynthetic": "composited",
    "compositewithtrainedalgorithmicmedia": "composited",
    "compositedwithtrainedalgorithmicmedia": "composited",
}
_GENERATOR_PATTERN = re.compile(
    r"\b(midjourney|dall[-· ]?e|stable ?diffusion|novelai|comfyui|invokeai|adobe firefly)\b", re.I
)
_EDITOR_PATTERN = re.compile(
    r"photoshop|lightroom|gimp|affinity|pixelmator|paint\.net|paintshop|photopea|snapseed|picsart"
    r"|facetune|\bcanva\b|krita|luminar|capture one|darktable|rawtherapee|imagemagick",
    re.I,
)
_DATE_PATTERN = re.compile(r"(\d{4})[-:](\d\d)[-:](\d\d)[T ](\d\d):(\d\d)(?::(\d\d))?")
# Cameras write a file some seconds after a long exposure starts.
_DATE_TOLERANCE = timedelta(minutes=1)


def add_source_type(report: ProvenanceReport, source: str, value: str) -> None:
    """Report a digital source type, given as a term or as its URI."""
    origin = _ORIGINS_BY_SOURCE_TYPE.get(re.split("[/:]", value.strip())[-1].lower())
    text = f"The file declares itself {origin}." if origin else "The file declares its source type."
    report.add_finding("source_type", text, source, value, origin=origin)


def add_software(report: ProvenanceReport, source: str, value: object) -> None:
    """Report the name of a program; a known editor or generator is a warning."""
    name = convert_to_text(value)
    if _GENERATOR_PATTERN.search(name):
        text = "The file names an image generator."
        report.add_finding("generator", text, source, name, origin="generated")
    elif _EDITOR_PATTERN.search(name):
        text = "The file names an image editor."
        report.add_finding("software", text, source, name, is_warning=True)
    elif name:
        report.add_finding("software", "The file names its software.", source, name)


def _parse_local_time(text: str | None) -> datetime | None:
    """Parse an EXIF or XMP date without its UTC offset; None if it is invalid."""
    match = _DATE_PATTERN.match(text or "")
    if not match:
        return None
    year, month, day, hour, minute, second = map(int, match.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, second)
    except ValueError:
        return None


def add_date(report: ProvenanceReport, kind: str, source: str, value: object) -> None:
    """Report a date. `kind` is "capture_date" or "modification_date"."""
    report.add_finding(kind, f"The file records a {kind.replace('_', ' ')}.", source, value)


def compare_dates(report: ProvenanceReport) -> None:
    """Report each date that disagrees with the first capture date among the findings."""
    dates = [
        (finding, time)
        for kind in ("capture_date", "modification_date")
        for finding in report.findings
        if finding.kind == kind and (time := _parse_local_time(finding.quote))
    ]
    if not dates or dates[0][0].kind != "capture_date":
        return
    capture, capture_time = dates[0]
    for finding, time in dates[1:]:
        if abs(time - capture_time) <= _DATE_TOLERANCE:
            continue
        order = "after" if time > capture_time else "before"
        text = f"The modification date is {order} the capture date."
        if finding.kind == "capture_date":
            text = "Two capture dates disagree."
        source, quote = f"{capture.source}; {finding.source}", f"{capture.quote}; {finding.quote}"
        report.add_finding("date_mismatch", text, source, quote, is_warning=True)
