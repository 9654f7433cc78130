"""Fit the image-based weights of `localizers/copy_move.py`.

Usage: `python fit_copy_weights.py CASIA1_DIR SPLIT_FILE`.
"""

import sys
from pathlib import Path

from sklearn.linear_model import LogisticRegression

from forgeloc.data.dataset import open_dataset, split_dataset
from forgeloc.data.sample import SPLICE
from forgeloc.data.specs import DataSpec
from forgeloc.imaging.masks import resize_mask
from forgeloc.localizers.copy_move import compute_match_features
from forgeloc.localizers.region_matching import find_region_matches, make_search_image

# A match is labelled by the higher F1 of its two regions against the ground truth.
MAX_NEGATIVE_F1 = 0.1
MIN_POSITIVE_F1 = 0.4

root, split_file = map(Path, sys.argv[1:])
dataset = split_dataset(open_dataset(DataSpec("casia1", root, split_file=split_file)))
copy_rows, direction_rows = [], []
for sample in (sample for sample in dataset.get_split("train") if sample.kind != SPLICE):
    image, ground_truth = sample.load_image_and_mask()
    grey = make_search_image(image)
    ground_truth = resize_mask(ground_truth, grey.shape)
    for match in find_region_matches(grey):
        first_f1, second_f1 = (
            2 * (region & ground_truth).sum() / (region.sum() + ground_truth.sum())
            for region in (match.first_region, match.second_region)
        )
        copy_features, direction_features = compute_match_features(match, grey, [])
        if max(first_f1, second_f1) < MAX_NEGATIVE_F1:
            copy_rows.append((copy_features, False))
        elif max(first_f1, second_f1) > MIN_POSITIVE_F1:
            copy_rows.append((copy_features, True))
            direction_rows.append((direction_features, first_f1 > second_f1))
for name, rows in (("copy", copy_rows), ("direction", direction_rows)):
    model = LogisticRegression(C=10, fit_intercept=False).fit(*zip(*rows, strict=True))
    print(name, model.coef_[0].round(1))
