"""Tests that preprocessing removes false signal from depth, composition and censoring, and keeps true signal."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import biomark as bm
from biomark.preprocessing.base import apply_steps
from biomark.study import method_registry

FOREST = bm.VarSelRF(300, n_estimators_step=100, drop_fraction=0.5, balanced=True)
BENCHMARK_DIRECTORY = Path(__file__).parents[3] / "shared/data/benchmark"


@pytest.fixture(autouse=True)
def omit_baselines(monkeypatch):
    monkeypatch.setattr(method_registry, "BASELINES", {})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run_discover(values, method=FOREST, **cohort_options):
    "Run discover on `values`, whose first half is class 'control' and second half 'case'."
    y = np.repeat(["control", "case"], len(values) // 2)
    return bm.discover(bm.Cohort(values, y, **cohort_options), methods=method, n_repeats=1)


def draw_counts(rng, depth_ratio, fold_change=1, sample_count=40):
    "Draw negative binomial counts. The cases have `depth_ratio` times the depth, and three markers."
    depths = np.repeat([1, depth_ratio], sample_count // 2) * rng.lognormal(0, 0.1, sample_count)
    means = np.outer(depths, np.r_[200, 200, 200, rng.lognormal(4, 1.5, 197)])
    means[sample_count // 2 :, :3] *= fold_change
    return rng.negative_binomial(10, 10 / (10 + means))


COUNT_FORMS = {
    "raw": lambda counts, rng: counts,
    "fractional": lambda counts, rng: (counts * rng.uniform(0.98, 1.02, counts.shape)).round(3),
    "length-scaled": lambda counts, rng: counts * rng.uniform(0.5, 2, counts.shape[1]),
    "logged": lambda counts, rng: np.log2(counts + 1),
    "standardised": lambda counts, rng: (counts - counts.mean(axis=0)) / counts.std(axis=0),
}


@pytest.mark.parametrize("form", COUNT_FORMS)
def test_depth_gives_no_signal_in_any_form_of_counts(form, rng):
    study = run_discover(COUNT_FORMS[form](draw_counts(rng, depth_ratio=2), rng))
    assert not study.has_signal
    assert (study.cohort.scale == "counts") == (form in ("raw", "fractional"))


def test_poisson_variance_does_not_reveal_depth(rng):
    study = run_discover(rng.poisson(np.outer(np.repeat([1, 3], 45), rng.gamma(2, 100, 400))))
    assert not study.has_signal
    assert study.estimate.auc < 0.7


def test_poisson_variance_gives_no_signal_in_precomputed_log_cpm(rng):
    counts = rng.poisson(np.outer(np.repeat([1, 6], 45), rng.gamma(2, 100, 400)))
    study = run_discover(np.log2(1e6 * (counts + 0.5) / counts.sum(axis=1, keepdims=True)))
    assert study.estimate.beats_chance
    assert not study.has_signal
    assert "cannot be told from a difference in depth or loading" in repr(study)


def test_depth_gives_no_signal_in_sparse_counts(rng):
    means = np.outer(np.repeat([1, 4], 40) * rng.lognormal(0, 0.3, 80), rng.lognormal(-2, 1, 200))
    study = run_discover(rng.negative_binomial(0.5, 0.5 / (0.5 + means)))
    assert study.cohort.scale == "counts"
    assert not study.has_signal
    assert study.estimate.auc < 0.7


def test_discover_finds_markers_despite_confounded_depth(rng, tmp_path):
    study = run_discover(draw_counts(rng, depth_ratio=3, fold_change=3), "ForwardPanel")
    assert study.has_signal
    assert study.panel[0] in ("x0", "x1", "x2")
    study.signature.save(tmp_path / "signature.json")
    signature = bm.load_signature(tmp_path / "signature.json")
    assert [step.kind for step in signature.steps][:3] == ["keep", "thinning", "tmm"]
    X_new = study.cohort.X[::8] + 1
    per_sample_probabilities = [signature.predict_proba(sample)[0] for _, sample in X_new.iterrows()]
    np.testing.assert_allclose(signature.predict_proba(X_new), per_sample_probabilities, rtol=1e-10)


def test_discover_finds_markers_despite_partly_confounded_loading(rng):
    values = rng.normal(size=(100, 100)) + rng.normal(np.repeat([0, 1], 50))[:, None]
    values[50:, :3] += 3
    study = run_discover(values, "ForwardPanel")
    assert study.estimate.technical.factor_names == ["level"]
    assert study.has_signal


@pytest.mark.parametrize("dominant_count", [1, 5, 20])
def test_tmm_removes_composition_bias_of_dominant_genes(dominant_count, rng):
    means = np.tile(rng.lognormal(5, 1, 300), (50, 1))
    dominant_totals = means[0].sum() * rng.lognormal(np.repeat([-1.5, 0.3], 25), 0.5)
    means[:, :dominant_count] = dominant_totals[:, None] / dominant_count
    means *= 2e5 / means.sum(axis=1, keepdims=True)
    counts = rng.negative_binomial(30, 30 / (30 + means))
    study = run_discover(counts, "ForwardPanel")
    assert study.panel[0] in study.cohort.X.columns[:dominant_count]
    normalised = apply_steps(study.cohort.X, study.procedure.steps_).iloc[:, dominant_count:]
    log_fold_changes = normalised[25:].mean() - normalised[:25].mean()
    assert log_fold_changes.mean() == pytest.approx(0, abs=0.1)  # about -1 without TMM factors


@pytest.mark.parametrize("missing_encoding", ["none", "blank", "zero"])
def test_cohort_does_not_infer_counts_from_integer_intensities(missing_encoding, rng):
    values = rng.lognormal(rng.normal(14, 1.5, 24), 0.5, (12, 24)).round()
    values[values < 3e5] = {"none": 3e5 + 1, "blank": np.nan, "zero": 0}[missing_encoding]
    cohort = bm.Cohort(values, [0, 1] * 6)
    assert cohort.scale is None
    assert cohort.steps == []


def censor_markers(rng, form):
    "Return 120 samples in which five markers fall below the detection limit in most controls."
    values = np.r_[np.full(5, 20.3), rng.normal(22, 1.5, 595)] + rng.normal(0, 0.8, (120, 600))
    values[60:, :5] += 1.2
    limits = np.quantile(values, 0.4, axis=0) if form == "limit per feature" else np.quantile(values, 0.3)
    censored = np.where(values > limits, values, np.nan)
    return {"linear": 2**censored, "Ct": 55 - censored}.get(form, censored)


@pytest.mark.parametrize("form", ["log", "linear", "Ct", "limit per feature"])
def test_discover_finds_markers_below_detection_limit(form, rng):
    study = run_discover(censor_markers(rng, form), "ForwardPanel")
    assert study.has_signal
    assert study.estimate.auc > 0.9
    assert repr(study).startswith("Missing values go with the outcome")


def test_a_detection_limit_that_differs_by_class_gives_no_signal(rng):
    values = rng.normal(21, 1, (80, 200))
    study = run_discover(np.where(values > np.repeat([19, 21], 40)[:, None], values, np.nan), "ForwardPanel")
    assert not study.has_signal


def test_detection_limit_imputer_uses_median_if_missing_at_random(rng):
    table = pd.DataFrame(rng.normal(rng.normal(20, 2, 50), 1, (40, 50))).mask(rng.random((40, 50)) < 0.1)
    filled = bm.DetectionLimitImputer().fit_transform(table)
    np.testing.assert_allclose(filled, table.fillna(table.median()))


@pytest.mark.parametrize("shape", ["two-sided", "variance", "pair"])
def test_discover_detects_markers_with_equal_class_means(shape, rng):
    values = rng.normal(size=(120, 12))
    if shape == "two-sided":
        values[60:, 0] += np.tile([-5, 5], 30)
    elif shape == "variance":
        values[60:, :3] *= 4
    else:
        values[:, 0] += np.tile([-3, 3], 60)
        values[:, 1] += np.tile([-3, 3], 60) * np.repeat([-1, 1], 60)
    study = run_discover(values)
    assert study.estimate.auc > 0.85
    assert study.has_signal
    assert (study.p_value <= 0.05) == (shape != "pair")


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "scale"),
    [("arcene", None), ("alzheimer_csf", None), ("mtbls136_hormone", None), ("kostic_crc_16s", "counts")],
)
def test_cohort_infers_scale_of_real_integer_tables(name, scale):
    table = pd.read_csv(BENCHMARK_DIRECTORY / f"{name}.csv.gz", index_col=0)
    features = table.drop(columns=["label", "group", "batch"], errors="ignore")
    assert bm.Cohort(features, table.label).scale == scale
