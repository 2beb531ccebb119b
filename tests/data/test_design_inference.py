"""Tests of the inference of patient groups and batches from sample annotations."""

from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import biomark as bm

IDS = pd.Index([f"S{index:02d}" for index in range(60)], name="sample")
PATIENTS = np.arange(60) // 3
Y = pd.Series(np.where(PATIENTS < 10, "R", "NR"), IDS, name="response")
CONFOUNDED = np.repeat([0, 1, 0, 1], [25, 5, 5, 25])


def make_features(levels=None, effect=1.4, feature_count=200):
    "Return noise, in which the first `feature_count` features are shifted for each of the `levels`."
    rng = np.random.default_rng(0)
    values = rng.normal(8, 1, (60, 200))
    if levels is not None:
        values[:, :feature_count] += rng.normal(0, effect, (60, feature_count))[np.asarray(levels, int)]
    return pd.DataFrame(values, IDS).add_prefix("G")


def make_sheet(**columns):
    return pd.DataFrame({**columns, "response": Y}, IDS)


def get_partition(column):
    return pd.factorize(column)[0].tolist()


def has_signal(cohort):
    return bm.discover(cohort, methods="ForwardPanel", n_repeats=1).has_signal


ENTRY_POINTS = {
    "sheet": lambda X, sheet, **options: bm.read_cohort(
        X.T, samples=sheet[::-1], outcome="response", **options
    ),
    "one table": lambda X, sheet, **options: bm.read_cohort(
        X.join(sheet), outcome="response", ignore=sheet.columns[:-1], **options
    ),
    "Cohort": lambda X, sheet, **options: bm.Cohort(X, Y, samples=sheet, **options),
    "AnnData": lambda X, sheet, **options: bm.Cohort(
        SimpleNamespace(X=X.to_numpy(), obs=sheet, var=X.T[[]]), "response", **options
    ),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("name", "effect"), [("participant_id", 0), ("Proband", 0.5), ("V3", 1.4), ("type", 1.4)]
)
def test_cohort_infers_patient_column(name, effect, entry_point):
    sheet = make_sheet(age=np.random.default_rng(0).integers(50, 70, 60), **{name: PATIENTS})
    X = make_features(PATIENTS, effect)
    cohort = ENTRY_POINTS[entry_point](X, sheet)
    assert get_partition(cohort.groups) == list(PATIENTS)
    assert cohort.batch is None
    assert ENTRY_POINTS[entry_point](X, sheet, groups=False, batch=False).groups is None


def test_cohort_groups_by_patient_rather_than_aliquot():
    patients = np.arange(60) // 6
    aliquots = np.arange(60) // 2
    X = (
        make_features(patients)
        + make_features(aliquots, 0.6).sample(frac=1, axis=1, random_state=0).to_numpy()
    )
    cohort = bm.Cohort(X, Y, samples=make_sheet(A=aliquots, B=patients), merge_duplicates=False)
    assert cohort.groups.name == "B"


def test_inferred_patients_remove_false_signal():
    X = make_features(PATIENTS)
    assert has_signal(bm.Cohort(X, Y))
    assert not has_signal(bm.Cohort(X, Y, samples=make_sheet(Proband=PATIENTS)))


@pytest.mark.parametrize("merged_columns", ["B", "BC"])
@pytest.mark.parametrize("name", ["patient_id", "Proband"])
def test_read_cohort_fills_merged_workbook_cells(tmp_path, name, merged_columns):
    workbook = openpyxl.Workbook()
    for row in [("Study 7",), ("sample", name, "response"), *make_sheet(**{name: PATIENTS}).itertuples()]:
        workbook.active.append(tuple(row))
    workbook.active.merge_cells("A1:C1")
    for column in merged_columns:
        for first_row in range(3, 63, 3):
            workbook.active.merge_cells(f"{column}{first_row}:{column}{first_row + 2}")
    workbook.save(tmp_path / "sheet.xlsx")
    cohort = bm.read_cohort(make_features(PATIENTS).T, samples=tmp_path / "sheet.xlsx", outcome="response")
    assert list(cohort.y) == list(Y)
    assert get_partition(cohort.groups) == list(PATIENTS)


