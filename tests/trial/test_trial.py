"""Tests of Trial: outcome timing, the run-in, the prediction log, and parsing of patient tables."""

import json
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import biomark as bm
from biomark.methods.rwrf import ReweightedForest
from biomark.preprocessing.filters import VariabilityFilter
from biomark.preprocessing.quantile import QuantileNormaliser
from biomark.trial.planning import SimulatedShift
from biomark.trial.timeline import parse_date_columns
from biomark.trial.trial import Trial

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "signatures"
FOREST = ReweightedForest(80, random_state=0)
CLASSES = np.array(["=no", "partly", "sí"], dtype=object)
PROBABILITY_COLUMNS = [f"probability of {label}" for label in CLASSES]


@pytest.fixture(scope="module")
def training():
    cohort = bm.simulate([20] * 3, 12, 9, effect=1.5, random_state=0)
    return bm.Cohort(cohort.X, CLASSES[cohort.y])


@pytest.fixture(scope="module")
def trial(training):
    return Trial.lock(training, forest=FOREST, run_in=0.7, run_in_window=10)


@pytest.fixture
def patients():
    "Return patients with tied enrolment dates, and with same-day, late and missing outcomes."
    cohort = bm.simulate([30] * 3, 12, 9, effect=1.5, random_state=1)
    rng = np.random.default_rng(0)
    enrolled = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(60, size=90), "D")
    known = enrolled + pd.to_timedelta(rng.integers(20, size=90), "D")
    outcomes = pd.DataFrame({"outcome": CLASSES[cohort.y], "outcome_date": known})[rng.random(90) > 0.2]
    return cohort.X.assign(enrolled=enrolled).join(outcomes).rename("{:03}".format).rename_axis("id")


@pytest.mark.parametrize("rule", ["ridge", "exponential"])
def test_run_matches_forest_updated_with_earlier_outcomes(training, patients, rule):
    forest = clone(FOREST).set_params(rule=rule)
    result = Trial.lock(training, forest=forest).run(patients)
    for day, today in patients.groupby("enrolled"):
        known = patients[patients.outcome_date < day]
        forest.fit(training.X, training.y)
        if len(known):
            forest.update(known, known.outcome)
        assert np.allclose(result.loc[today.index, PROBABILITY_COLUMNS], forest.predict_proba(today))
        assert (result["outcomes known"][today.index] == len(known)).all()


@pytest.mark.filterwarnings("ignore:The values of")
def test_run_ignores_later_outcomes_and_patients(trial, patients):
    result = trial.run(patients)
    assert 0 < result.assigned.mean() < 1
    for day in patients.enrolled.unique()[::4]:
        modified = patients.copy()
        modified.loc[modified.outcome_date >= day, "outcome"] = "partly"
        modified.loc[modified.enrolled > day, "x0"] += 9
        is_past = patients.enrolled <= day
        pd.testing.assert_frame_equal(trial.run(modified)[is_past], result[is_past], check_exact=True)
        pd.testing.assert_frame_equal(trial.run(modified[is_past]), result[is_past])


def test_run_without_outcomes_matches_locked_signature(trial, patients):
    result = trial.run(patients.assign(outcome=np.nan, outcome_date=np.nan))
    assert np.array_equal(result[PROBABILITY_COLUMNS], trial.signature.predict_proba(patients))
    assert not result.assigned.any()


def test_run_is_stateless_and_order_invariant(trial, patients):
    before = trial.signature.to_json()
    table = patients.copy()
    result = trial.run(patients)
    permuted = trial.run(patients.sample(frac=1, random_state=0).iloc[:, ::-1])
    pd.testing.assert_frame_equal(permuted.loc[result.index], result)
    assert trial.signature.to_json() == before
    assert patients.equals(table)


def test_run_assigns_all_patients_after_run_in(training, trial, patients):
    result = trial.run(patients).sort_values("enrolled")
    assert result.assigned.is_monotonic_increasing
    assert result["outcomes known"][result.assigned].min() >= 10
    assert Trial.lock(training, forest=FOREST).run(patients).assigned.all()


