"""validate recognises training samples after transformations, and says what it could not check."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import biomark as bm
from biomark.signature.fingerprints import Fingerprints
from biomark.signature.overlap import find_training_samples

BENCHMARK_DIRECTORY = Path(__file__).parents[3] / "shared/data/benchmark"
FINGERPRINT_FILE_NAME = "signature.patient_level_fingerprints.json"


def make_cohort(seed, ids=None):
    values = np.random.default_rng(seed).normal(8, 1, (40, 200))
    values[20:, :3] += 1.5
    ids = [f"site{seed}-{index}" for index in range(40)] if ids is None else ids
    return bm.Cohort(pd.DataFrame(values, ids).add_prefix("G").round(3), np.repeat(["NR", "R"], 20))


TRAINING = make_cohort(0, range(1001, 1041))
NEW = make_cohort(1)


@pytest.fixture(scope="module")
def signature():
    return bm.discover(TRAINING, methods="ForwardPanel", n_repeats=1).signature


def normalize_quantiles(X):
    means = np.sort(X, axis=1).mean(axis=0)
    return pd.DataFrame(means[X.to_numpy().argsort(axis=1).argsort(axis=1)], X.index, X.columns)


TRANSFORMATIONS = {
    "one decimal": lambda X: X.round(1),
    "integers": lambda X: X.round(),
    "log10": lambda X: (X * np.log10(2)).round(2),
    "unlogged": lambda X: (2**X).round(1),
    "sample offsets": lambda X: X.add(np.linspace(-2, 2, len(X)), axis=0),
    "feature z-scores": lambda X: (X - X.mean()) / X.std(),
    "quantiles": normalize_quantiles,
    "missing values": lambda X: X.mask(np.random.default_rng(0).random(X.shape) < 0.2),
    "other columns": lambda X: X.iloc[:, ::-3].round(1),
}


@pytest.mark.parametrize("copy_count", [0, 1, 10])
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_renamed_copies_are_found_after_a_transformation(name, copy_count, signature):
    X = NEW.X.copy()
    X.iloc[:copy_count] = TRAINING.X.to_numpy()[::4][:copy_count]
    cohort = bm.Cohort(TRANSFORMATIONS[name](X), NEW.y)
    reasons = find_training_samples(signature.fingerprints, cohort, match_ids=True)
    assert list(reasons) == ["same values"] * copy_count + [""] * (40 - copy_count)


@pytest.mark.parametrize("features", [slice(None), slice(4)], ids=["all features", "four features"])
def test_rounded_training_samples_are_all_recognised(features, signature):
    cohort = bm.Cohort(TRAINING.X.iloc[:, features].round(1), TRAINING.y)
    assert set(find_training_samples(signature.fingerprints, cohort, match_ids=True)) == {"same values"}


def test_validation_on_rounded_training_samples_is_an_error(signature):
    with pytest.raises(bm.InputError, match="40 of the samples were in the training data"):
        signature.validate(bm.Cohort(TRAINING.X.round(1), TRAINING.y))


def test_new_patients_get_no_warning(signature):
    assert signature.validate(NEW).warnings == []


def test_short_numeric_ids_with_other_values_are_scored_with_a_warning(signature):
    result = signature.validate(make_cohort(1, range(1031, 1071)))
    assert result.left_out.empty
    assert "could not be checked by id for 10 of" in result.warnings[0]


def test_cohort_of_only_the_panel_gets_a_warning(signature):
    result = signature.validate(bm.Cohort(NEW.X[signature.panel], NEW.y))
    assert "could not be checked in full" in result.warnings[0]


def test_fingerprints_are_loaded_from_the_patient_level_file(signature, tmp_path):
    signature.save(tmp_path / "signature.json")
    assert bm.load_signature(tmp_path / "signature.json").fingerprints == signature.fingerprints
    (tmp_path / FINGERPRINT_FILE_NAME).unlink()
    result = bm.load_signature(tmp_path / "signature.json").validate(NEW)
    assert "could not be checked: the signature has no fingerprints" in result.warnings[0]


def test_reformatted_signature_keeps_its_fingerprints(signature, tmp_path):
    signature.save(path := tmp_path / "signature.json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert bm.load_signature(path).fingerprints == signature.fingerprints


def test_truncated_fingerprint_file_is_ignored_with_a_warning(signature, tmp_path):
    signature.save(tmp_path / "signature.json")
    path = tmp_path / FINGERPRINT_FILE_NAME
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.warns(UserWarning, match=f"{FINGERPRINT_FILE_NAME} is ignored"):
        assert bm.load_signature(tmp_path / "signature.json").fingerprints is None


def test_overwriting_deletes_an_earlier_signatures_fingerprints(signature, tmp_path):
    signature.save(tmp_path / "signature.json")
    replace(signature, fingerprints=None).save(tmp_path / "signature.json", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["signature.json"]


def test_version_1_hashes_move_to_the_patient_level_file(tmp_path):
    old_path = Path(__file__).parents[1] / "signatures/released/linear.json"
    old_hashes = json.loads(old_path.read_text())["fingerprints"]["values"][0]["hashes"]
    bm.load_signature(old_path).save(tmp_path / "signature.json")
    assert old_hashes[0] not in (tmp_path / "signature.json").read_text()
    assert bm.load_signature(tmp_path / "signature.json").fingerprints.value_hashes[0].hashes == old_hashes


@pytest.mark.filterwarnings("ignore:.*site1-0")
def test_samples_with_no_call_are_counted_and_not_scored(signature):
    X = NEW.X.copy()
    X.loc[X.index[:3], signature.features] = np.nan
    result = signature.validate(bm.Cohort(X, NEW.y))
    assert "3 of 40 samples got no call" in result.warnings[0]
    assert "Validated on 37 samples" in repr(result)
    assert len(result.predictions) == 40
    assert result.auc == pytest.approx(roc_auc_score(NEW.y[3:], signature.predict_proba(X[3:])[:, 1]))


@pytest.mark.shared
@pytest.mark.parametrize("path", sorted(BENCHMARK_DIRECTORY.glob("*.csv.gz")), ids=lambda path: path.name)
def test_no_new_patient_of_a_benchmark_cohort_is_taken_for_a_copy(path):
    table = pd.read_csv(path, index_col="sample", low_memory=False)
    patients = pd.factorize(table["group"] if "group" in table else table.index)[0]
    X = table.iloc[:, 12:].select_dtypes("number")
    training, new = (
        bm.Cohort(
            X[mask], np.arange(mask.sum()) % 2, groups=patients[mask], allow=True, merge_duplicates=False
        )
        for mask in (patients % 2 == 0, patients % 2 == 1)
    )
    reasons = find_training_samples(Fingerprints().add_cohort(training, []), new, match_ids=False)
    assert list(reasons.index[reasons != ""]) == []
