"""Tests of hand-written version 1 signature files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import biomark as bm

SIGNATURE_DIRECTORY = Path(__file__).parents[1] / "signatures"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("linear", [[0.5, 0.5], [0.1, 0.9]]),
        ("trees", [[0.75, 0.25], [0, 1]]),
        ("boxes", [[0.5, 0.5], [0.2, 0.8]]),
    ],
)
def test_load_signature_reads_version_1_models(kind, expected):
    signature = bm.load_signature(SIGNATURE_DIRECTORY / f"version_1_{kind}.json")
    with pytest.warns(UserWarning, match="No call"):
        probabilities = signature.predict_proba(pd.DataFrame({"MYC": [0, 2, np.nan]}))
    np.testing.assert_allclose(probabilities, [*expected, [np.nan, np.nan]])
    assert signature.classes == ["normal", "tumour"]
    assert signature.positive == "tumour"
    assert signature.panel == ["MYC"]


@pytest.mark.parametrize(
    "corruption",
    [
        {"feature": [1, -1, -1, -1]},
        {"feature": [0.5, -1, -1, -1]},
        {"child": [2, 0, 1, 1]},
        {"child": [1, 0, 2, 1]},
        {"sizes": [2, 2]},
        {"sizes": [4, 0]},
        {"sizes": [], "feature": [], "threshold": [], "child": [], "weights": []},
        {"threshold": [1, 0, 0]},
        {"threshold": ["1", 0, 0, 0]},
        {"weights": [1]},
        {"n_classes": 3},
        {"features": ["TP53"]},
        {"kind": "network"},
    ],
    ids=str,
)
def test_load_signature_rejects_corrupt_tree_model(corruption, tmp_path):
    document = json.loads((SIGNATURE_DIRECTORY / "version_1_trees.json").read_text())
    document["model"] |= corruption
    (tmp_path / "signature.json").write_text(json.dumps(document))
    with pytest.raises(bm.InputError, match="not a biomark signature"):
        bm.load_signature(tmp_path / "signature.json")