@pytest.mark.parametrize("prevalence", [0.5, 0.9])
def test_run_in_rarely_ends_on_noise(prevalence):
    passed = []
    for seed in range(20):
        old, new = SimulatedShift(40, 150, 0, 0, 10)(seed)
        y = (np.random.default_rng(seed).random(150) < prevalence).astype(int)
        days = np.arange(150)
        signature = replace(Trial.lock(old, forest=FOREST, run_in=0.8).signature, has_signal=True)
        passed.append(
            Trial(signature).run(new.X.assign(enrolled=days, outcome=y, outcome_date=days)).assigned.any()
        )
    assert sum(passed) <= 2


def test_run_warns_when_locked_on_noise():
    noise = bm.simulate([20, 20], 30, random_state=0)
    with pytest.warns(UserWarning, match="no signal"):
        Trial.lock(noise, forest=FOREST).run(noise.X.assign(enrolled=1, outcome=None, outcome_date=None))


def test_save_round_trips_steps_protocol_and_adapted_model(training, patients, tmp_path):
    steps = [QuantileNormaliser(), VariabilityFilter(0.5)]
    trial = Trial.lock(
        training, ["x2", "x0", "x1"], steps=steps, forest=FOREST, alpha=np.float32(0.5), run_in=0.6
    )
    trial.save(tmp_path / "trial.json")
    loaded = Trial(bm.load_signature(tmp_path / "trial.json"))
    assert loaded.protocol == trial.protocol
    assert loaded.protocol.alpha == 0.5
    rescaled = patients.assign(**(12 * np.exp(patients[training.X.columns])))
    assert loaded.run(rescaled).equals(trial.run(patients))

    trial.adapted(patients).save(tmp_path / "adapted.json")
    adapted = bm.load_signature(tmp_path / "adapted.json")
    late = patients[:1].rename(lambda _: "late")
    all_patients = pd.concat([patients, late]).astype({"enrolled": object})
    all_patients.loc["late", ["enrolled", "outcome", "outcome_date"]] = date(2030, 1, 1), None, None
    assert np.allclose(trial.run(all_patients)[PROBABILITY_COLUMNS][-1:], adapted.predict_proba(late))
    with pytest.raises(bm.InputError, match="adapted already"):
        Trial(adapted)


def test_stored_trial_matches_hand_calculation():
    # Two trees vote "tumour": one if MYC outranks TP53, and one always. A correct vote doubles a weight.
    trial = Trial(bm.load_signature(FIXTURE_DIRECTORY / "version_1_trial.json"))
    table = {"MYC": 5, "TP53": 9, "enrolled": [1, 2, 3, 4], "outcome": "normal", "outcome_date": [1, 3, 3, 4]}
    result = trial.run(pd.DataFrame(table))
    assert np.allclose(result["probability of tumour"], [1 / 2, 1 / 3, 1 / 3, 1 / 9])


def test_trial_accepts_tree_signature_from_discover(training, patients):
    study = bm.discover(training, methods=bm.VarSelRF(100, n_estimators_step=50), n_repeats=1)
    result = Trial(study.signature).run(patients[[*study.panel, "enrolled", "outcome", "outcome_date"]])
    first = patients[result["outcomes known"] == 0]
    assert np.array_equal(result.loc[first.index, PROBABILITY_COLUMNS], study.procedure.predict_proba(first))


@pytest.mark.parametrize("kind", ["linear", "boxes"])
def test_trial_rejects_non_tree_model_and_suggests_lock(kind):
    signature = bm.load_signature(FIXTURE_DIRECTORY / f"version_1_{kind}.json")
    with pytest.raises(bm.InputError, match=r"no trees to reweight.*Trial\.lock"):
        Trial(signature)
    X = pd.DataFrame({"other": 0, "MYC": np.arange(20.0) ** 1.5})
    locked = Trial.lock(bm.Cohort(X, ["normal"] * 10 + ["tumour"] * 10), signature, forest=FOREST).signature
    assert (locked.features, locked.positive, locked.steps) == (["MYC"], "tumour", signature.steps)
    assert locked.predict(X.iloc[[0, -1]]).tolist() == ["normal", "tumour"]
    with pytest.raises(bm.InputError, match="cohort's classes"):
        Trial.lock(bm.Cohort(X, [0, 1] * 10), signature)


