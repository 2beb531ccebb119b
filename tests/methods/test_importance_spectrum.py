"""The importance spectrum and selection probabilities on noise, counts and invalid input."""

import numpy as np
import pytest
from sklearn.base import clone

import biomark as bm
from biomark.methods.importance_spectrum import SpectrumRF, selection_probabilities

SPECTRUM = SpectrumRF(40, n_permutations=9, random_state=0)


@pytest.mark.parametrize("replicates", [1, 3])
def test_spectrum_false_positive_rate_is_nominal(replicates):
    cohorts = [
        bm.simulate([12, 12], 60, floored=0.3, replicates=replicates, random_state=seed) for seed in range(60)
    ]
    fits = [
        clone(SPECTRUM).set_params(random_state=seed).fit(cohort.X, cohort.y, cohort.groups)
        for seed, cohort in enumerate(cohorts)
    ]
    assert (
        sum(bool(fitted.panel_) for fitted in fits) <= 13
    )  # at the nominal 10%, more has a probability of 0.2%


def test_selection_probabilities_separate_signal_from_noise():
    cohort = bm.simulate([25, 25], 100, n_informative=2, effect=3, random_state=0)
    probabilities = selection_probabilities(cohort, [2, 500], n_estimators=200, n_resamples=20)
    assert set(probabilities.index[:2]) == {"x0", "x1"}
    assert probabilities[2].iloc[:2].min() > 0.9
    assert (probabilities[500] == 1).all()
    noise = bm.simulate([25, 25], 500, floored=0.5, random_state=0)
    assert selection_probabilities(noise, [10], n_estimators=200, n_resamples=20)[10].head(10).mean() < 0.5


def test_selection_probabilities_ignore_sequencing_depth():
    y = np.arange(40) % 2
    rng = np.random.default_rng(0)
    means = np.outer(3**y, np.full(40, 500.0))
    means[:, 0] = 1500  # only x0 differs in its proportion of the reads
    means[:, 1] = 0.1  # x1 is below the low-count filter
    counts = rng.poisson(means).astype(float)
    counts[0, 5] = np.nan
    cohort = bm.Cohort(counts, y, scale="counts")
    probabilities = selection_probabilities(cohort, [1], n_estimators=100, n_resamples=5)
    assert probabilities[1]["x0"] == 1
    assert probabilities.index[-1] == "x1"


def test_selection_probabilities_reject_invalid_arguments():
    cohort = bm.simulate([5, 5], 10, replicates=2, random_state=0)
    with pytest.raises(bm.InputError, match="tops is 20"):
        selection_probabilities(cohort, 20)
    with pytest.raises(bm.InputError, match="takes a Cohort"):
        selection_probabilities(cohort.X)
