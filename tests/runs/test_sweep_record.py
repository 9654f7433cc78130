import pytest

from forgeloc.errors import FileError
from forgeloc.files import read_json, write_json
from forgeloc.runs.sweep import SweepRecord, record_sweep

OVERRIDES = {"loss": ["loss=a", "loss=b"], "budget": ["budget=cpu"], "seed": ["seed=0"]}


@pytest.fixture
def sweep_with_result(tmp_path):
    record_sweep(tmp_path, OVERRIDES)
    write_json(tmp_path / "loss=a,seed=0/metrics.json", {})
    return tmp_path


def test_record_sweep_names_rows_by_varied_keys_and_seed(tmp_path):
    rows = record_sweep(tmp_path, OVERRIDES).list_rows()
    assert list(rows) == ["loss=a,seed=0", "loss=b,seed=0"]


def test_record_sweep_keeps_stored_keys(sweep_with_result):
    expected = {"format_version": 1, "overrides": OVERRIDES, "named_by": ["loss", "seed"]}
    assert read_json(sweep_with_result / "sweep.json") == expected


def test_record_sweep_adds_values_of_varied_key(sweep_with_result):
    record = record_sweep(sweep_with_result, OVERRIDES | {"seed": ["seed=1"]})
    assert len(record.list_rows()) == 4


def test_record_sweep_ignores_worker_count(sweep_with_result):
    record = record_sweep(sweep_with_result, OVERRIDES | {"workers": ["workers=1"]})
    assert record.overrides == OVERRIDES


@pytest.mark.parametrize("change", [{"budget": ["budget=smoke"]}, {"fit.epochs": ["fit.epochs=3"]}])
def test_record_sweep_rejects_changed_fixed_override(change, sweep_with_result):
    with pytest.raises(FileError, match="contains another sweep"):
        record_sweep(sweep_with_result, OVERRIDES | change)
    assert SweepRecord.load(sweep_with_result).overrides == OVERRIDES


def test_record_sweep_replaces_record_without_results(tmp_path):
    record_sweep(tmp_path, OVERRIDES)
    assert record_sweep(tmp_path, {"seed": ["seed=1"]}).overrides == {"seed": ["seed=1"]}


def test_row_names_stay_distinct_after_sanitizing():
    record = SweepRecord({"init": ["init=a/b", "init=a:b", "init=" + "x" * 300]}, ["init"])
    names = list(record.list_rows())
    assert len(names) == 3
    assert max(map(len, names)) <= 120


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "not a sweep record"),
        ({"format_version": 1}, "not a sweep record"),
        ({"format_version": 2}, "newer forgeloc"),
    ],
)
def test_sweep_record_rejects_unreadable_content(content, message, tmp_path):
    write_json(tmp_path / "sweep.json", content)
    with pytest.raises(FileError, match=message):
        SweepRecord.load(tmp_path)


def test_record_sweep_accepts_new_limit_only_with_extend(sweep_with_result):
    longer = OVERRIDES | {"fit.epochs": ["fit.epochs=9"]}
    with pytest.raises(FileError, match="contains another sweep"):
        record_sweep(sweep_with_result, longer)
    record = record_sweep(sweep_with_result, longer | {"extend": ["extend=True"]})
    assert record == SweepRecord(longer, ["loss", "seed"])
