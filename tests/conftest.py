from pathlib import Path

import pytest


@pytest.fixture
def shared_downloads(monkeypatch):
    "Load downloaded cohorts from their copies in ../shared, and not from the network."
    monkeypatch.setenv("BIOMARK_DATA", str(Path(__file__).parents[2] / "shared/data/downloads"))