@pytest.mark.parametrize(
    ("name", "is_outcome_merged", "options"),
    [("patient_id", True, {}), ("Proband", False, {}), ("Proband", True, {"groups": "Proband"})],
)
def test_read_cohort_fills_merged_cells_exported_to_csv(tmp_path, name, is_outcome_merged, options):
    sheet = make_sheet(**{name: [f"P{patient}" for patient in PATIENTS]})
    sheet.loc[np.arange(60) % 3 > 0, [name, "response"] if is_outcome_merged else name] = None
    sheet.to_csv(tmp_path / "sheet.csv")
    X = make_features(PATIENTS).sample(frac=1, random_state=0)
    cohort = bm.read_cohort(X.T, samples=tmp_path / "sheet.csv", outcome="response", **options)
    assert list(cohort.y[IDS]) == list(Y)
    assert get_partition(cohort.groups[IDS]) == list(PATIENTS)


def test_read_cohort_does_not_group_samples_without_patient_id():
    sheet = make_sheet(patient=[f"P{index}" if index < 30 else None for index in range(60)])
    assert bm.read_cohort(make_features().T, samples=sheet, outcome="response").groups is None


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("name", "labels", "levels"),
    [
        ("batch", ["b1", "b2"], PATIENTS // 10),
        ("Plate", [0, 1], CONFOUNDED),
        ("V3", ["2021-03-01", "2021-06-14"], PATIENTS // 10),
        ("where", ["Oslo", "Lyon"], CONFOUNDED),
    ],
)
def test_cohort_infers_confounded_batch(name, labels, levels, entry_point):
    X = make_features(levels, 0.7)
    sheet = make_sheet(**{name: np.take(labels, levels)})
    cohort = ENTRY_POINTS[entry_point](X, sheet)
    assert get_partition(cohort.batch) == list(levels)
    assert repr(name) in cohort.cautions[-1]
    assert ENTRY_POINTS[entry_point](X, sheet, batch=False).batch is None


def test_inferred_batch_removes_false_signal():
    X = make_features(PATIENTS // 10, 0.7)
    sheet = make_sheet(batch=PATIENTS // 10)
    assert has_signal(bm.read_cohort(X, samples=sheet, outcome="response", batch="none"))
    assert not has_signal(bm.read_cohort(X, samples=sheet, outcome="response"))


def test_cohort_rejects_ambiguous_batch_column():
    sheet = make_sheet(where=np.take(["Oslo", "Lyon"], PATIENTS // 10))
    with pytest.raises(bm.InputError, match=r"'where' holds one class.*batch=False"):
        bm.Cohort(make_features(PATIENTS // 10, 0.7), Y, samples=sheet)


@pytest.mark.parametrize(
    ("name", "labels", "levels", "feature_count"),
    [
        ("subtype", list("ABCD"), PATIENTS // 5, 200),
        ("Tumour grade", [1, 3], CONFOUNDED, 200),
        ("ESR1 IHC", ["positive", "negative"], CONFOUNDED, 200),
        ("coded", [1, 0], PATIENTS // 10, 200),
        ("cohort", ["responder", "non-responder"], PATIENTS // 10, 200),
        ("V3", ["A", "B"], PATIENTS // 10, 5),
        ("batch", ["b1", "b2"], np.arange(60) % 2, 200),
    ],
)
def test_cohort_ignores_biological_and_balanced_columns(name, labels, levels, feature_count):
    X = make_features(levels, feature_count=feature_count)
    sheet = make_sheet(**{name: np.take(labels, levels)})
    cohort = bm.Cohort(X, Y, samples=sheet)
    assert cohort.batch is None
    assert cohort.groups is None
