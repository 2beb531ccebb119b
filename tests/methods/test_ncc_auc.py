"""NCC-AUC: the solver against SciPy's linear programming, and the estimator on noise and invalid input."""

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.base import clone

import biomark as bm
from biomark.core.outcomes import make_outcome
from biomark.methods import ncc_auc
from biomark.methods.ncc_auc import NCCAUC, NCCAUCProblem, solve_dense_formulation, solve_ncc_auc

DEFAULT = NCCAUC(random_state=0)
VARIANTS = [NCCAUC.paper(), NCCAUC(0.05, standardize=False, screen=None), NCCAUC(balanced=True, max_panel=3)]
TRANSFORMS = {
    "normal": lambda rng, X: X,
    "floored": lambda rng, X: X.clip(min=0),
    "binary": lambda rng, X: (X > 0.3) * 1.0,
    "raw intensities": lambda rng, X: np.exp(X + rng.uniform(2, 8, X.shape[1])).round(),
    "small variance": lambda rng, X: X / 1000 + 5,
    "duplicate and constant features": lambda rng, X: np.column_stack([X, X[:, ::2], np.full(len(X), 0.1)]),
    "duplicate samples": lambda rng, X: X[rng.integers(0, len(X), len(X))],
}


def compute_pair_differences(X, is_positive):
    "Return a matrix whose product with θ is the difference in score of each positive-negative pair of `X`."
    mean_differences = X[is_positive].mean(axis=0) - X[~is_positive].mean(axis=0)
    return np.array([(x - y) * mean_differences for x in X[is_positive] for y in X[~is_positive]])


def compute_objective(differences, theta, lam):
    return np.maximum(0, 1 - differences @ theta).mean() + lam * theta.sum()


def make_random_problem(transform, seed):
    rng = np.random.default_rng(seed)
    positive_count, negative_count = rng.integers(1, 16, 2)
    is_positive = rng.permutation(np.arange(positive_count + negative_count) < positive_count)
    X = rng.normal(size=(len(is_positive), rng.integers(1, 40))) + rng.uniform(0, 1) * is_positive[:, None]
    return TRANSFORMS[transform](rng, X), is_positive


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_solvers_match_linprog_objective(transform):
    for seed in range(12):
        X, is_positive = make_random_problem(transform, seed)
        differences = compute_pair_differences(X, is_positive)
        problem = NCCAUCProblem.from_arrays(X, is_positive)
        largest = differences.mean(axis=0).max() or 1
        pair_count = len(differences)
        path_theta = None
        for lam in largest * np.array([1.01, 0.9, 0.3, 0.02, 1e-4]):
            costs = np.r_[np.full(X.shape[1], lam / largest), np.full(pair_count, 1 / pair_count)]
            expected = linprog(
                costs, -np.c_[differences / largest, np.eye(pair_count)], -np.ones(pair_count)
            ).fun
            path_theta = solve_ncc_auc(problem, lam, start=path_theta)
            fitted = NCCAUC(lam, standardize=False, screen=None, random_state=0).fit(X, is_positive)
            dense_theta = solve_dense_formulation(X / largest**0.5, is_positive, lam / largest) / largest
            for theta in [path_theta, fitted.theta_.to_numpy(), dense_theta]:
                assert theta.min() >= 0
                assert compute_objective(differences, theta, lam) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_solve_ncc_auc_reaches_optimum_from_poor_warm_start(transform, monkeypatch):
    X, is_positive = make_random_problem(transform, seed=2)
    problem = NCCAUCProblem.from_arrays(X, is_positive)
    differences = compute_pair_differences(X, is_positive)
    lam = problem.largest_lambda / 20
    expected = compute_objective(differences, solve_ncc_auc(problem, lam), lam)
    monkeypatch.setattr(
        ncc_auc, "compute_warm_start", lambda values, count, penalties, start: (start, np.array([0]))
    )
    assert compute_objective(differences, solve_ncc_auc(problem, lam), lam) == pytest.approx(
        expected, abs=1e-6
    )


def test_fit_raises_when_glop_reaches_iteration_limit(monkeypatch):
    monkeypatch.setattr(ncc_auc, "_GLOP_OPTIONS", ncc_auc._GLOP_OPTIONS + " max_number_of_iterations:1")
    cohort = bm.simulate([20, 20], 30, n_informative=10, random_state=0)
    with pytest.raises(RuntimeError, match="GLOP found no optimum"):
        NCCAUC(0.05).fit(cohort.X, cohort.y)


