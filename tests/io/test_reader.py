"""Tests of read_cohort on single delimited text files: dialects, encodings and malformed input."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import biomark as bm
from biomark.datasets.registry import EMBEDDED

SHARED = Path(__file__).parents[3] / "shared" / "data"
CLEAN = "id,label,MYC,TP53\n01,case,1.5,-2\n02,case,0.25,\n03,control,1234.5,1e-3\n04,control,7,8\n"
VALUES = [[1.5, -2], [0.25, np.nan], [1234.5, 0.001], [7, 8]]


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="study.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return bm.read_cohort(tmp_path / name, **{"outcome": "label"} | options)

    return write_and_read


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "R's spaces": CLEAN.replace("0.25,", "0.25,NA").replace(",", " "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "German thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "ids last": "".join("{1},{0}\n".format(*line.split(",", 1)) for line in CLEAN.splitlines()),
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": ("Étude 7\n" + CLEAN).encode("cp1252"),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "title": "Study 7\nExported on Monday,,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n03", "\n\n,,,\n03") + ",,\n \n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "rows end in a comma": CLEAN.replace("\n", ",\n").replace("TP53,", "TP53"),
    "spaces": CLEAN.replace(",", " , ").replace("7", "\xa07"),
    "quotes": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "NA": CLEAN.replace("0.25,", "0.25,#N/A"),
    "header case": CLEAN.replace("label", "LABEL"),
    "label case": CLEAN.replace("02,case", "02,Case"),
    "minus sign": CLEAN.replace("-2", "−2"),
    "plus sign": CLEAN.replace(",8", ",+8"),
    "R's short header": CLEAN.removeprefix("id,"),
    "blank corner": CLEAN.removeprefix("id"),
    "no last newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_cohort_reads_text_variants_identically(read_content, variant):
    cohort = read_content(VARIANTS[variant])
    assert cohort.y.to_dict() == {"01": "case", "02": "case", "03": "control", "04": "control"}
    assert list(cohort.X.columns) == ["MYC", "TP53"]
    assert np.array_equal(cohort.X, VALUES, equal_nan=True)


def test_read_cohort_decompresses_gzip(read_content):
    assert np.array_equal(
        read_content(gzip.compress(CLEAN.encode()), "study.csv.gz").X, VALUES, equal_nan=True
    )


@pytest.mark.parametrize("seed", range(30))
def test_read_cohort_round_trips_random_tables(read_content, seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(["NA", "a,b", "c;d", 'say "x"', "=1+1", "基因", "007", "1-Mar", "1e5"])[
        : rng.integers(1, 9)
    ]
    sample_count = rng.integers(6, 70)
    X = pd.DataFrame(rng.normal(size=(sample_count, len(names))) * 10.0 ** rng.integers(-8, 8), columns=names)
    X = X.mask(rng.random(X.shape) < 0.1).set_axis([f"S{row}" for row in range(sample_count)])
    y = rng.choice(["None", "1", "01"], sample_count)
    separator, decimal = [(",", "."), ("\t", "."), (";", ","), ("\t", ","), (",", ",")][seed % 5]
    cohort = read_content(X.assign(label=y).to_csv(sep=separator, decimal=decimal))
    assert np.array_equal(cohort.X, X, equal_nan=True)
    assert list(cohort.X.columns) == list(names)
    assert list(cohort.X.index) == list(X.index)
    assert list(cohort.y) == list(y)


def test_read_cohort_keeps_first_feature_without_id_column(read_content):
    cohort = read_content("MYC,label\n1.5,a\n2.5,a\n0.5,b\n")
    assert cohort.X.MYC.to_dict() == {1: 1.5, 2: 2.5, 3: 0.5}


def test_read_cohort_excludes_leading_row_counter(read_content):
    cohort = read_content("Nr,label,MYC\n" + "".join(f"{row},{row > 3},{row % 3}\n" for row in range(1, 7)))
    assert list(cohort.X.columns) == ["MYC"]


def test_read_cohort_applies_options_and_excludes_unlabelled_samples(read_content):
    text = "id,patient,label,age,MYC\na,P,x,50,1\nb,P,y,50,2\nc,Q,NA,61,3\n"
    cohort = read_content(text, groups="patient", features=["MYC", "age"], positive="y")
    assert list(cohort.groups) == ["P", "P"]
    assert list(cohort.X.columns) == ["age", "MYC"]
    assert cohort.positive == "y"
    assert "no outcome: 1 ('c')" in repr(cohort)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,label,MYC\n", "holds no table"),
        (CLEAN.replace(",", ":"), "holds no table"),
        (CLEAN.encode().replace(b"case", b"\x81\x8d"), "CSV UTF-8"),
        (CLEAN.replace("label", "group"), "No column is called 'label'"),
        (CLEAN.replace("TP53", "label"), "2 columns are called 'label'"),
        (CLEAN.replace("TP53", "MYC"), "repeats of 'MYC'"),
        (CLEAN.replace("02,", "01,"), "Sample ids repeat: '01'"),
        (CLEAN.replace("02,", ","), "Row 2 of the table has no sample id"),
        (CLEAN[:-3], "starts '04,control,7' has 3 cells"),
        (CLEAN.replace("0.25", "<0.1"), "'MYC' holds '<0.1' for sample '02'"),
        (CLEAN.replace("0.25", "-Inf"), "'MYC' in sample '02' is infinite"),
        (CLEAN.replace(",", "\t").replace("1234.5", "1,234"), "may mark decimals or thousands"),
        (CLEAN.replace(",", ";").replace("0.25", "0,25"), "holds '1.5' for sample '01'"),
        ("id;label;MYC\na;x;1.234\nb;y;56\n", "may mark decimals or thousands"),
        (CLEAN.replace("TP53", "OS_MONTHS"), "could leak the outcome: 'OS_MONTHS'"),
        ("label,Q7\n" + "x,0\n" * 3 + "y,1\n" * 3, "restate the outcome: 'Q7'"),
    ],
)
def test_read_cohort_rejects_malformed_table(read_content, content, message):
    with pytest.raises(bm.InputError, match=message):
        read_content(content)


def test_read_cohort_rejects_follow_up_time_as_feature():
    path = Path(bm.__file__).parent / "datasets" / "cohorts" / "vantveer_78.csv.gz"
    with pytest.raises(bm.InputError, match="'time', 'event'"):
        bm.read_cohort(path, outcome="label")
    assert bm.read_cohort(path, outcome="label", ignore=["time", "event"]).X.shape == (78, 4705)


def test_cohort_rejects_ambiguous_arguments():
    X = pd.DataFrame({"MYC": [1.0, 2, 3], "response": [0, 1, 1]})
    with pytest.raises(bm.InputError, match="also a column of X"):
        bm.Cohort(X, X.response)
    with pytest.raises(bm.InputError, match="same row numbers in different orders"):
        bm.Cohort(X[["MYC"]].iloc[::-1], X.response)
    with pytest.raises(bm.InputError, match="positive is 'yes'"):
        bm.Cohort(X[["MYC"]], X.response, positive="yes")


@pytest.mark.shared
@pytest.mark.parametrize("name", EMBEDDED)
def test_load_dataset_matches_source_files(name):
    source = pd.read_csv(SHARED / "embeddable" / f"{name}.csv.gz", index_col=0)
    source = source.dropna(subset="label")
    cohort = bm.load_dataset(name)
    assert cohort.y.to_dict() == source.label.to_dict()
    assert np.array_equal(cohort.X, source.drop(columns=cohort.samples.columns))


@pytest.mark.shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("prepared/*.gz")), ids=lambda path: path.name)
def test_read_cohort_matches_pandas_on_tidy_tables(path):
    source = pd.read_csv(path, index_col=0)
    annotations = [
        name for name in ["label", "subtype", "split", "cohort", "time", "event"] if name in source
    ]
    options = {"outcome": annotations[0], "ignore": annotations[1:]}
    if path.name == "golub_calls.csv.gz":
        with pytest.raises(bm.InputError, match="not a number"):
            bm.read_cohort(path, **options)
    else:
        expected = source.dropna(subset=annotations[0]).drop(columns=annotations)
        assert np.array_equal(bm.read_cohort(path, **options).X, expected, equal_nan=True)