def test_lock_converts_survival_signature_to_two_classes():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 6))).add_prefix("g")
    cohort = bm.Cohort(X, time=rng.exponential(np.exp(-2 * X.g0)), event=rng.random(120) < 0.8, horizon=1)
    signature = bm.discover(cohort, methods=bm.VarSelRF(100, n_estimators_step=50), n_repeats=1).signature
    with pytest.raises(bm.InputError, match="survival risks"):
        Trial(signature)
    table = X.assign(
        enrolled=range(120), outcome=cohort.y, outcome_date=(X.index + 5).where(cohort.y.notna())
    )
    for panel in [signature, None]:
        result = Trial.lock(cohort, panel, forest=FOREST).run(table)
        assert (result.prediction == cohort.y)[cohort.y.notna()].mean() > 0.8


@pytest.mark.parametrize(
    "date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%Y%m%d", "%d.%m.%Y %H:%M"]
)
def test_run_on_csv_matches_dataframe(trial, patients, tmp_path, date_format):
    renamed = patients.rename(columns={"enrolled": "Start", "outcome_date": "Outcome Date"}).assign(
        note="a; b"
    )
    renamed.to_csv(tmp_path / "patients.csv", date_format=date_format, sep=";", decimal=",")
    pd.testing.assert_frame_equal(trial.run(tmp_path / "patients.csv", enrolled="start"), trial.run(patients))


@pytest.mark.parametrize(
    ("name", "write"), [("patients.xlsx", "to_excel"), ("patients.parquet", "to_parquet")]
)
def test_run_on_excel_or_parquet_matches_dataframe(trial, patients, tmp_path, name, write):
    patients = patients[patients.outcome != "=no"]  # pandas would write that to Excel as a formula
    getattr(patients, write)(tmp_path / name)
    pd.testing.assert_frame_equal(trial.run(tmp_path / name), trial.run(patients))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "is ambiguous"),
        (["24-03-05", "25-03-05"], "is ambiguous"),
        (["25.03.2024", "03/04/2024"], "'03/04/2024' is ambiguous"),
        (["25/03/2024", "03/26/2024"], "has the day first"),
        (["2024-03-05", "45356"], "is a date and '45356' a number"),
        *(
            ([text], f"holds '{text}'")
            for text in ["soon", "5.3", "050324", "05032024", "2024-02-30", "0204-01-01"]
        ),
    ],
)
def test_parse_date_columns_rejects_ambiguous_and_invalid_dates(cells, message):
    with pytest.raises(bm.InputError, match=message):
        parse_date_columns(pd.DataFrame({"enrolled": cells}))


def test_parse_date_columns_enforces_day_first():
    with pytest.raises(bm.InputError, match="not a date with the day first"):
        parse_date_columns(pd.DataFrame({"enrolled": ["01/02/2024", "03/26/2024"]}), day_first=True)


def test_parse_date_columns_keeps_local_date():
    cells = [
        pd.Timestamp("2024-03-05 23:30", tz="America/Chicago"),
        date(2024, 3, 5),
        "2024-03-05T00:10:00+09:00",
    ]
    assert (parse_date_columns(pd.DataFrame({"enrolled": cells})).enrolled == "2024-03-05").all()


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda table: pd.concat([table, table[:1]]), "'000' has more than one row"),
        (lambda table: pd.concat([table, table[:1]]).reset_index(), "'000' has more than one row"),
        (lambda table: table.drop(columns="outcome_date"), "--outcome-date"),
        (lambda table: table.drop(columns="x3"), "no column for 'x3'"),
        (lambda table: table.assign(outcome="pending"), "holds 'pending' for patient '000'"),
        (lambda table: table.assign(enrolled=table.enrolled[1:]), "blank for '000'"),
        (lambda table: table.assign(outcome_date="2020-01-01"), "is before 'enrolled'"),
        (lambda table: table[:0], "a row for each patient"),
    ],
)
def test_run_rejects_invalid_table_without_writing_log(trial, patients, tmp_path, corrupt_table, message):
    with pytest.raises(bm.InputError, match=message):
        trial.run(corrupt_table(patients), record=tmp_path / "issued.csv")
    assert not list(tmp_path.iterdir())