@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_variants_have_chance_auc_on_floored_noise(estimator):
    cohorts = [bm.simulate([25, 25], 40, floored=0.5, random_state=seed) for seed in range(16)]
    results = [bm.evaluate(estimator, cohort, scheme="cv", n_repeats=1) for cohort in cohorts]
    assert np.mean([result.auc for result in results]) == pytest.approx(0.5, abs=0.09)
    assert sum(result.intervals["auc"][0] > 0.5 for result in results) <= 2


def test_inner_folds_have_chance_auc_on_replicated_noise():
    cohorts = [bm.simulate([20, 20], 1000, replicates=2, random_state=seed) for seed in range(8)]
    paths = [NCCAUC(0.05, random_state=0).fit(cohort.X, cohort.y, cohort.groups).path_ for cohort in cohorts]
    assert np.mean([path.auc.item() for path in paths]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("lam", [None, 0.01])
@pytest.mark.parametrize("max_panel", [1, 4])
def test_max_panel_limits_panel_size(lam, max_panel):
    cohort = bm.simulate([40, 40], 100, n_informative=40, random_state=0)
    fitted = NCCAUC(lam, max_panel=max_panel, random_state=0).fit(cohort.X, cohort.y)
    assert 1 <= len(fitted.panel_) <= max_panel
    assert set(fitted.panel_) <= set(cohort.X.columns[:40])


def test_fit_is_invariant_to_units_and_column_order():
    cohort = bm.simulate([30, 30], 50, n_informative=6, random_state=0)
    rescaled = (cohort.X * np.geomspace(1e-4, 1e5, 50) + 7).iloc[:, ::-1]
    first, second = (clone(DEFAULT).fit(X, cohort.y) for X in (cohort.X, rescaled))
    assert first.panel_ == second.panel_
    assert np.allclose(first.predict_proba(cohort.X), second.predict_proba(rescaled), atol=1e-5)


def test_empty_panel_predicts_class_proportions():
    X = np.random.default_rng(0).normal(size=(8, 5))
    y = [0] * 2 + [1] * 6
    for fitted in [clone(DEFAULT).fit(np.ones((8, 5)), y), NCCAUC(lam=100).fit(X, y)]:
        assert fitted.panel_ == []
        assert not fitted.theta_.any()
        assert set(fitted.risk_groups(X)) == {"low"}
        assert np.allclose(fitted.predict_proba(X), [0.25, 0.75])


def test_risk_groups_and_balanced_fit_detect_minority_class():
    training, held_out = (
        bm.simulate([360, 40], 20, n_informative=3, effect=0.8, random_state=seed) for seed in (0, 1)
    )
    unbalanced = NCCAUC(random_state=0).fit(training.X, training.y)
    balanced = NCCAUC(balanced=True, random_state=0).fit(training.X, training.y)
    assert unbalanced.predict_proba(held_out.X)[:, 1].mean() == pytest.approx(0.1, abs=0.025)
    for is_positive in [unbalanced.risk_groups(held_out.X) == "high", balanced.predict(held_out.X) == 1]:
        assert is_positive[held_out.y == 1].mean() > 0.55
        assert is_positive[held_out.y == 0].mean() < 0.4


@pytest.mark.parametrize(("name", "value"), [("lam", 0), ("lam", "auto"), ("screen", 200), ("step", 1)])
def test_fit_rejects_invalid_parameter(name, value):
    with pytest.raises(bm.InputError, match=f"{name} is {value!r}"):
        NCCAUC(**{name: value}).fit(np.eye(4), [0, 0, 1, 1])


def test_fit_rejects_too_many_pairs():
    with pytest.raises(bm.InputError, match="at most 25,000,000 pairs"):
        clone(DEFAULT).fit(np.arange(12_000)[:, None], np.arange(12_000) % 2)


@pytest.mark.parametrize(
    ("class_sizes", "expected"),
    [
        ([5000, 5000], ""),
        ([5000, 5001], "it takes at most 25,000,000 pairs of samples"),
        ([400, 400, 400], "it needs two classes, and the outcome has 3"),
    ],
)
def test_describe_incompatibility_reports_pair_and_class_limits(class_sizes, expected):
    y = np.arange(len(class_sizes)).repeat(class_sizes)
    assert DEFAULT.describe_incompatibility(make_outcome(y, None, len(y))) == expected
