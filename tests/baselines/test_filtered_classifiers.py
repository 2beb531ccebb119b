"""The varSelRF paper's baselines and the importance spectrum: reference implementations, noise and invalid input."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import LeaveOneGroupOut, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import biomark as bm
from biomark.baselines.filtered_classifiers import (
    DLDA,
    FilteredKNN,
    FilteredSVM,
    VarSelNN,
    compute_knn_errors,
    compute_size_errors,
)
from biomark.baselines.shrunken_centroids import Centroids, ShrunkenCentroids, compute_shrinkage_curve
from biomark.methods.importance_spectrum import SpectrumRF
from biomark.models.fitted import LinearModel

PAMR = pd.read_csv(Path(__file__).parents[1] / "reference" / "pamr.csv.gz").groupby(["case", "measure"]).value
SPECTRUM = SpectrumRF(40, n_permutations=9, random_state=0)
ESTIMATORS = [
    *(
        estimator_class(random_state=0)
        for estimator_class in (DLDA, FilteredKNN, FilteredSVM, VarSelNN, ShrunkenCentroids)
    ),
    SPECTRUM,
]
VARIANTS = [
    *ESTIMATORS,
    ShrunkenCentroids(prefer="likeliest", random_state=0),
    clone(SPECTRUM).set_params(balanced=True, alpha=0.5),
]


@pytest.mark.parametrize("case", ["colon", "srbct"])
def test_shrunken_centroids_match_pamr(case):
    cohort = bm.load_dataset(case)
    values = cohort.X.to_numpy()
    outcome = cohort.labels
    is_training = np.arange(len(values)) % 10 != np.arange(10)[:, None]
    curve = compute_shrinkage_curve(values, outcome, is_training, values.shape[1])
    for measure in curve:
        np.testing.assert_allclose(
            curve[measure], PAMR.get_group((case, measure)), rtol=1e-7, err_msg=measure
        )
    columns, *rule = Centroids.from_arrays(values, outcome.y, outcome.class_sizes).compute_rule(
        curve.threshold[20]
    )
    probabilities = LinearModel(cohort.X.columns[columns].tolist(), *rule).predict_proba(values[:, columns])
    np.testing.assert_allclose(probabilities.ravel(), PAMR.get_group((case, "probabilities")), rtol=1e-7)


def test_shrunken_centroids_break_ties_by_prefer():
    cohort = bm.simulate([20, 20], 200, n_informative=20, effect=2, random_state=0)
    for prefer, measure in {"smallest": "threshold", "likeliest": "log_likelihood"}.items():
        fitted = ShrunkenCentroids(prefer=prefer, random_state=0).fit(cohort.X, cohort.y)
        tied = fitted.history_[fitted.history_.error == fitted.history_.error.min()]
        assert len(tied) > 1
        assert tied[measure][tied.chosen].item() == tied[measure].max()
        assert len(fitted.panel_) == tied.n_features[tied.chosen].item()


def test_filtered_svm_matches_scikit_learn_pipeline():
    cohort, test_cohort = (bm.simulate([20, 30], 300, n_informative=6, random_state=seed) for seed in (0, 1))
    reference = make_pipeline(SelectKBest(k=200), StandardScaler(), SVC(kernel="linear")).fit(
        cohort.X, cohort.y
    )
    probabilities = FilteredSVM(random_state=0).fit(cohort.X, cohort.y).predict_proba(test_cohort.X)
    np.testing.assert_allclose(
        np.log(probabilities[:, 1] / probabilities[:, 0]),
        reference.decision_function(test_cohort.X),
        atol=0.01,
    )


def test_compute_knn_errors_holds_out_whole_patients():
    cohort = bm.simulate([8, 8], 10, n_informative=2, replicates=2, random_state=0)
    values = cohort.X.to_numpy()
    outcome = cohort.labels
    errors = compute_knn_errors(values, outcome)
    assert list(errors.index) == list(range(1, 22, 2))
    for k in (1, 5, 21):
        y_pred = cross_val_predict(
            KNeighborsClassifier(k), values, outcome.y, groups=outcome.patients, cv=LeaveOneGroupOut()
        )
        assert errors[k] == np.mean(y_pred != outcome.y)


def test_compute_size_errors_ranks_within_each_fold():
    cohort = bm.simulate([15, 15, 15], 100, n_informative=6, random_state=0)
    values = cohort.X.to_numpy()
    outcome = cohort.labels
    folds = np.arange(45) % 5
    sizes = [2, 9, 40, 100]
    errors = compute_size_errors(values, outcome, sizes, folds != np.arange(5)[:, None], seed=0)
    for size, error in zip(sizes, errors, strict=True):
        reference = make_pipeline(SelectKBest(k=size), KNeighborsClassifier(1))
        assert error == np.mean(
            cross_val_predict(reference, values, outcome.y, cv=PredefinedSplit(folds)) != outcome.y
        )


@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_performance_on_replicated_noise_is_at_chance_level(estimator):
    cohorts = [bm.simulate([20, 20], 250, floored=0.5, replicates=2, random_state=seed) for seed in range(10)]
    results = [bm.evaluate(estimator, cohort, scheme="cv", n_folds=4, n_repeats=1) for cohort in cohorts]
    for measure in ["error", "auc"]:
        assert np.mean([getattr(result, measure) for result in results]) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize("max_panel", [1, 3])
@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_fit_with_max_panel_selects_informative_features_by_name(estimator, max_panel):
    cohort = bm.simulate([25, 25], 40, n_informative=6, effect=3, random_state=0)
    fitted = clone(estimator).set_params(max_panel=max_panel).fit(cohort.X, cohort.y)
    assert 1 <= len(fitted.panel_) <= max_panel
    assert set(fitted.panel_) <= set(cohort.X.columns[:6])
    assert np.array_equal(fitted.predict(cohort.X.iloc[:, ::-1]), fitted.predict(cohort.X))


@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_fit_excludes_constants_and_selects_perfect_feature(estimator):
    X = np.full((24, 5), 0.1)
    y = np.repeat([0, 1], [6, 18])
    empty = clone(estimator).fit(X, y)
    assert empty.panel_ == []
    assert np.allclose(empty.predict_proba(X), [0.25, 0.75])
    X[:, 3] = y
    fitted = clone(estimator).fit(X, y)
    assert fitted.panel_ == ["x3"]
    assert fitted.score(X, y) == 1


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=str)
def test_fit_accepts_class_with_one_sample(estimator):
    cohort = bm.simulate([15, 15, 1], 20, n_informative=6, effect=4, random_state=0)
    assert clone(estimator).fit(cohort.X, cohort.y).score(cohort.X, cohort.y) > 0.9


def test_neighbour_ties_are_independent_of_row_order():
    X = np.tile([[0.0], [1.0]], (20, 1))
    y = np.repeat([0, 1], 20)
    y_pred = [VarSelNN(random_state=seed).fit(X, y).predict([[0.0]]).item() for seed in range(40)]
    assert 0.25 < np.mean(y_pred) < 0.75


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (DLDA(max_panel=0), "max_panel is 0"),
        (FilteredKNN(max_panel=2.5), "max_panel is 2.5"),
        (ShrunkenCentroids(prefer="l"), "prefer is 'l'"),
        (SpectrumRF(alpha=5), "alpha is 5"),
        (SpectrumRF(alpha=0.01), "n_permutations is 20; .* at least 99"),
    ],
)
def test_fit_rejects_invalid_parameter(estimator, message):
    with pytest.raises(bm.InputError, match=message):
        estimator.fit(np.eye(4), [0, 0, 1, 1])
