import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from forgeloc.data.fingerprints import compute_fingerprint, group_near_duplicates, label_components
from forgeloc.imaging.attacks import Attack
from helpers import make_forgery, make_image, make_mask


def group_images(images):
    return group_near_duplicates([compute_fingerprint(image) for image in images])


def test_group_near_duplicates_matches_each_edit_to_its_original_only():
    originals = [make_image(seed, 200, 300) for seed in range(40)]
    mask = make_mask(200, 300)
    attack = Attack("social_jpeg", 60)
    forgeries = [attack(make_forgery(original, mask), mask).image for original in originals]
    groups = group_images(originals + forgeries)
    assert np.array_equal(groups[:40], groups[40:])
    assert len(set(groups)) == 40


def test_group_near_duplicates_ignores_uniform_regions():
    padding = [(55, 55), (20, 20), (0, 0)]
    bordered_images = [np.pad(make_image(seed, 150, 300), padding) for seed in range(10)]
    blank_images = [np.full((64, 64, 3), level, np.uint8) for level in (0, 9, 255)]
    assert len(set(group_images(bordered_images + blank_images))) == 13


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19))))
def test_label_components_matches_scipy(edges):
    adjacency = np.zeros((20, 20))
    for edge in edges:
        adjacency[edge] = 1
    expected = connected_components(adjacency, directed=False)[1]
    assert np.array_equal(label_components(20, edges), expected)
