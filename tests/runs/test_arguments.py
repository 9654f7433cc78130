import shlex

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from forgeloc.runs.arguments import format_resume_command, quote_path_arguments


def parse_values(argument):
    (override,) = OverridesParser.create().parse_overrides(quote_path_arguments([argument]))
    if override.is_sweep_override():
        return [choice.text for choice in override.sweep_iterator()]
    return [override.value()]


@pytest.mark.parametrize(
    "path", ["epoch=9-step=99.ckpt", "my data (1)/x", "données/写真", "it's=here", "a=b\\"]
)
def test_quote_path_arguments_preserves_path(path):
    assert parse_values(f"checkpoint={path}") == [path]


@given(st.text("ab=,()'\" é/\\"))
def test_quote_path_arguments_preserves_output_directory(name):
    assert parse_values(f"hydra.run.dir=out/x={name}") == [f"out/x={name}"]


def test_quote_path_arguments_splits_only_between_existing_paths(tmp_path):
    rows = [str(tmp_path / f"ablation=full,seed={seed}") for seed in (0, 1)]
    for seed in (0, 1):
        (tmp_path / f"ablation=full,seed={seed}").mkdir()
    assert parse_values(f"checkpoint={rows[0]}") == rows[:1]
    assert parse_values(f"checkpoint={rows[0]},{rows[1]}") == rows


def test_quote_path_arguments_leaves_other_arguments():
    arguments = ["-m", "seed=range(0,3)", "data.shares=[1,", "~a", "init='a=b'", "-cd", "s/a=1,b=2"]
    assert quote_path_arguments(arguments) == arguments


def test_format_resume_command_replaces_directory_within_overrides():
    argv = ["/x/train.py", "hydra.sweep.dir=${now:%f}", "data.shares=[1,1,1]", "-m"]
    command = format_resume_command(argv, "hydra.sweep.dir", "out/a=1")
    expected = ["forgeloc.train", "data.shares=[1,1,1]", 'hydra.sweep.dir="out/a=1"', "-m"]
    assert shlex.split(command) == ["python", "-m", *expected]
