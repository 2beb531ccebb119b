"""`plan_alpha` and its scenarios: reproducibility, noise, replicates, read counts and invalid input."""

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config

import biomark as bm
from biomark.trial.planning import CohortShift, SimulatedShift, plan_alpha

FOREST = bm.ReweightedForest(60, random_state=0)


def test_plan_alpha_gives_chance_accuracy_on_noise_at_any_n_jobs():
    scenario = CohortShift(bm.simulate([20, 20], 30, replicates=2, random_state=0), unstable=1)
    with parallel_config("threading"):
        plans = [
            plan_alpha(scenario, 0.1, forest=FOREST, n_simulations=20, n_jobs=n_jobs) for n_jobs in (1, 2)
        ]
    pd.testing.assert_frame_equal(*plans)
    assert plans[0].accuracy.between(0.42, 0.58).all()


def test_cohort_shift_splits_by_patient_and_enrols_each_once():
    cohort = bm.simulate([10, 10], 5, replicates=3, random_state=0)
    training_ids, enrolled_ids = (cohort.groups[part.X.index] for part in CohortShift(cohort)(0))
    assert enrolled_ids.is_unique
    assert set(training_ids).isdisjoint(enrolled_ids)
    assert len({*training_ids, *enrolled_ids}) == 20


@pytest.mark.parametrize(
    "call",
    [
        lambda: plan_alpha(bm.simulate([9, 9], 3)),
        lambda: plan_alpha(alphas=[-1]),
        lambda: plan_alpha(delay=-1),
        lambda: plan_alpha(forest=bm.RandomForest()),
        lambda: CohortShift(np.eye(9)),
        lambda: SimulatedShift(n_training=2),
        lambda: CohortShift(bm.simulate([9, 9], 3), unstable=50),
    ],
)
def test_invalid_planning_argument_raises_input_error(call):
    with pytest.raises(bm.InputError):
        call()


def simulate_depth_difference(seed):
    "Return a cohort of read counts, drawn from `seed`, whose classes differ only in sequencing depth."
    y = np.arange(60) % 2
    means = np.random.default_rng(0).uniform(200, 900, 30)
    return bm.Cohort(np.random.default_rng(seed).poisson(np.outer(1 + 0.3 * y, means)), y)


@pytest.mark.parametrize(
    "scenario",
    [
        CohortShift(simulate_depth_difference(0), 0),
        lambda seed: (simulate_depth_difference(seed), simulate_depth_difference(1)),
    ],
)
def test_plan_alpha_normalises_sequencing_depth(scenario):
    assert plan_alpha(scenario, 0.1, forest=FOREST, n_simulations=4).accuracy.max() < 0.7
