"""The forest is as close to R's randomForest as R is to itself under another seed."""

from functools import cache
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from biomark import RandomForest, load_dataset

REFERENCE = pd.read_csv(Path(__file__).parents[1] / "reference" / "random_forest.csv.gz")


@cache
def fit_forests(case):
    cohort = load_dataset("colon" if case.startswith("coarse") else case)
    X = np.floor(cohort.X.iloc[:, :12] * 2) if case.startswith("coarse") else cohort.X
    node_size = 10 if case == "coarse_nodesize" else 1
    return [RandomForest(5000, node_size=node_size, random_state=seed).fit(X, cohort.y) for seed in range(4)]


def get_measure(forest, measure):
    if measure == "importance":
        return forest.feature_importances_
    return (forest.oob_votes_ / forest.oob_votes_.sum(axis=1, keepdims=True)).ravel()


def compute_rms_distance(pairs):
    return np.sqrt(np.mean([(first - second) ** 2 for first, second in pairs]))


def compute_distance_ratio(case, measure):
    rows = REFERENCE[(REFERENCE.case == case) & (REFERENCE.measure == measure)]
    r_runs = [run.to_numpy() for _, run in rows.groupby("seed").value]
    biomark_runs = [get_measure(forest, measure) for forest in fit_forests(case)]
    return compute_rms_distance(product(biomark_runs, r_runs)) / compute_rms_distance(combinations(r_runs, 2))


@pytest.mark.parametrize("measure", ["votes", "importance"])
@pytest.mark.parametrize("case", REFERENCE.case.unique())
def test_random_forest_matches_r_within_seed_variation(case, measure):
    # With only twelve importances, R's distance from itself is known to no better than a quarter.
    max_ratio = 1.4 if case.startswith("coarse") and measure == "importance" else 1.2
    assert compute_distance_ratio(case, measure) < max_ratio
