import json
from collections import Counter

import pytest

from forgeloc.runs.directory import RunDirectory
from forgeloc.training.data_plan import build_data_plan
from helpers import compose_config, write_folder_dataset


def compute_weights(output_directory, get_key, *overrides):
    """Return the sampling weight of the training images, summed by `get_key` of each sample."""
    output_directory.mkdir()
    config = compose_config("train", "budget=smoke", "data.shares=[1,0,0]", *overrides)
    weights = Counter()
    for source in build_data_plan(config, RunDirectory(output_directory)).sources:
        for sample in source.samples:
            weights[get_key(sample)] += source.weight / len(source.samples)
    return weights


@pytest.mark.parametrize("balance_kinds", [False, True])
def test_data_plan_weighs_mix_members_equally(tmp_path, balance_kinds):
    write_folder_dataset(tmp_path / "small", range(2))
    write_folder_dataset(tmp_path / "large", range(2, 10), range(10, 12))
    mix_path = tmp_path / "mix.json"
    mix_path.write_text(json.dumps([["ManiDataset", "small"], ["ManiDataset", "large"]]))
    overrides = "data=imdlbenco", f"data.root={mix_path}", f"fit.balance_kinds={balance_kinds}"
    weights = compute_weights(tmp_path / "run", lambda sample: sample.member, *overrides)
    assert weights == pytest.approx({"small": 0.5, "large": 0.5})


@pytest.mark.parametrize(
    ("share", "authentic_seeds", "expected"),
    [
        (0.25, range(2, 8), {"forged": 1.5, "authentic": 0.5}),
        ("null", range(2, 8), {"forged": 0.5, "authentic": 1.5}),
        (0, range(2, 8), {"forged": 2}),
        (0.25, [], {"forged": 2}),
    ],
)
def test_data_plan_applies_authentic_share(tmp_path, share, authentic_seeds, expected):
    root = write_folder_dataset(tmp_path / "data", range(2), authentic_seeds)
    overrides = "data=folder", f"data.root={root}", "data.weight=2", f"data.authentic_share={share}"
    weights = compute_weights(
        tmp_path / "run", lambda sample: sample.kind, "fit.authentic=true", *overrides
    )
    assert weights == pytest.approx(expected)
