"""The types that every metadata reader returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Level = Literal["info", "warning"]
Origin = Literal["generated", "composited"]

MAX_QUOTE_LENGTH = 500


def convert_to_text(value: object) -> str:
    """Convert a metadata value of any type to one printable line of bounded length."""
    if isinstance(value, bytes):
        value = value[: 4 * MAX_QUOTE_LENGTH].decode(errors="replace")
    text = str(value)[: 2 * MAX_QUOTE_LENGTH]
    printable_text = "".join(character if character.isprintable() else " " for character in text)
    line = " ".join(printable_text.split())
    return line if len(line) <= MAX_QUOTE_LENGTH else line[: MAX_QUOTE_LENGTH - 1] + "…"


class Finding(NamedTuple):
    """One statement about a file.

    Attributes:
        kind: A stable identifier, such as "source_type".
        level: "warning" if it indicates editing, generation or damaged metadata.
        text: One sentence. It contains no text from the file.
        source: The field that it is based on, such as "EXIF Software".
        quote: The content of that field.
        origin: The origin that the field declares, if it is not a capture.
    """

    kind: str
    level: Level
    text: str
    source: str
    quote: str | None = None
    origin: Origin | None = None

    def to_dict(self) -> dict[str, Any]:
        """Serialize. The keys are part of the results format."""
        return self._asdict() | {"is_warning": self.level == "warning"}


@dataclass
class ProvenanceReport:
    """Everything that a file states about its origin. All of it can be forged or stripped.

    Attributes:
        findings: The statements, in the order in which they were read.
        exif_thumbnail: The embedded thumbnail as a JPEG without metadata, if it differs from the
            image.
        gps: Latitude and longitude in degrees; north and east are positive.
    """

    findings: list[Finding] = field(default_factory=list)
    exif_thumbnail: bytes | None = field(default=None, repr=False)
    gps: tuple[float, float] | None = field(default=None, repr=False)

    def add_finding(
        self,
        kind: str,
        text: str,
        source: str,
        quote: object = None,
        *,
        is_warning: bool = False,
        origin: Origin | None = None,
    ) -> None:
        """Append a finding, unless it is a duplicate. One with an `origin` is always a warning."""
        level: Level = "warning" if is_warning or origin else "info"
        quoted_text = None if quote is None else convert_to_text(quote)
        finding = Finding(kind, level, text, source, quoted_text, origin)
        if finding not in self.findings:
            self.findings.append(finding)

    @property
    def declared_origin(self) -> Origin | None:
        """The origin that the findings declare; "generated" takes precedence."""
        origins = {finding.origin for finding in self.findings}
        if "generated" in origins:
            return "generated"
        return "composited" if "composited" in origins else None

    def to_dict(self, *, include_gps: bool = False) -> dict[str, Any]:
        """Return JSON values, with the GPS coordinates only if `include_gps`."""
        findings = list(self.findings)
        gps = self.gps if include_gps else None
        if gps:
            text = "The recorded position, as latitude and longitude."
            quote = f"{gps[0]:.6f}, {gps[1]:.6f}"
            findings.append(Finding("gps_coordinates", "info", text, "EXIF GPSInfo", quote))
        return {
            "declared_origin": self.declared_origin,
            "findings": [finding.to_dict() for finding in findings],
            "gps": list(gps) if gps else None,
        }
