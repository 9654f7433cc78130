import contextlib
import io
import json
import struct
import subprocess
import sys
from pathlib import Path

import c2pa
import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from forgeloc.imaging.io import DecodedImage, load_image_input
from forgeloc.provenance.reader import read_provenance_report
from forgeloc.provenance.xmp import MAX_PACKET_BYTES
from helpers import make_image
from predict_helpers import run_predict

PIXELS = make_image(0, 384, 512)
XMP_TEMPLATE = (
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:n="urn:test">'
    "<rdf:Description>{}</rdf:Description></rdf:RDF>"
)


def encode_file(pixels=PIXELS, file_format="JPEG", **options):
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, file_format, **options)
    return output.getvalue()


def encode_xmp(content):
    return XMP_TEMPLATE.format(content).encode()


def encode_thumbnail_exif(pixels, orientation=1):
    content = encode_file(np.asarray(Image.fromarray(pixels).reduce(4)))
    main_ifd = struct.pack("<HHHIII", 1, 274, 3, 1, orientation, 26)
    thumbnail_ifd = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(content), 0)
    return b"Exif\0\0II*\0\x08\0\0\0" + main_ifd + thumbnail_ifd + content


def create_exif(modification_date="2024:05:01 10:00:02"):
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = "GIMP 2.10"
    exif[ExifTags.Base.DateTime] = modification_date
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2024:05:01 10:00:00"}
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33.0, 51.0, 36.0), 3: "E", 4: (151.0, 12.0, 36.0)}
    return exif


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_report(data):
    Path("image").write_bytes(data)
    return read_provenance_report(load_image_input("image"))


def get_findings(report):
    return {finding.kind: finding for finding in report.findings}


@pytest.mark.parametrize(
    ("source_type", "suffix", "expected_origin"),
    [("trainedAlgorithmicMedia", ".png", "generated"), ("digitalCapture", ".jpg", None)],
)
def test_c2pa_reports_signed_file(sign_image, server, source_type, suffix, expected_origin):
    report = read_report(sign_image(source_type, suffix))
    findings = get_findings(report)
    assert report.declared_origin == expected_origin
    assert findings["c2pa_validation"].quote == "Valid, signingCredential.untrusted"
    assert "Test Signer" in findings["c2pa_signer"].quote
    assert findings["c2pa_action"].quote == "c2pa.created"
    assert server.paths == []


def test_c2pa_reports_altered_file_as_invalid(sign_image):
    data = bytearray(sign_image("composite"))
    data[data.rindex(b"\xff\xdb") + 5] += 1  # a quantization step
    report = read_report(data)
    finding = get_findings(report)["c2pa_validation"]
    assert finding.level == "warning"
    assert "assertion.dataHash.mismatch" in finding.quote
    assert report.declared_origin == "composited"


@pytest.mark.parametrize("trailer", [b"", b"jumdc2pa"])  # the second one reaches the library
def test_c2pa_does_not_fetch_remote_manifest(sign_image, server, trailer):
    data = sign_image("digitalCapture", is_remote=True) + trailer
    assert get_findings(read_report(data))["c2pa_remote"].quote.startswith(server.url)
    assert server.paths == []
    with contextlib.suppress(c2pa.C2paError):  # control: the library's defaults do fetch it
        c2pa.Reader("image/jpeg", io.BytesIO(data))
    assert server.paths == ["/manifest.c2pa"]


