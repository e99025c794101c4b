import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # tests use no network


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Every test gets an empty result cache, away from the user's."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BOXRL_CACHE_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def benchmarks():
    """The folder of public benchmark families, which is not part of the repository."""
    if not (folder := os.environ.get("BOXRL_BENCHMARKS")):
        pytest.skip("BOXRL_BENCHMARKS is not set")
    return Path(folder).resolve()
