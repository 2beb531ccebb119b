"""BoostedPRIM: the paper's formulas, noise, invariances, copy-number regions and invalid input."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.base import clone

import biomark as bm
from biomark.datasets.simulation import simulate_pathways, with_simulated_normals
from biomark.methods import boosted_prim
from biomark.methods.boosted_prim import BoostedPRIM
from biomark.methods.boxes import Box
from biomark.methods.prim import find_box
from biomark.preprocessing.copy_number import RegionFilter, RegionMeans

DEFAULT = BoostedPRIM(random_state=0)
PAPER = BoostedPRIM.paper().set_params(n_estimators=15, random_state=0)
OPTIONS = [{}, {"nu": 1}, {"nu": 0.1}, {"two_sided": True}, {"peel": 0.1, "n_peels": 5}, {"max_panel": 2}]
VARIANTS = [*(clone(DEFAULT).set_params(**option) for option in OPTIONS), PAPER]
COHORT = simulate_pathways(class_sizes=(150, 150), random_state=100)
TRUE_PATHWAYS = [["g1", "g2", "g3"], ["g3", "g4", "g5"]]


def test_two_sided_fit_finds_interval():
    fitted = BoostedPRIM(two_sided=True, random_state=0).fit(
        np.arange(90.0)[:, None], np.repeat([0, 1, 0], 30)
    )
    assert fitted.pathway_boxes_ == [Box({"x0": (29.5, 59.5)})]


def test_paper_estimator_matches_algorithm_ii():
    fitted = clone(PAPER).fit(COHORT.X, COHORT.y)
    y = np.where(COHORT.y == "tumor", 1, -1)
    weights = np.ones(300)
    votes = np.array([2 * box.contains(COHORT.X) - 1 for box in fitted.boxes_])
    for vote in votes:
        trajectory = find_box(COHORT.X, y, weights=weights, peel=0.1, min_support=0, textbook=True).trajectory
        assert np.average(y > 0, weights=weights * (vote > 0)) == pytest.approx(trajectory.density[:21].max())
        weights = weights * np.exp(-0.1 * y * vote)
    assert np.array_equal(fitted.predict(COHORT.X) == "tumor", votes.sum(axis=0) > 0)


def test_nu_scales_adaboost_step():
    fitted = BoostedPRIM(nu=0.25, random_state=0).fit(COHORT.X, COHORT.y)
    error = np.mean(fitted.boxes_[0].contains(COHORT.X) != (COHORT.y == "tumor"))
    assert fitted.steps_[0] == pytest.approx(0.25 * np.log((1 - error) / error) / 2)


@pytest.mark.parametrize(("positive", "expected"), [(None, "case"), ("control", "control")])
def test_set_default_positive_keeps_explicit_value(positive, expected):
    assert BoostedPRIM(positive=positive).set_default_positive("case").positive == expected


@pytest.mark.parametrize("estimator", VARIANTS, ids=str)
def test_variants_find_no_pathway_in_floored_noise(estimator):
    cohorts = [bm.simulate([60, 60], 30, floored=0.5, random_state=seed) for seed in range(21)]
    fits = [clone(estimator).fit(cohort.X, cohort.y) for cohort in cohorts[1:]]
    assert sum(bool(fit.pathways_) for fit in fits) <= 2
    accuracies = [fit.score(other.X, other.y) for fit, other in zip(fits, cohorts, strict=False)]
    assert np.mean(accuracies) == pytest.approx(0.5, abs=0.03)


def test_groups_prevent_false_pathways_from_replicates():
    cohorts = [bm.simulate([15, 15], 30, replicates=6, random_state=seed) for seed in range(10)]
    assert (
        sum(bool(clone(DEFAULT).fit(cohort.X, cohort.y, cohort.groups).pathways_) for cohort in cohorts) <= 1
    )
    assert sum(bool(clone(DEFAULT).fit(cohort.X, cohort.y).pathways_) for cohort in cohorts) >= 5


@pytest.fixture(scope="module")
def replicated_study():
    cohort = bm.simulate([20, 20], 12, n_informative=8, effect=3, replicates=2, random_state=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            boosted_prim, "_refit_pathways", lambda *_: pytest.fail("discover ran bootstrap refits")
        )
        return bm.discover(cohort, methods=[BoostedPRIM(20)], max_panel=2, n_repeats=1)


def test_discover_limits_panel_without_bootstrap_refits(replicated_study):
    assert 1 <= len(replicated_study.panel) <= 2


def test_box_signature_round_trips_through_json(replicated_study, tmp_path):
    X = replicated_study.cohort.X
    replicated_study.signature.save(tmp_path / "signature.json")
    loaded = bm.load_signature(tmp_path / "signature.json")
    assert loaded.model.kind == "boxes"
    assert np.array_equal(loaded.predict_proba(X), replicated_study.signature.predict_proba(X))
    assert np.array_equal(loaded.predict(X), replicated_study.procedure.predict(X))


def test_pathway_support_resamples_whole_patients(replicated_study, monkeypatch):
    resamples = []

    def record_counts(training, counts, config, max_panel):
        resamples.append(counts)
        return []

    monkeypatch.setattr(boosted_prim, "_refit_pathways", record_counts)
    assert not replicated_study.procedure.method_.pathway_support(5).support.any()
    assert len(resamples) == 5
    for counts in resamples:
        assert np.array_equal(counts[::2], counts[1::2])
        assert counts.min() == 0


def test_pathways_are_invariant_to_order_units_and_labels():
    X = COHORT.X.sample(frac=1, random_state=0).iloc[:, ::-1] * 1000 + 5
    y = COHORT.y[X.index].map({"tumor": "case", "normal": "control"})
    original = clone(DEFAULT).fit(COHORT.X, COHORT.y)
    transformed = BoostedPRIM(positive="case", random_state=0).fit(X, y)
    assert sorted(original.pathways_) == TRUE_PATHWAYS
    assert sorted(map(sorted, transformed.pathways_)) == TRUE_PATHWAYS
    assert np.allclose(transformed.predict_proba(X.sort_index())[:, ::-1], original.predict_proba(COHORT.X))
    assert np.allclose([*transformed.staged_predict_proba(X)][-1], transformed.predict_proba(X))


def test_identical_columns_are_selected_equally_often():
    X = np.arange(40.0).repeat(2).reshape(40, 2)
    panels = [BoostedPRIM(2, random_state=seed).fit(X, np.arange(40) >= 20).panel_ for seed in range(40)]
    assert panels.count(["x0"]) + panels.count(["x1"]) == 40
    assert 10 <= panels.count(["x0"]) <= 30


def test_gain_and_loss_of_same_genes_form_separate_pathways():
    cohort = simulate_pathways([[1, 2], [-1, -2]], (200, 200), random_state=0)
    discretized = np.sign(cohort.X) * (cohort.X.abs() > 0.3)
    rules = {str(box) for box in clone(DEFAULT).fit(discretized, cohort.y).pathway_boxes_}
    assert rules == {"g1 > 0.5 and g2 > 0.5", "g1 ≤ -0.5 and g2 ≤ -0.5"}


@pytest.mark.parametrize(("estimator", "max_panel"), list(product([DEFAULT, PAPER], [1, 3])), ids=str)
def test_max_panel_limits_boxes_and_pathways(estimator, max_panel):
    fitted = clone(estimator).set_params(max_panel=max_panel).fit(COHORT.X, COHORT.y)
    features = {name for box in fitted.boxes_ + fitted.pathway_boxes_ for name in box.features}
    assert features == set(fitted.panel_)
    assert 1 <= len(features) <= max_panel


@pytest.mark.parametrize("seed", range(5))
def test_max_panel_retains_signal_of_correlated_features(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(120, 300))
    y = np.arange(120) % 2
    X[:, :100] = 0.2 * X[:, :100] + (2 * y + rng.normal(size=120))[:, None]
    assert BoostedPRIM(max_panel=3, random_state=0).fit(X, y).get_support()[:100].any()


def test_vi_matrix_matches_paper_formula():
    fitted = clone(DEFAULT).fit(COHORT.X, COHORT.y)
    is_tumor = (COHORT.y == "tumor").to_numpy()
    matrices = [fitted.vi_matrix(iteration=index) for index in range(100)]
    limits = fitted.boxes_[50].limits

    def compute_density(*names):
        return is_tumor[
            Box({name: limits[name] for name in names if name in limits}).contains(COHORT.X)
        ].mean()

    for first, second in product(matrices[50].index, repeat=2):
        marginals = compute_density(first), compute_density(second)
        expected = compute_density(first, second) * min(marginals) / max(marginals)
        assert matrices[50].loc[first, second] == pytest.approx(expected)
    assert np.allclose(fitted.vi_matrix(), np.mean(matrices, axis=0))
    assert np.allclose(fitted.vi_matrix(pathway=1), np.array(matrices)[fitted.clusters_ == 1].mean(axis=0))


def test_peak_memory_is_subquadratic_in_feature_count():
    cohort = simulate_pathways([[1, 2]], (50, 50), 5000, random_state=0)
    clone(DEFAULT).fit(COHORT.X, COHORT.y)  # compiles the kernels before tracing starts
    tracemalloc.start()
    matrix = BoostedPRIM(5, random_state=0).fit(cohort.X, cohort.y).vi_matrix()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(matrix) == ["g1", "g2"]
    assert peak_bytes < 5000**2


def test_pathway_support_is_independent_of_n_jobs():
    fitted = clone(DEFAULT).fit(COHORT.X, COHORT.y)
    table = fitted.pathway_support(6)
    with parallel_config("threading"):
        assert fitted.pathway_support(6, n_jobs=2).equals(table)
    assert (table.support > 0.5).all()
    assert not table["share of normal"].any()


def test_constant_features_give_empty_panel():
    X = np.ones((8, 3))
    fitted = clone(DEFAULT).fit(X, [0] * 2 + [1] * 6)
    assert fitted.panel_ == []
    assert fitted.pathways_ == []
    assert fitted.boxes_ == []
    assert list(fitted.staged_predict(X)) == []
    assert np.allclose(fitted.predict_proba(X), [0.25, 0.75])
    assert fitted.vi_matrix().empty
    assert fitted.pathway_support().empty


def test_procedure_with_region_steps_locks_into_signature(tmp_path):
    cohort = simulate_pathways([[1, -2]], n_features=6, random_state=0)
    names = [f"{chromosome}q{band}" for chromosome, band in product([1, 2, 3], range(1, 7))]
    noise = np.random.default_rng(0).normal(0, 0.02, (200, 18))
    X = pd.DataFrame(cohort.X.to_numpy().repeat(3, axis=1) + noise, columns=names)
    X.iloc[0, 0] = np.nan
    procedure = bm.Procedure(DEFAULT, [RegionMeans(6), RegionFilter(6)]).fit(X, cohort.y)
    assert procedure.method_.pathways_ == [["1q1–1q3", "1q4–1q6"]]
    bm.Signature("PRIM", ["normal", "tumor"], "tumor", True, *procedure.locked()).save(
        tmp_path / "signature.json"
    )
    signature = bm.load_signature(tmp_path / "signature.json")
    assert sorted(signature.features) == names[:6]
    assert np.array_equal(signature.predict_proba(X[1:]), procedure.predict_proba(X[1:]))
    empty_step = procedure.steps_[0].select_outputs([])
    empty_step.check_arrays()
    assert empty_step.transform(X).shape == (200, 0)


def test_procedure_with_region_steps_has_chance_auc_on_noise():
    procedure = bm.Procedure(PAPER, [RegionMeans(10), RegionFilter(5)])
    cohorts = [bm.simulate([25, 25], 40, random_state=seed) for seed in range(8)]
    aucs = [bm.evaluate(procedure, cohort, scheme="cv", n_repeats=1).auc for cohort in cohorts]
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: BoostedPRIM(0).fit(X, y), "n_estimators is 0"),
        (lambda X, y: BoostedPRIM(epsilon=0).fit(X, y), "epsilon is 0"),
        (lambda X, y: BoostedPRIM(nu=2).fit(X, y), "nu is 2"),
        (lambda X, y: BoostedPRIM(peel=10).fit(X, y), "peel is 10"),
        (lambda X, y: BoostedPRIM(peel=(0.3, 0.1)).fit(X, y), "peel is 0.1.* at least 0.3"),
        (lambda X, y: BoostedPRIM(n_peels=0).fit(X, y), "n_peels is 0"),
        (lambda X, y: BoostedPRIM(min_support=5).fit(X, y), "min_support is 5"),
        (lambda X, y: BoostedPRIM(positive="Tumor").fit(X, y), "positive is 'Tumor'"),
        (lambda X, y: BoostedPRIM().fit(X, np.arange(300) % 3), "3 classes"),
        (lambda X, y: BoostedPRIM(2).fit(X, y).vi_matrix(iteration=2), "iteration is 2; .* below 2"),
        (lambda X, y: BoostedPRIM(2).fit(X, y).vi_matrix(pathway=-1), "pathway is -1"),
        (lambda X, y: BoostedPRIM(2).fit(X, y).vi_matrix(iteration=0, pathway=0), "not both"),
        (lambda X, y: BoostedPRIM(2).fit(X, y).pathway_support(0), "n_resamples is 0"),
        (lambda X, y: RegionMeans(1, chromosomes=[1] * 10 + [2] * 10).fit(X), "at least 2"),
        (lambda X, y: RegionMeans(chromosomes=[1, 2]).fit(X), "2 values for 20 features"),
        (lambda X, y: RegionFilter(threshold=-1).fit(X), "threshold is -1"),
        (lambda X, y: with_simulated_normals(X, sd=0), "sd is 0"),
    ],
)
def test_invalid_argument_raises_input_error(call, message):
    with pytest.raises(bm.InputError, match=message):
        call(COHORT.X, COHORT.y)
