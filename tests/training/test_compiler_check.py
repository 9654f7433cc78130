import pytest
import torch
from torch._inductor import config as inductor_config

from forgeloc.errors import ForgelocError
from forgeloc.training import hardware
from forgeloc.training.job import train
from helpers import compose_config


@pytest.fixture
def missing_compiler(tmp_path):
    with inductor_config.patch({"cpp.cxx": (str(tmp_path / "missing-g++"),)}):
        yield


@pytest.mark.slow
def test_compile_true_fails_before_audit_without_compiler(
    missing_compiler, small_data_overrides, tmp_path
):
    with pytest.raises(ForgelocError, match=r"compile=true, but .*compiler.*compile=false"):
        train(compose_config("train", *small_data_overrides, "compile=true"), tmp_path)
    assert not (tmp_path / "split.csv").exists()


@pytest.mark.slow
def test_compile_auto_trains_eagerly_without_compiler(
    missing_compiler, small_data_overrides, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(hardware, "is_compilation_beneficial", lambda *_: True)
    train(compose_config("train", *small_data_overrides, "compile=auto", "test=false"), tmp_path)
    assert "training without it" in caplog.text
    assert (tmp_path / "finished.json").exists()


def test_train_resets_compilation_cache(small_data_overrides, tmp_path):
    graphs = []

    def record_graph(graph, _inputs):
        graphs.append(graph)
        return graph

    function = torch.compile(lambda values: values + 1, backend=record_graph)
    function(torch.zeros(1))
    with pytest.raises(ForgelocError):
        train(compose_config("train", *small_data_overrides, "model.width=6"), tmp_path)
    function(torch.zeros(1))
    assert len(graphs) == 2
