"""Tests on real files from GEO, cBioPortal, GenePattern, featureCounts and R, with pandas as the reference."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import biomark as bm
from biomark.datasets.registry import EMBEDDED
from biomark.io.inspection import inspect

pytestmark = pytest.mark.shared
FORMATS = Path(__file__).parents[3] / "shared" / "data" / "formats"
GSE14520 = "GSE14520-GPL571_series_matrix.txt"
TCGA = "tcga_brca_data_expression_median.txt"
MATRICES = {  # pandas' options, and the columns that are not samples
    GSE14520: ({"comment": "!"}, []),
    "GSE285754_series_matrix.txt.gz": ({"comment": "!"}, []),
    "Leukemia_hgu95av2.gct": ({"skiprows": 2}, ["Description"]),
    "all_aml_train.gct": ({"skiprows": 2}, ["Description"]),
    "counts_blank_corner.txt": ({}, []),
    "featureCounts_counts.txt": ({"skiprows": 1}, ["Chr", "Start", "End", "Strand", "Length"]),
    "golub_kaggle_with_calls.csv": (
        {"sep": ",", "index_col": 1},
        ["Gene Description", "call", *(f"call.{n}" for n in range(1, 38))],
    ),
    "leukemia.data.txt": ({}, []),
    "r_write_table_short_header.txt": ({}, []),
    TCGA: ({}, ["Entrez_Gene_Id"]),
}


def read_with_pandas(name, **options):
    return pd.read_csv(FORMATS / name, **{"sep": "\t", "index_col": 0} | options)


@pytest.mark.parametrize("name", MATRICES)
def test_read_cohort_matches_pandas_on_real_matrices(name):
    options, metadata_columns = MATRICES[name]
    expected = read_with_pandas(name, **options).drop(columns=metadata_columns).T
    sheet = pd.DataFrame({"id": expected.index, "y": np.resize(["a", "b"], len(expected))}).iloc[::-1]
    cohort = bm.read_cohort(FORMATS / name, samples=sheet.reset_index(drop=True), outcome="y")
    assert cohort.y.to_dict() == dict(sheet.to_numpy())
    for X in (cohort.X, inspect(FORMATS / name).X):
        assert list(X.index) == list(expected.index)
        assert list(X) == list(map(str, expected))
        assert np.array_equal(X, expected)


@pytest.mark.parametrize(
    ("data", "labels", "sizes"),
    [
        ("all_aml_train.gct", "all_aml_train.cls", (27, 11)),
        ("Leukemia_hgu95av2.gct", "Leukemia.cls", (24, 24)),
        ("leukemia.data.txt", "leukemia.class.txt", (27, 11)),
    ],
)
def test_read_cohort_joins_real_labels_by_position(data, labels, sizes):
    assert (
        list(bm.read_cohort(FORMATS / data, samples=FORMATS / labels).y)
        == ["ALL"] * sizes[0] + ["AML"] * sizes[1]
    )


def test_read_cohort_rejects_cls_of_wrong_length():
    with pytest.raises(bm.InputError, match="48 labels and no ids, and there are 38 samples"):
        bm.read_cohort(FORMATS / "all_aml_train.gct", samples=FORMATS / "Leukemia.cls")


def test_read_cohort_keeps_gct_descriptions():
    cohort = bm.read_cohort(FORMATS / "all_aml_train.gct", samples=FORMATS / "all_aml_train.cls")
    assert cohort.descriptions["Z78285_f_at"].endswith("cDNA clone 1A7, mRNA sequence")


def test_empty_geo_table_is_rejected_by_read_cohort_but_not_inspect():
    path = FORMATS / "gse201926_series_matrix.txt.gz"
    with pytest.raises(bm.InputError, match="12 samples, but its table is empty"):
        bm.read_cohort(path, outcome="phenotype")
    assert list(inspect(path).samples.age[:3]) == ["26", "30", "28"]


@pytest.mark.parametrize(
    "name", ["metabric_data_clinical_patient.txt", "tcga_brca_data_clinical_patients.txt"]
)
def test_clinical_file_is_rejected_by_read_cohort_but_not_inspect(name):
    expected = read_with_pandas(name, skiprows=4, dtype=str, na_values="[Not Available]")
    assert inspect(FORMATS / name).samples.fillna("").to_dict() == expected.fillna("").to_dict()
    with pytest.raises(bm.InputError, match="is a clinical file"):
        bm.read_cohort(FORMATS / name, outcome="OS_STATUS")


def test_patient_pattern_pairs_tumour_and_non_tumour_samples():
    options = {"keep": {"Tissue": "*Tumor Tissue"}, "groups": "Individual", "patient_pattern": "(.*)[AB]"}
    cohort = bm.read_cohort(FORMATS / GSE14520, outcome="Tissue", **options)
    assert cohort.y.value_counts().to_dict() == {"Liver Tumor Tissue": 22, "Liver Non-Tumor Tissue": 19}
    assert cohort.y.groupby(cohort.groups).nunique().value_counts().to_dict() == {2: 19, 1: 3}
    assert np.array_equal(cohort.X, read_with_pandas(GSE14520, comment="!")[cohort.X.index].T)


def test_read_cohort_joins_patient_survival_to_samples():
    name = "tcga_brca_data_clinical_patients.txt"
    cohort = bm.read_cohort(
        FORMATS / TCGA, samples=FORMATS / name, time="OS_MONTHS", event="OS_STATUS", horizon=60
    )
    clinical = read_with_pandas(name, skiprows=4, na_values="[Not Available]").loc[cohort.X.index.str[:12]]
    assert len(cohort.X) == 524
    assert list(cohort.samples.OS_MONTHS) == list(clinical.OS_MONTHS)
    assert list(cohort.samples.OS_STATUS) == list(clinical.OS_STATUS)
    assert np.array_equal(cohort.X, read_with_pandas(TCGA)[cohort.X.index].T)


BENCHMARK = FORMATS.parent / "benchmark"


@pytest.mark.parametrize("path", sorted(BENCHMARK.glob("*.csv.gz")), ids=lambda path: path.name)
def test_benchmark_table_loads_without_false_alarm(path):
    source = json.loads((BENCHMARK / "sources.json").read_text())[path.name.removesuffix(".csv.gz")]
    annotations = source["annotations"]
    if "label" in annotations:
        options = {"outcome": "label"}
    else:
        values = pd.read_csv(path, usecols=[1]).squeeze()
        options = {"outcome": "response", "threshold": values.median()}
        if "time" in annotations:
            options = {"time": "time", "event": "event", "horizon": values.median()}
    ignored = [name for name in ["group", "batch"] if name in annotations]
    cohort = bm.read_cohort(path, ignore=ignored, **options)
    assert cohort.X.shape[1] == source["features"]
    assert cohort.batch is None or cohort.batch.name == "batch"
    assert cohort.groups is None or cohort.groups.name in ("group", "groups")


@pytest.mark.parametrize("name", EMBEDDED)
def test_embedded_cohort_has_no_inferred_structure(name):
    cohort = bm.load_dataset(name)
    assert cohort.batch is None
    assert cohort.groups is None or name == "srbct"  # which has two near copies
