"""Fixtures and settings shared by all tests."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

from helpers import write_folder_dataset

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    """Keep the audit cache of the tests and their subprocesses out of the user's directory."""
    os.environ["FORGELOC_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def require_dataset():
    """Return a function that gives the path of a real dataset or file, or skips the test."""

    def get_dataset_path(name):
        path = Path(os.environ.get("FORGELOC_DATA", "data"), name).resolve()
        if not path.exists():
            pytest.skip(f"requires {name} under $FORGELOC_DATA")
        return path

    return get_dataset_path


@pytest.fixture(scope="session")
def small_data_overrides(tmp_path_factory):
    """Return Hydra overrides for a smoke run on 20 forged and 10 authentic images."""
    root = write_folder_dataset(tmp_path_factory.mktemp("small"), range(20), range(20, 30))
    return ["data=folder", f"data.root={root}", "budget=smoke", "trainer.accelerator=cpu"]
