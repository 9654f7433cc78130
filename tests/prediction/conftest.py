"""Fixtures of the `forgeloc predict` tests."""

from pathlib import Path

import pytest

from forgeloc import Detector


@pytest.fixture
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predicted_names(monkeypatch):
    """The file name of each image that a detector is run on."""
    names = []
    predict = Detector.predict

    def record_call(*arguments):
        prediction = predict(*arguments)
        names.append(Path(prediction.path).name)
        return prediction

    monkeypatch.setattr(Detector, "predict", record_call)
    return names
