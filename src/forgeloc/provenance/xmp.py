"""Source type, edit history, software and dates from XMP, which includes IPTC's current schema."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from defusedxml import ElementTree  # type: ignore[import-untyped]

from forgeloc.provenance.declarations import add_date, add_software, add_source_type
from forgeloc.provenance.findings import ProvenanceReport
from forgeloc.provenance.image_file import ImageFile

MAX_PACKET_BYTES = 4_000_000
_MAX_PACKET_COUNT = 8
_MAX_VALUE_COUNT = 20
_PACKET_START_PATTERN = re.compile(rb"<rdf:RDF\b")
_RDF_RESOURCE = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}resource"
_DATE_KINDS_BY_PROPERTY = {
    "DateTimeOriginal": "capture_date",
    "DateCreated": "capture_date",
    "ModifyDate": "modification_date",
}


def _find_packets(data: bytes) -> list[bytes]:
    """Return the RDF elements that `data` stores uncompressed, in any container."""
    packets: list[bytes] = []
    end = 0
    while len(packets) < _MAX_PACKET_COUNT and (match := _PACKET_START_PATTERN.search(data, end)):
        body, end_tag, _ = data[match.start() : match.start() + MAX_PACKET_BYTES].partition(
            b"</rdf:RDF>"
        )
        packets.append(body + end_tag)
        end = match.start() + len(body)
    return packets


def _collect_properties(root: Element) -> dict[str, list[str]]:
    """Return the distinct values of each property by local name, in any RDF serialization."""
    properties: dict[str, list[str]] = defaultdict(list)
    for element in root.iter():
        content = element.get(_RDF_RESOURCE) or element.text or ""
        for name, value in [(element.tag, content), *element.attrib.items()]:
            values = properties[name.rpartition("}")[2]]
            if (value := value.strip()) and value not in values and len(values) < _MAX_VALUE_COUNT:
                values.append(value)
    return properties


def _add_history(root: Element, report: ProvenanceReport) -> None:
    for event in root.findall(".//{*}History/*/{*}li")[-_MAX_VALUE_COUNT:]:
        fields = _collect_properties(event)
        values = [*fields["action"], *fields["softwareAgent"], *fields["when"]]
        text = "The edit history records a step."
        report.add_finding("edit_history", text, "XMP History", ", ".join(values))


def _add_properties(root: Element, report: ProvenanceReport) -> None:
    properties = _collect_properties(root)
    for name in ("DigitalSourceType", "DigitalSourceFileType"):
        for value in properties[name]:
            add_source_type(report, f"XMP {name}", value)
    for name in ("CreatorTool", "softwareAgent"):
        for value in properties[name]:
            add_software(report, f"XMP {name}", value)
    for name, kind in _DATE_KINDS_BY_PROPERTY.items():
        for value in properties[name]:
            add_date(report, kind, f"XMP {name}", value)
    for url in properties["provenance"]:
        if not url.startswith("self#"):
            text = "The file names remote Content Credentials, which were not fetched."
            report.add_finding("c2pa_remote", text, "XMP provenance", url)
    if properties["GPSLatitude"]:
        report.add_finding("gps", "The file records a GPS position.", "XMP GPSLatitude")


def read_xmp(file: ImageFile, report: ProvenanceReport) -> None:
    """Report the file's XMP packet. One with a DTD or over `MAX_PACKET_BYTES` is an error."""
    packet = file.header.info.get("xmp")
    # Pillow omits a packet after the pixel data of a PNG, and that of a RAW file.
    is_complete = packet or file.header.format in ("JPEG", "MPO")
    for content in filter(None, [packet] if is_complete else _find_packets(file.data)):
        if len(content) > MAX_PACKET_BYTES:
            raise ValueError(f"the XMP packet exceeds {MAX_PACKET_BYTES} bytes")
        root = ElementTree.fromstring(content.strip(b"\0 \r\n"), forbid_dtd=True)
        _add_properties(root, report)
        _add_history(root, report)
