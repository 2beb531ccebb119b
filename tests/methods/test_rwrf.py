"""ReweightedForest: the update rules against reference implementations, on noise and on invalid input."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import biomark as bm
from biomark.methods.rwrf import ReweightedForest, RidgeFit, create_rule
from biomark.preprocessing.filters import VariabilityFilter
from biomark.preprocessing.quantile import QuantileNormaliser
from biomark.trial.planning import SimulatedShift, replay_trial

RIDGE = ReweightedForest(60, random_state=0)
PAPER = ReweightedForest.paper().set_params(n_estimators=60, random_state=0)
VARIANTS = [RIDGE, PAPER, clone(RIDGE).set_params(alpha=10, balanced=True), clone(PAPER).set_params(alpha=1)]


def simulate_shift(class_count, patient_count=150):
    "Return a training cohort, and the features and labels of `patient_count` patients in whom x0 is shifted."
    training = bm.simulate([20] * class_count, 12, 8, random_state=0)
    patients = bm.simulate([patient_count // class_count] * class_count, 12, 8, random_state=1)
    order = np.random.default_rng(0).permutation(len(patients.y))
    return training, patients.X.assign(x0=patients.X.x0 + 2).iloc[order], patients.y.iloc[order]


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize("estimator", [RIDGE, PAPER], ids=str)
def test_predictions_equal_random_forest_before_update_and_at_alpha_zero(estimator, class_count):
    training, X, y = simulate_shift(class_count)
    expected = bm.RandomForest(60, random_state=0).fit(training.X, training.y).predict_proba(X)
    forest = clone(estimator).fit(training.X, training.y)
    assert np.array_equal(forest.predict_proba(X), expected)
    assert forest.effective_trees_ == pytest.approx(60)
    assert (forest.adaptive_scores_ == 1).all()

    forest.update(X, y)
    assert not np.array_equal(forest.predict_proba(X), expected)

    forest.fit(training.X, training.y)
    assert np.array_equal(forest.predict_proba(X), expected)
    assert forest.n_outcomes_ == 0

    forest.set_params(alpha=0).fit(training.X, training.y).update(X, y)
    assert np.array_equal(forest.predict_proba(X), expected)


def test_exponential_rule_matches_paper_equations():
    training, X, y = simulate_shift(3)
    forest = clone(PAPER).fit(training.X, training.y)
    votes = forest.tree_votes(X)
    weights = np.ones(60)
    for patient_votes, label in zip(votes, y, strict=True):
        weights *= np.exp(0.1 * (patient_votes == label))
    weights /= weights.sum()
    trees = np.split(forest.locked_.feature, forest.locked_.sizes.cumsum()[:-1])
    split_counts = np.array([[np.sum(tree == feature) for tree in trees] for feature in range(12)])
    forest.update(X, y)
    assert np.allclose(forest.weights_, weights)
    assert not forest.offsets_.any()
    assert np.allclose(forest.predict_proba(X), np.stack([(votes == k) @ weights for k in range(3)], axis=1))
    assert np.allclose(forest.contributions_, split_counts @ weights)
    assert np.allclose(forest.adaptive_scores_, split_counts @ weights / split_counts.mean(axis=1))


@pytest.mark.parametrize("class_count", [2, 3, 5])
def test_ridge_fit_matches_scikit_learn_ridge(class_count):
    training, X, y = simulate_shift(class_count)
    forest = clone(RIDGE).fit(training.X, training.y)
    votes = forest.tree_votes(X)
    centred = np.eye(class_count) - 1 / class_count
    design = np.hstack([centred[votes].swapaxes(1, 2).reshape(-1, 60), np.tile(centred, (len(y), 1))])
    residuals = centred[y].ravel() - design[:, :60].mean(axis=1)
    scales = np.sqrt(3 / np.repeat([60, 100], [60, class_count]))
    path = RidgeFit(forest.locked_, 0.1).learn(votes, y.to_numpy()) / 60
    for patient_count in [1, 64, 65, 150]:
        rows = slice(patient_count * class_count)
        changes = Ridge(fit_intercept=False).fit(design[rows] * scales, residuals[rows]).coef_ * scales
        expected = np.append(1 / 60 + changes[:60], changes[60:] - changes.sum() / class_count)
        assert np.allclose(path[patient_count], expected)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_update_is_invariant_to_order_and_batching(estimator, class_count, tmp_path):
    training, X, y = simulate_shift(class_count)
    batched, sequential = (clone(estimator).fit(training.X, training.y) for _ in range(2))
    batched.update(X, y)
    for row in np.argsort(y.to_numpy()):
        sequential.update(X.iloc[row, ::-1] if row % 2 else X.to_numpy()[row], y.iloc[row])
    assert sequential.n_outcomes_ == 150
    assert np.allclose(sequential.weights_, batched.weights_)
    probabilities = batched.predict_proba(X)
    assert np.allclose(sequential.predict_proba(X), probabilities)
    assert probabilities.min() >= 0
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert batched.weights_.sum() + batched.offsets_.sum() == pytest.approx(1)
    bm.Signature("RWRF", batched.classes_.tolist(), None, True, [], batched.model_).save(
        tmp_path / "signature.json"
    )
    restored = bm.load_signature(tmp_path / "signature.json").model
    assert np.array_equal(restored.predict_proba(X.to_numpy()), probabilities)


def test_unpickled_forest_resumes_updates():
    training, X, y = simulate_shift(2)
    forest = clone(RIDGE).fit(training.X, training.y).update(X[:70], y[:70])
    restored = pickle.loads(pickle.dumps(forest))
    assert np.array_equal(restored.update(X[70:], y[70:]).weights_, forest.update(X[70:], y[70:]).weights_)


@pytest.mark.parametrize("rule", ["ridge", "exponential"])
def test_update_does_not_overflow_at_maximum_alpha(rule):
    training, X, y = simulate_shift(2, patient_count=3000)
    forest = clone(RIDGE).set_params(rule=rule, alpha=1000).fit(training.X, training.y).update(X, y)
    assert np.isfinite(forest.predict_proba(X)).all()
    assert forest.effective_trees_ >= 1


def test_only_ridge_rule_improves_accuracy_in_long_study():
    accuracies = []
    for seed in range(5):
        training, patients = SimulatedShift(n_patients=3000)(seed)
        enrolled = patients.X[:2500], patients.y[:2500]
        held_out = patients.X[2500:], patients.y[2500:]
        forests = [
            clone(forest).set_params(n_estimators=200).fit(training.X, training.y)
            for forest in (RIDGE, PAPER)
        ]
        initial = forests[0].score(*held_out)
        accuracies.append([initial, *(forest.update(*enrolled).score(*held_out) for forest in forests)])
    initial, ridge, exponential = np.mean(accuracies, axis=0)
    assert ridge > initial + 0.05
    assert exponential < initial + 0.01


@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_online_accuracy_is_chance_on_noise(estimator):
    is_correct = []
    for seed in range(20):
        training, patients = SimulatedShift(40, 150, 0, 0, 20)(seed)
        forest = clone(estimator).fit(training.X, training.y)
        y = patients.y.to_numpy()
        rule = create_rule(forest.rule, forest.locked_, forest.alpha)
        is_correct.append(replay_trial(rule, forest.tree_votes(patients.X), y).argmax(axis=1) == y)
    assert np.mean(is_correct) == pytest.approx(0.5, abs=0.03)  # over three standard errors


def test_paper_preprocessing_has_chance_auc_on_noise():
    procedure = bm.Procedure(RIDGE, [QuantileNormaliser(), VariabilityFilter(0.5)])
    cohorts = [bm.simulate([25, 25], 100, floored=0.5, random_state=seed) for seed in range(10)]
    aucs = [bm.evaluate(procedure, cohort, scheme="cv", n_repeats=1).auc for cohort in cohorts]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.07)


def test_quantile_normaliser_preserves_ranks_in_any_column_order():
    X = bm.simulate([10, 10], 40, floored=0.3, random_state=0).X
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    normalised = QuantileNormaliser().fit_transform(X)
    from_reversed = QuantileNormaliser().fit_transform(X.iloc[::-1, ::-1]).iloc[::-1, ::-1]
    assert normalised.isna().equals(X.isna())
    assert np.allclose(from_reversed, normalised, equal_nan=True)
    assert (normalised.corrwith(X, axis=1, method="spearman") > 0.99).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 7], "y contains '7'"),
        ([0, np.nan], "y contains 'nan'"),
        (["0", "1"], r"classes are \[0, 1\]"),
        (0, "1 values for 2"),
    ],
)
def test_update_rejects_invalid_labels_without_changing_weights(y, message):
    training, X, _ = simulate_shift(2)
    forest = clone(RIDGE).fit(training.X, training.y)
    with pytest.raises(bm.InputError, match=message):
        forest.update(X[:2], y)
    assert forest.n_outcomes_ == 0
    assert np.ptp(forest.weights_) == 0


@pytest.mark.parametrize(
    ("name", "value"), [("alpha", -1), ("alpha", np.nan), ("alpha", "0.1"), ("rule", "paper")]
)
def test_fit_rejects_invalid_parameter(name, value):
    with pytest.raises(bm.InputError, match=f"{name} is"):
        clone(RIDGE).set_params(**{name: value}).fit(np.eye(4), [0, 0, 1, 1])


def test_update_raises_not_fitted_error_before_fit():
    with pytest.raises(NotFittedError):
        clone(RIDGE).update([1.0], 0)
