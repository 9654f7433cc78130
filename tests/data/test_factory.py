import pytest

from forgeloc.data.factory import (
    create_dataset,
    create_main_data,
    create_mix_data,
    get_spec_class,
    resolve_generated_dataset,
)
from forgeloc.data.specs import DataSpec, SynthesisSpec
from forgeloc.data.split_file import write_split
from forgeloc.errors import ForgelocError
from helpers import make_image, save_image, write_folder_dataset


@pytest.mark.parametrize(
    ("layout", "expected_class"),
    [("casia2", DataSpec), ("demo", DataSpec), ("synthetic", SynthesisSpec)],
)
def test_get_spec_class_covers_generated_layouts(layout, expected_class):
    assert get_spec_class(layout) is expected_class


def test_get_spec_class_rejects_unknown_layout():
    with pytest.raises(ForgelocError, match=r"layout must be one of .*synthetic, got 'casia3'"):
        get_spec_class("casia3")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_colour": "blue"}, "mask_colour must be one of .* got 'blue'"),
        ({"shares": [80, 20]}, r"shares must be three numbers .* got \[80, 20\]"),
        ({"counts": [0, 0, 0]}, r"counts must be three numbers .* got \[0, 0, 0\]"),
        ({"shares": [8, 1, 1], "split_file": "a.csv"}, "only one of .* split_file=a.csv"),
        ({"kinds": "splices"}, "kinds must be all or some of .* got 'splices'"),
    ],
)
def test_data_spec_rejects_invalid_value(options, message):
    with pytest.raises(ForgelocError, match=message):
        DataSpec("folder", "data", **options)


def test_create_main_data_restores_saved_split(tmp_path):
    root = write_folder_dataset(tmp_path / "data", range(10))
    split_path = tmp_path / "split.csv"
    other_spec = DataSpec("folder", root, shares=[1, 1, 8])
    dataset = create_main_data(DataSpec("folder", root), tmp_path, split_path).dataset
    assert create_main_data(other_spec, tmp_path, split_path).dataset.samples != dataset.samples
    write_split(split_path, dataset.samples, dataset.base)
    assert create_main_data(other_spec, tmp_path, split_path).dataset.samples == dataset.samples


def test_create_main_data_excludes_held_out_sources_from_synthesizer(tmp_path):
    root = write_folder_dataset(tmp_path / "sources", [], range(20))
    spec = SynthesisSpec(root=root, size=32, held_out=4)
    dataset, synthesizer = create_main_data(spec, tmp_path, tmp_path / "split.csv")
    assert [len(dataset.get_split(split)) for split in ("train", "val", "test")] == [0, 4, 4]
    assert len(synthesizer.source_images) == 16
    held_out_digests = {sample.host.split(":")[1] for sample in dataset.samples}
    assert held_out_digests.isdisjoint(image.digest for image in synthesizer.source_images)


def test_create_mix_data_selects_predefined_train_split(tmp_path):
    write_folder_dataset(tmp_path / "train", [0])
    write_folder_dataset(tmp_path / "test", [1])
    dataset, synthesizer = create_mix_data(DataSpec("folder", tmp_path), "extra", tmp_path)
    assert (dataset.name, synthesizer) == ("extra", None)
    assert [sample.name for sample in dataset.samples] == ["train/images/0.png"]


def test_run_keeps_demo_images_of_another_release(tmp_path):
    save_image(tmp_path / "demo_data/0.png", make_image(0))
    (tmp_path / "demo_data/manifest.csv").write_text("image,mask,kind\n0.png,,authentic\n")
    spec = DataSpec("demo", None, "demo")
    resumed = create_dataset(spec, tmp_path)
    evaluated = create_dataset(resolve_generated_dataset(spec, tmp_path), tmp_path / "evaluation")
    assert [sample.name for sample in resumed.samples] == ["0.png"]
    assert (evaluated.name, evaluated.samples) == ("demo", resumed.samples)
