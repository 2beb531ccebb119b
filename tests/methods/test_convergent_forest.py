"""The Convergent Random Forest and its preprocessing, end to end."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import biomark as bm

SMALL_CRF = bm.ConvergentForest(ntree_grid=[100], mtry_factors=[1], n_repeats=3, random_state=0)


@pytest.fixture(scope="module")
def raw_data():
    """Return linear-scale intensities with two informative genes, a reference gene, and presence calls."""
    cohort = bm.simulate([25, 25], 40, n_informative=2, effect=4, random_state=0)
    X = (2 ** (cohort.X + 8)).assign(PGK1=256.0).rename(index="P{}".format)
    calls = pd.DataFrame("P", X.index, X.columns).assign(x5="A")
    return bm.Cohort(X, cohort.y.to_numpy()), calls


def test_gpi_of_perfect_feature_is_two():
    cohort = bm.simulate([20, 20], 300, n_informative=1, effect=20, random_state=0)
    crf = bm.ConvergentForest(min_panel=1, random_state=0).fit(cohort.X, cohort.y)
    assert crf.gpi_.to_dict() == {"x0": 2}
    assert crf.panel_ == ["x0"]


@pytest.mark.parametrize(
    ("min_panel", "max_panel", "expected_size"), [(1, 20, 1), (4, 20, 4), (5, 2, 2), (50, None, 8)]
)
def test_panel_size_respects_min_and_max_panel(min_panel, max_panel, expected_size):
    cohort = bm.simulate([20, 20], 8, n_informative=8, effect=20, random_state=0)
    crf = clone(SMALL_CRF).set_params(min_panel=min_panel, max_panel=max_panel).fit(cohort.X, cohort.y)
    assert len(crf.panel_) == expected_size


@pytest.mark.parametrize("screen", [True, False])
def test_fit_on_constant_features_gives_empty_panel(screen):
    crf = clone(SMALL_CRF).set_params(screen=screen).fit(np.ones((12, 5)), [0] * 9 + [1] * 3)
    assert crf.panel_ == []
    assert np.allclose(crf.predict_proba(np.ones((1, 5))), [0.75, 0.25])


def test_saved_signature_with_log_ratios_is_scale_invariant(raw_data, tmp_path):
    cohort, calls = raw_data
    steps = [
        bm.PresenceFilter(calls),
        bm.FloorLog2(),
        bm.LogRatios("PGK1"),
        bm.LogisticScreen(random_state=0),
    ]
    study = bm.discover(cohort, methods={"ratios": bm.Procedure(SMALL_CRF, steps)}, max_panel=2, n_repeats=1)
    study.save(tmp_path)
    signature = bm.load_signature(tmp_path / "signature.json")
    assert study.has_signal
    assert sorted(signature.features) == ["PGK1", "x0", "x1"]
    X_rescaled = 16 * cohort.X[signature.features].rename(index=str.lower)
    assert np.array_equal(signature.predict_proba(X_rescaled), study.signature.predict_proba(cohort.X))
    assert np.array_equal(signature.predict(X_rescaled), study.procedure.predict(cohort.X))


def test_preprocessors_work_in_scikit_learn_pipeline(raw_data):
    cohort, calls = raw_data
    pipeline = make_pipeline(
        bm.PresenceFilter(calls), bm.FloorLog2(), bm.LogisticScreen(max_features=2), GaussianNB()
    )
    result = bm.evaluate(pipeline, cohort, n_resamples=5)
    assert result.auc > 0.95
    assert result.frequencies[["x0", "x1"]].tolist() == [1, 1]


def test_evaluate_seeds_screen_inside_procedure():
    noise = bm.simulate([15, 15], 300, random_state=0)
    procedure = bm.Procedure(GaussianNB(), [bm.LogisticScreen()])
    first, second = (bm.evaluate(procedure, noise, n_resamples=5) for _ in range(2))
    assert first.frequencies.equals(second.frequencies)


def test_discover_runs_convergent_forest_by_default():
    study = bm.discover(bm.simulate([15, 15, 15], 30, n_informative=3, effect=4, random_state=0), n_repeats=1)
    assert study.summary.auc["ConvergentForest"] > 0.95


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (bm.ConvergentForest(n_repeats=0), "n_repeats is 0"),
        (bm.ConvergentForest(min_panel=0), "min_panel is 0"),
        (bm.ConvergentForest(max_screened=0), "max_screened is 0"),
        (bm.ConvergentForest(mtry_factors=[]), "mtry_factors is"),
        (bm.ConvergentForest(mtry_factors=2), "mtry_factors is 2"),
        (bm.ConvergentForest(ntree_grid=500), "The grid of ntree is 500"),
        (bm.ConvergentForest(ntree_grid=[0]), "ntree is 0"),
        (bm.RecursiveSVM(cost=0), "cost is 0"),
        (bm.FloorLog2(0), "floor is 0"),
        (bm.LogRatios("ACTB"), "no column for 'ACTB'"),
        (bm.LogRatios([]), "must name some features"),
        (bm.LogisticScreen(alpha=5), "alpha is 5"),
    ],
)
def test_fit_rejects_invalid_parameter(estimator, message, raw_data):
    with pytest.raises(bm.InputError, match=message):
        estimator.fit(raw_data[0].X, raw_data[0].y)
