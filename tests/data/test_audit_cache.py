import os
from dataclasses import astuple

import pytest

from forgeloc.data import audit
from forgeloc.data.dataset import open_dataset
from forgeloc.data.specs import DataSpec
from forgeloc.errors import FileError
from helpers import (
    list_problems,
    make_forgery,
    make_image,
    make_mask,
    read_directory_contents,
    save_image,
    write_folder_dataset,
)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FORGELOC_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def root(tmp_path):
    return write_folder_dataset(tmp_path / "data", range(3), [3])


@pytest.fixture
def decoded_names(monkeypatch):
    """The names of the images that the audit decodes."""
    names, open_image = [], audit.open_image

    def record_name(path):
        names.append(path.name)
        return open_image(path)

    monkeypatch.setattr(audit, "open_image", record_name)
    return names


def open_folder(root, **options):
    return open_dataset(DataSpec("folder", root, **options))


def test_cached_audit_equals_first_audit_without_decoding(root, decoded_names):
    save_image(root / "masks/0.png", make_mask(32, 48))
    save_image(root / "masks/1.png", make_mask() & False)
    save_image(root / "authentic/4.png", make_image(3))
    save_image(root / "masks/4.png", make_mask() & False)
    contents = read_directory_contents(root)
    expected = open_folder(root)
    decoded_names.clear()
    actual = open_folder(root)
    assert decoded_names == []
    assert list(map(astuple, actual.samples)) == list(map(astuple, expected.samples))
    assert actual.problems == expected.problems
    assert len(actual.problems) == 3
    assert read_directory_contents(root) == contents


def test_cached_audit_decodes_only_new_and_changed_samples(root, decoded_names):
    open_folder(root)
    decoded_names.clear()
    save_image(root / "masks/1.png", make_mask() & False)
    save_image(root / "authentic/9.png", make_image(9))
    assert list_problems(open_folder(root)) == [("1.png", "empty_mask", "left_out")]
    assert sorted(decoded_names) == ["1.png", "9.png"]


def test_cached_audit_detects_replacement_with_same_size_and_modification_time(root):
    path = save_image(root / "authentic/8.bmp", make_image(8))
    status = path.stat()
    first_digest = open_folder(root).samples[1].digest
    save_image(path, make_image(9))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert open_folder(root).samples[1].digest != first_digest


def test_cached_audit_detects_changed_original(tmp_path):
    save_image(tmp_path / "image.png", make_forgery(make_image(0), make_mask()))
    save_image(tmp_path / "mask.png", ~make_mask())
    save_image(tmp_path / "original.png", make_image(1))
    (tmp_path / "manifest.csv").write_text("image,mask,original\nimage.png,mask.png,original.png")
    assert open_dataset(DataSpec("manifest", tmp_path)).samples == []
    save_image(tmp_path / "original.png", make_image(0))
    assert open_dataset(DataSpec("manifest", tmp_path)).samples[0].repairs == ("invert",)


@pytest.mark.parametrize("options", [{"trust_masks": True}, {"mask_colour": "black"}])
def test_cached_audit_depends_on_settings(root, options):
    save_image(root / "masks/1.png", ~make_mask())
    assert "images/1.png" not in [sample.name for sample in open_folder(root).samples]
    assert "images/1.png" in [sample.name for sample in open_folder(root, **options).samples]


def test_cached_audit_retries_unreadable_files(root, monkeypatch):
    def raise_file_error(path):
        raise FileError(path, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(audit, "open_image", raise_file_error)
        assert open_folder(root).samples == []
    assert len(open_folder(root).samples) == 4


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff{"])
def test_audit_ignores_corrupt_cache_file(root, cache_directory, content):
    expected = open_folder(root)
    (path,) = cache_directory.rglob("*.json")
    path.write_bytes(content)
    assert open_folder(root) == expected


def test_audit_succeeds_if_cache_is_not_writable(root, cache_directory):
    cache_directory.write_text("a file instead of the directory")
    assert len(open_folder(root).samples) == 4
