import numpy as np
import pytest

from forgeloc.data.dataset import open_dataset
from forgeloc.data.layouts.photos import read_object_labels
from forgeloc.data.specs import DataSpec
from forgeloc.data.synthesis.image_pool import open_image_pool
from forgeloc.errors import ForgelocError
from helpers import make_image, save_image
from recipe_helpers import write_casia, write_cocoglide, write_duts, write_voc


def test_voc_pairs_images_with_instance_masks(tmp_path):
    write_voc(tmp_path, range(3))
    images, problems = open_image_pool(tmp_path, layout="voc")
    directories = [image.object_mask and image.object_mask.parent.name for image in images]
    assert (directories, problems) == ([None, "SegmentationObject", "SegmentationObject"], [])


def test_read_object_labels_separates_voc_instances_and_fills_void(tmp_path):
    write_voc(tmp_path, range(2))
    labels = read_object_labels(next(tmp_path.rglob("SegmentationObject/*.png")))
    assert np.unique(labels).tolist() == [0, 1, 2]
    assert labels[20, [8, 9, 25, 26, 42, 43]].tolist() == [0, 1, 1, 2, 2, 0]


def test_read_object_labels_numbers_components_of_binary_mask(tmp_path):
    mask = np.zeros((40, 40), bool)
    mask[2:10, 2:10] = mask[20:30, 20:30] = True
    save_image(tmp_path / "mask.png", mask)
    labels = read_object_labels(tmp_path / "mask.png")
    assert (labels[0, 0], labels[5, 5], labels[25, 25]) == (0, 1, 2)


def test_duts_pairs_images_with_masks(tmp_path):
    write_duts(tmp_path, range(2))
    images, problems = open_image_pool(tmp_path, layout="duts")
    assert ([image.object_mask.name for image in images], problems) == (
        ["n0_0.png", "n0_1.png"],
        [],
    )


def test_cocoglide_links_forgery_to_original(tmp_path):
    write_cocoglide(tmp_path / "CocoGlide", range(2))
    dataset = open_dataset(DataSpec("cocoglide", tmp_path))
    hosts = {sample.image: sample.host for sample in dataset.samples if not sample.is_forged}
    forgeries = [sample for sample in dataset.samples if sample.mask]
    assert dataset.problems == []
    assert [sample.host for sample in forgeries] == ["coco:0", "coco:1"]
    assert [hosts[sample.original] for sample in forgeries] == ["coco:0", "coco:1"]


def test_cocoglide_reports_missing_mask(tmp_path):
    write_cocoglide(tmp_path, range(2))
    (tmp_path / "mask/dining table_1_mask.png").unlink()
    problems = open_dataset(DataSpec("cocoglide", tmp_path)).problems
    assert [problem.kind for problem in problems] == ["missing_mask"]


def test_photos_lists_every_image_as_authentic(tmp_path):
    save_image(tmp_path / "a.jpg", make_image(0))
    save_image(tmp_path / "2020/b.png", make_image(1))
    samples = open_dataset(DataSpec("photos", tmp_path)).samples
    assert [sample.kind for sample in samples] == ["authentic", "authentic"]


def test_open_image_pool_excludes_forgeries(tmp_path):
    write_casia(tmp_path, range(2), "Tp", 5)
    images, _ = open_image_pool(tmp_path, layout="casia2")
    assert [image.name for image in images] == ["Au/Au_ani_00000.jpg", "Au/Au_ani_00001.jpg"]


def test_open_image_pool_excludes_predefined_test_split(tmp_path):
    for seed, split in enumerate(["train", "val", "test"]):
        save_image(tmp_path / split / "authentic/0.png", make_image(seed))
    images, _ = open_image_pool(tmp_path, layout="folder")
    assert [image.name for image in images] == ["train/authentic/0.png"]


def test_open_image_pool_names_expected_files(tmp_path):
    with pytest.raises(ForgelocError, match="expected JPEGImages/"):
        open_image_pool(tmp_path, layout="voc")


def test_open_image_pool_rejects_mask_directory_for_native_layout(tmp_path):
    with pytest.raises(ForgelocError, match="requires the layout photos, got 'duts'"):
        open_image_pool(tmp_path, tmp_path, "duts")