@pytest.mark.slow
def test_reader_does_not_import_c2pa_without_manifest():
    Path("a.jpg").write_bytes(encode_file())
    script = (
        "import sys, forgeloc; forgeloc.Detector.load('cfa').predict('a.jpg');"
        "print('c2pa' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60).strip() == b"False"


@pytest.mark.parametrize("file_format", ["JPEG", "WEBP"])
def test_xmp_reports_source_type_and_history(file_format):
    xmp = encode_xmp(
        "<n:DigitalSourceType>compositeSynthetic</n:DigitalSourceType><n:History><rdf:Seq>"
        '<rdf:li n:action="saved" n:softwareAgent="Adobe Photoshop"/></rdf:Seq></n:History>'
    )
    report = read_report(encode_file(file_format=file_format, xmp=xmp))
    assert report.declared_origin == "composited"
    assert get_findings(report)["edit_history"].quote == "saved, Adobe Photoshop"
    assert get_findings(report)["software"].level == "warning"


@pytest.mark.parametrize(
    "xmp",
    [
        b'<!DOCTYPE a [<!ENTITY e "composite">]>'
        + encode_xmp("<n:DigitalSourceType>&e;</n:DigitalSourceType>"),
        b"<unclosed",
        encode_xmp("a" * MAX_PACKET_BYTES),
    ],
    ids=["entity", "malformed", "oversized"],
)
def test_xmp_reports_bad_packet_as_unreadable(xmp):
    report = read_report(encode_file(file_format="WEBP", xmp=xmp, exif=create_exif()))
    assert get_findings(report)["unreadable"].source == "XMP"
    assert get_findings(report)["software"].quote == "GIMP 2.10"
    assert report.declared_origin is None


def test_iptc_reports_originating_program():
    record = b"\x1c\x02\x41\0\x0bMidjourney "
    resource = b"Photoshop 3.0\08BIM\x04\x04\0\0" + struct.pack(">I", len(record)) + record
    segment = b"\xff\xed" + struct.pack(">H", len(resource) + 2) + resource
    assert read_report(encode_file(extra=segment)).declared_origin == "generated"


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(
    ("text", "expected_origin"), [("猫\nSteps: 20, Seed: 1", "generated"), ("zoom=2", None)]
)
def test_png_text_identifies_generator_by_content(is_compressed, text, expected_origin):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("parameters", text, zip=is_compressed)
    report = read_report(encode_file(file_format="PNG", pnginfo=chunks))
    assert report.declared_origin == expected_origin
    assert "unreadable" not in get_findings(report)


@pytest.mark.parametrize(
    ("date", "is_mismatch"),
    [("2024:05:01 10:00:02", False), ("0000:00:00 00:00:00", False), ("2024:06:01 10:00:00", True)],
)
def test_compare_dates_reports_only_disagreement(date, is_mismatch):
    findings = get_findings(read_report(encode_file(exif=create_exif(date))))
    assert ("date_mismatch" in findings) == is_mismatch


@pytest.mark.filterwarnings("ignore")
def test_reader_returns_json_for_corrupted_exif():
    rng = np.random.default_rng(0)
    pixels = make_image(0)
    for block in [create_exif().tobytes(), encode_thumbnail_exif(pixels)] * 50:
        corrupted = np.frombuffer(block, np.uint8).copy()
        corrupted[rng.integers(6, 200, 4)] = rng.integers(0, 13, 4)
        image = DecodedImage(pixels, data=encode_file(pixels, exif=corrupted.tobytes()))
        result = read_provenance_report(image).to_dict(include_gps=True)
        assert json.loads(json.dumps(result, allow_nan=False))["findings"]


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_thumbnail_differs_only_after_edit(orientation):
    exif = encode_thumbnail_exif(PIXELS, orientation)
    assert get_findings(read_report(encode_file(exif=exif)))["thumbnail"].level == "info"
    edited = PIXELS.copy()
    edited[100:160, 100:160] = 255
    report = read_report(encode_file(edited, exif=exif))
    assert get_findings(report)["thumbnail"].level == "warning"
    assert Image.open(io.BytesIO(report.exif_thumbnail)).format == "JPEG"


def test_thumbnail_matches_despite_padding():
    exif = encode_thumbnail_exif(np.pad(PIXELS, ((32, 32), (0, 0), (0, 0))))
    assert get_findings(read_report(encode_file(exif=exif)))["thumbnail"].level == "info"


@pytest.mark.parametrize("orientation", [1, 6, 8])
def test_jpeg_reports_double_compression_only_after_resave(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    original = PIXELS[:-3, :-5]
    findings = get_findings(read_report(encode_file(original, quality=90, exif=exif)))
    assert set(findings) == {"jpeg_table", "jpeg_subsampling"}
    assert "4:2:0" in findings["jpeg_subsampling"].text
    decoded = np.asarray(Image.open(io.BytesIO(encode_file(original, quality=70))))
    resaved = encode_file(decoded, quality=90, exif=exif)
    assert "double_compression" in get_findings(read_report(resaved))


def test_predict_writes_provenance_with_gps_only_on_request():
    xmp = encode_xmp("<n:DigitalSourceType>trainedAlgorithmicMedia</n:DigitalSourceType>")
    Path("a.jpg").write_bytes(encode_file(exif=create_exif(), xmp=xmp))
    Path("b.jpg").write_bytes(encode_file(exif=encode_thumbnail_exif(make_image(1, 384, 512))))
    rows = run_predict("a.jpg", "b.jpg")
    assert rows["a.jpg"]["declared_origin"] == "generated"
    assert rows["a.jpg"]["verdict"] != "authentic"
    assert "declares it generated" in rows["a.jpg"]["unreliable"]
    assert Path("out", rows["b.jpg"]["exif_thumbnail"]).is_file()
    assert "records a GPS position" in Path("out/report.html").read_text()
    assert not any(b"-33.86" in path.read_bytes() for path in Path("out").rglob("*.*[lvg]"))
    row = run_predict("a.jpg", "--gps")["a.jpg"]
    assert row["provenance"]["gps"] == pytest.approx([-33.86, 151.21])
    assert "-33.86" in Path("out/report.html").read_text()
