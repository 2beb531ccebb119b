"""PRIM: peeling and pasting against brute force, and `find_box` on edge cases and invalid input."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.special import xlogy

import biomark as bm
from biomark.datasets.simulation import simulate_pathways
from biomark.methods.boxes import Box, Target
from biomark.methods.prim import SortedFeatures, find_box, make_peel_config, peel_faces

COHORT = simulate_pathways(class_sizes=(150, 150), random_state=100)
LINE = np.arange(90.0)[:, None]


def make_follow_up(X):
    return bm.Cohort(X, time=np.arange(1, len(X) + 1), event=np.arange(len(X)) % 2, horizon=100).survival


def enumerate_peels(X, is_inside, min_peel, max_peel):
    "Yield the mask of the remaining samples for each slice that may be peeled from the box `is_inside`."
    size = is_inside.sum()
    for values in [*X.T, *-X.T]:
        for value in np.unique(values[is_inside])[:-1]:
            is_remaining = is_inside & (values > value)
            if size - is_remaining.sum() >= max(1, int(min_peel * size)):
                yield is_remaining
            if size - is_remaining.sum() >= max(1, int(max_peel * size)):
                break


@pytest.mark.parametrize(("textbook", "peel"), [(True, (0.1, 0.1)), (False, (0.05, 0.6))])
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_peel_faces_matches_brute_force(textbook, peel, decimals):
    rng = np.random.default_rng(decimals)
    X = rng.normal(size=(80, 3)).round(decimals)
    y = rng.random(80) < 0.4
    weights = rng.random(80) * (rng.random(80) < 0.9)
    config = make_peel_config(peel, min_support=0, n_peels=None, two_sided=True, textbook=textbook)
    faces, path = peel_faces(SortedFeatures.from_columns(X.T), Target.from_weights(y, weights), config)
    boxes = np.logical_and.accumulate([weights > 0, *faces.evaluate_faces(X.T)])
    assert len(boxes) > 3
    assert np.allclose(path[:, :3], boxes @ np.array([weights > 0, weights * y, weights * ~y]).T)

    def score_peel(is_inside, is_remaining):
        if textbook:
            return np.average(y, weights=weights * is_remaining)
        is_removed = is_inside & ~is_remaining
        mean = np.average(y, weights=weights * is_inside)
        return (weights @ (is_removed * (mean - y))) / np.sqrt(weights @ is_removed)

    for is_inside, is_remaining in pairwise(boxes):
        expected = max(score_peel(is_inside, mask) for mask in enumerate_peels(X, is_inside, *peel))
        assert score_peel(is_inside, is_remaining) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_find_box_thresholds_maximise_likelihood(seed):
    cohort = simulate_pathways([[1, -2]], n_features=4, alpha=0, flipped=0.1, random_state=seed)
    X = cohort.X.round(1)
    y = (cohort.y == "tumor").to_numpy()

    def compute_log_likelihood(limits):
        table = np.bincount(2 * Box(limits).contains(X) + y, minlength=4).reshape(2, 2)
        return xlogy(table, table / table.sum(axis=1, keepdims=True).clip(min=1)).sum()

    limits = find_box(X, y).box.limits
    assert sorted(limits) == ["g1", "g2"]
    for threshold in np.arange(-3.05, 3, 0.1):
        for moved in {"g1": (threshold, np.inf)}, {"g2": (-np.inf, threshold)}:
            assert compute_log_likelihood(limits | moved) <= compute_log_likelihood(limits) + 1e-9


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_find_box_depends_only_on_weight_ratios(scale):
    y = np.repeat([1, 0, 1], 30)
    assert str(find_box(LINE, y, weights=scale * np.repeat([1, 1, 0], 30)).box) == "x0 ≤ 29.5"
    assert str(find_box(LINE, y, weights=scale * np.repeat([0, 1, 1], 30)).box) == "x0 > 59.5"


def test_find_box_aligns_annotations_by_sample_id():
    X = COHORT.X.rename("P{}".format)
    y = COHORT.y.rename("P{}".format)
    groups = pd.Series(np.arange(300) // 2, X.index)
    weights = X.g1.abs()
    box = find_box(X, y, groups, weights=weights).box
    assert box.limits
    assert find_box(X, y[::-1], groups[::-1], weights=weights[::-1]).box == box


def test_find_box_returns_interval_only_if_two_sided():
    y = np.repeat([0, 1, 0], 30)
    assert str(find_box(LINE, y, two_sided=True).box) == "29.5 < x0 ≤ 59.5"
    assert np.isinf(find_box(LINE, y).box.limits["x0"]).sum() == 1


@pytest.mark.parametrize("textbook", [False, True])
def test_find_box_respects_min_support(textbook):
    box = find_box(COHORT.X, COHORT.y, min_support=0.7, textbook=textbook).box
    assert box.contains(COHORT.X).sum() >= 210


@pytest.mark.parametrize("values", [(1.0, np.nextafter(1, 2)), (np.nextafter(1, 0), 1.0), (1e308, 1.7e308)])
def test_find_box_separates_adjacent_and_extreme_floats(values):
    X = np.repeat(values, 20)[:, None]
    y = np.repeat([False, True], 20)
    assert np.array_equal(find_box(X, y).box.contains(X), y)


def test_find_box_rarely_reports_box_on_replicated_noise():
    cohorts = [bm.simulate([15, 15], 30, replicates=6, random_state=seed) for seed in range(10)]
    assert sum(bool(find_box(cohort.X, cohort.y, cohort.groups).box.limits) for cohort in cohorts) <= 1


def test_find_box_reports_no_box_for_constant_features():
    assert str(find_box(np.ones((8, 3)), [0] * 2 + [1] * 6)) == "No box found for 1."


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: find_box(X, y, weights=-np.ones(300)), "weights has -1.0 in row 0"),
        (lambda X, y: find_box(X, make_follow_up(X)), "would ignore censoring"),
        (lambda X, y: find_box(X, y, weights=y == "tumor"), "weights sum to 0 in class 'normal'"),
        (lambda X, y: find_box(X, y).box.contains(X[["g20"]]), "no column for"),
    ],
)
def test_find_box_rejects_invalid_input(call, message):
    with pytest.raises(bm.InputError, match=message):
        call(COHORT.X, COHORT.y)