def test_prediction_log_requires_patient_ids(trial, patients, tmp_path):
    assert trial.run(patients.reset_index()).equals(trial.run(patients))
    with pytest.raises(bm.InputError, match="requires patient ids"):
        trial.run(patients.reset_index(drop=True), record=tmp_path / "issued.csv")
    with pytest.raises(bm.InputError, match="requires patient ids"):
        trial.run(patients.reset_index(drop=True).sort_values("enrolled"), record=tmp_path / "issued.csv")
    for table in [patients, patients[["enrolled", *patients.columns.drop("enrolled")]]]:
        table.to_csv(tmp_path / "patients.csv", index=False)
        with pytest.raises(bm.InputError, match="no column of patient ids"):
            trial.run(tmp_path / "patients.csv")


def test_prediction_log_is_append_only_and_reports_changes(trial, patients, tmp_path):
    log_path = tmp_path / "issued.csv"
    trial.run(patients[patients.enrolled < "2024-02-01"], record=log_path)
    initial_log = log_path.read_bytes()
    first = trial.run(patients, record=log_path)
    final_log = log_path.read_bytes()
    assert final_log.startswith(initial_log)
    assert final_log.count(b"\n") == 91
    assert b",=no" not in final_log
    assert not first.changed.any()
    assert first.issued.equals(first.prediction)

    with pytest.warns(UserWarning, match="already issued: the predicted class for"):
        corrected = trial.run(patients.replace({"outcome": {"sí": "partly"}}), record=log_path)
    assert corrected.issued.equals(first.prediction)
    assert corrected.changed[corrected.prediction != first.prediction].all()
    last = patients.enrolled.idxmax()
    with pytest.warns(UserWarning, match=f"'{last}', who are not in the table"):
        trial.run(patients.drop(last), record=log_path)
    assert log_path.read_bytes() == final_log


def test_prediction_log_rejects_unrelated_files(training, trial, patients, tmp_path):
    patients.to_csv(tmp_path / "patients.csv")
    trial.save(tmp_path / "trial.json")
    Trial.lock(training, forest=FOREST, alpha=1).run(patients, record=tmp_path / "other.csv")
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(bm.InputError, match="not this trial's prediction log"):
            trial.run(patients, record=path)
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    "parameter", [{"alpha": -1}, {"rule": "x"}, {"run_in": 80}, {"run_in_window": 1}, {"speed": 1}]
)
def test_trial_rejects_invalid_stored_parameter(tmp_path, parameter):
    document = json.loads((FIXTURE_DIRECTORY / "version_1_trial.json").read_text())
    (tmp_path / "trial.json").write_text(json.dumps(document | {"trial": document["trial"] | parameter}))
    with pytest.raises(bm.InputError, match=next(iter(parameter))):
        Trial(bm.load_signature(tmp_path / "trial.json"))


def test_lock_on_counts_ignores_library_size():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    means = np.exp(rng.normal(5, 1, 300))
    cohort = bm.Cohort(rng.poisson(np.outer(1 + 4 * y, means)), y, scale="counts")
    signature = bm.Trial.lock(cohort).signature
    assert not signature.has_signal
    with pytest.warns(UserWarning, match="no signal"):
        low_depth_scores, high_depth_scores = (
            signature.predict_score(rng.poisson(depth * means, (200, 300))) for depth in (1, 5)
        )
    assert high_depth_scores.mean() == pytest.approx(low_depth_scores.mean(), abs=0.02)
