import pytest

from forgeloc.errors import FileError
from forgeloc.files import atomic_write, check_format_version, read_table, write_table
from helpers import read_csv_rows

EXPECTED_ROWS = [
    {"image": "Tp/café 1.jpg", "split": "train"},
    {"image": "Tp/b.jpg", "split": "test"},
]
CSV_TEXT = "image,split\nTp/café 1.jpg,train\nTp/b.jpg,test\n"


@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT.encode(),
        CSV_TEXT.encode("utf-8-sig"),
        CSV_TEXT.encode("cp1252"),
        CSV_TEXT.replace(",", "\t").encode("utf-16"),
        CSV_TEXT.replace("\n", "\r\n").encode(),
        CSV_TEXT.replace("\n", "\r").encode(),
        ("sep=;\n" + CSV_TEXT.replace(",", ";")).encode(),
        ("My split,\n\n" + CSV_TEXT + ",\n\n").encode(),
        CSV_TEXT.replace("image,split", '"Image" , "Split"').replace(",t", ", t").encode(),
    ],
)
def test_read_table_detects_encoding_and_dialect(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content)
    assert [row for _, row in read_table(path, ["image", "split"])] == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,subset\na,b\n", "no header row"),
        ("image,split\na,b.jpg,train\n", "line 2 has more cells"),
        ("image,split,split\n", "appears twice"),
        ('image,split\n"a,train\nb,test\n', "unclosed quote"),
    ],
)
def test_read_table_rejects_ambiguous_table(tmp_path, text, cause):
    path = tmp_path / "table.csv"
    path.write_text(text)
    with pytest.raises(FileError, match=f"table.csv.*{cause}"):
        read_table(path, ["image", "split"])


def test_write_table_escapes_formulas(tmp_path):
    path = tmp_path / "table.csv"
    write_table(path, ["image", "host", "f1"], [{"image": "=a.jpg", "host": "@x", "f1": -1}])
    assert read_csv_rows(path) == [{"image": "./=a.jpg", "host": "'@x", "f1": "-1"}]


def test_atomic_write_preserves_existing_file_when_interrupted(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary_path:
        temporary_path.write_text("incomplete")
        raise KeyboardInterrupt
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("file", "old")]


@pytest.mark.parametrize("version", [1, 2, "2", "2.0"])
def test_check_format_version_accepts_supported_version(version):
    assert check_format_version("a.json", version, 2) is None


@pytest.mark.parametrize(
    ("version", "cause"),
    [(3, "newer forgeloc.*is 3, expected at most 2"), ("x", "got 'x'"), (None, "got None")],
)
def test_check_format_version_rejects_unsupported_version(version, cause):
    with pytest.raises(FileError, match=f"a.json.*{cause}"):
        check_format_version("a.json", version, 2)
