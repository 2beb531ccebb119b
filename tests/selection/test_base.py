"""The forest-based selectors: reproducibility, input forms, the panel, and invalid input."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import biomark as bm

FOREST = bm.RandomForest(60, random_state=0)
SELECTOR = bm.VarSelRF(100, n_estimators_step=40, random_state=0)
CRF = bm.ConvergentForest(ntree_grid=[60], mtry_factors=[1], n_repeats=2, max_panel=8, random_state=0)
VARIANTS = [
    FOREST,
    clone(FOREST).set_params(balanced=True),
    clone(FOREST).set_params(max_features=None, node_size=5),
    SELECTOR,
    clone(SELECTOR).set_params(se=0, rerank=True),
    clone(SELECTOR).set_params(balanced=True, max_panel=5),
    clone(SELECTOR).set_params(drop_fraction=0.5, mtry_factor=13),
    CRF,
    clone(CRF).set_params(balanced=False, min_panel=1),
    clone(CRF).set_params(screen=False, mtry_factors=[1, 4]),
]


@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_fit_is_independent_of_thread_count(estimator):
    cohort = bm.simulate([15, 20, 25], 3000, n_informative=9, floored=0.2, replicates=2, random_state=0)
    fits = [clone(estimator).set_params(n_jobs=n).fit(cohort.X, cohort.y, cohort.groups) for n in (1, 2, 5)]
    for other in fits[1:]:
        assert other.model_.features == fits[0].model_.features
        np.testing.assert_equal(vars(other.model_), vars(fits[0].model_))
        for name in {"feature_importances_", "oob_votes_", "importances_"} & set(dir(other)):
            assert np.array_equal(getattr(other, name), getattr(fits[0], name))


@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_bootstrap_finds_no_signal_in_floored_sorted_noise(estimator):
    cohorts = [bm.simulate([25, 25], 200, floored=0.5, random_state=seed) for seed in range(12)]
    results = [bm.evaluate(estimator, cohort, n_resamples=8) for cohort in cohorts]
    for metric in ["error", "balanced_error", "auc"]:
        assert np.mean([getattr(result, metric) for result in results]) == pytest.approx(0.5, abs=0.07)
    # At the nominal 2.5%, two false alarms in twelve have a chance of 3.5%, and three of 0.3%.
    assert sum(result.intervals["auc"][0] > 0.5 for result in results) <= 2


@pytest.mark.parametrize("estimator", [FOREST, SELECTOR], ids=str)
def test_fit_is_independent_of_dtype_and_memory_layout(estimator):
    cohort = bm.simulate([15, 15], 20, n_informative=4, random_state=0)
    X = (cohort.X.to_numpy() * 10).round()
    before, expected = X.copy(), clone(estimator).fit(X, cohort.y).predict_proba(X)
    table = pd.DataFrame(X)
    forms = [np.asfortranarray(X), X.astype("f4"), X.astype(int), X.tolist(), table, table.astype("Int64")]
    for form in [*forms, X.repeat(2, axis=1)[:, ::2], table.astype(object)]:
        assert np.array_equal(clone(estimator).fit(form, cohort.y).predict_proba(form), expected)
    assert np.array_equal(X, before)
    assert X.flags.writeable


@pytest.mark.parametrize(
    "labels", [["b", "a"], [True, False], [7, -1], [1.0, 0.0], ["2", "10"], ["腫瘍", "<b>"]], ids=str
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical])
def test_predict_returns_original_labels(labels, container):
    X, y = np.arange(20.0)[:, None] // 10, [labels[0]] * 10 + [labels[1]] * 10
    assert clone(FOREST).fit(X, container(y)).predict(X).tolist() == y


def test_selector_transforms_by_name_and_in_pipeline():
    cohort = bm.simulate([30, 30], 50, n_informative=2, effect=4, random_state=0)
    selector = clone(SELECTOR).set_params(max_panel=2).fit(cohort.X, cohort.y)
    assert list(selector.get_feature_names_out()) == sorted(selector.panel_) == ["x0", "x1"]
    assert np.array_equal(selector.transform(cohort.X.iloc[:, ::-1]), cohort.X[["x0", "x1"]])
    assert list(selector.set_output(transform="pandas").transform(cohort.X).columns) == ["x0", "x1"]
    search = GridSearchCV(make_pipeline(SELECTOR, SVC()), {"varselrf__se": [0, 1]}, cv=2)
    assert search.fit(cohort.X, cohort.y).best_score_ > 0.9


def test_history_matches_size_rule_and_initial_ranking():
    cohort = bm.simulate([30, 30], 100, n_informative=10, random_state=0)
    for se in [0, 1]:
        selector = clone(SELECTOR).set_params(se=se).fit(cohort.X, cohort.y)
        history, lowest = selector.history_, selector.history_.oob_error.min()
        assert list(history.n_features[:5]) == [100, 80, 64, 51, 41]
        allowed = history[history.oob_error <= lowest + se * np.sqrt(lowest * (1 - lowest) / 60)]
        assert selector.panel_ == allowed.features.iloc[-1] == history.features[history.chosen].item()
        for retained in history.features[1:]:
            assert selector.importances_[retained].min() >= selector.importances_.drop(retained).max()


def test_rerank_changes_initial_ranking():
    cohort = bm.simulate([30, 30], 100, random_state=0)
    selector = clone(SELECTOR).set_params(rerank=True).fit(cohort.X, cohort.y)
    sets = selector.history_.features
    assert all(set(later) < set(earlier) for earlier, later in pairwise(sets))
    assert selector.importances_[sets[6]].min() < selector.importances_.drop(sets[6]).max()


@pytest.mark.parametrize("max_panel", [1, 2, 7, 1000])
def test_panel_size_respects_max_panel(max_panel):
    cohort = bm.simulate([30, 30], 100, n_informative=40, effect=0.5, random_state=0)
    selector = clone(SELECTOR).set_params(max_panel=max_panel, se=0).fit(cohort.X, cohort.y)
    assert 1 <= len(selector.panel_) <= max_panel


def test_panel_excludes_constant_features():
    X, y = np.ones((8, 5)), [0] * 2 + [1] * 6
    empty = clone(SELECTOR).fit(X, y)
    assert empty.panel_ == []
    assert np.allclose(empty.predict_proba(X), [0.25, 0.75])
    X[:, 3] = y
    assert clone(SELECTOR).fit(X, y).panel_ == ["x3"]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (bm.RandomForest(0), "n_estimators is 0"),
        (bm.RandomForest(2.5), "n_estimators is 2.5"),
        (bm.RandomForest(max_features="log"), "max_features is 'log'"),
        (bm.RandomForest(max_features=0), "max_features is 0"),
        (bm.RandomForest(node_size=0), "node_size is 0"),
        (bm.RandomForest(n_jobs=0), "n_jobs is 0"),
        (bm.RandomForest(random_state=-1), "random_state is -1"),
        (bm.VarSelRF(drop_fraction=20), "drop_fraction is 20"),
        (bm.VarSelRF(se=-1), "se is -1"),
        (bm.VarSelRF(mtry_factor="2"), "mtry_factor is '2'"),
        (bm.VarSelRF(max_panel=0), "max_panel is 0"),
        (bm.VarSelRF(n_estimators_step=0), "n_estimators_step is 0"),
    ],
)
def test_fit_rejects_invalid_parameter(estimator, message):
    with pytest.raises(bm.InputError, match=message):
        estimator.fit(np.eye(4), [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("X", "y", "groups", "message"),
    [
        (np.eye(4), [0, 1, 1], None, "y has 3 values for 4 samples"),
        (np.eye(4), ["a", "b", np.nan, "a"], None, "y is missing .* in row 2"),
        (np.eye(4), ["a", 1, 1, "a"], None, "mixes text and numbers"),
        (np.eye(4), [0, 0, 1, 1], ["P", None, "Q", "R"], "groups is missing .* in row 1"),
        (np.diag([1, np.nan]), [0, 1], None, "'x1' in sample '1' is missing"),
        (pd.DataFrame(np.eye(2), columns=["A", "A"]), [0, 1], None, "repeats of 'A'"),
        (pd.DataFrame({"seen": pd.to_datetime(["2020", "2021"])}), [0, 1], None, "not a number"),
        (np.zeros((1025, 1)), np.arange(1025), None, "at most 1,024 classes"),
    ],
)
def test_fit_rejects_invalid_data(X, y, groups, message):
    with pytest.raises(bm.InputError, match=message):
        clone(FOREST).fit(X, y, groups)
