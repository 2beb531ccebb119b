"""Files and frames that could be misread without an error: quotes, labels, encodings, indices and sample names."""

import gzip

import numpy as np
import pandas as pd
import pytest

import biomark as bm
from biomark.io.reader import read_features

IDS = [f"S{index}" for index in range(12)]
X = pd.DataFrame(np.random.default_rng(0).normal(8, 1, (12, 30)).round(2), IDS).add_prefix("G")
X = X.rename_axis("sample")
Y = pd.Series(["R", "NR"] * 6, X.index, name="response")


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="data.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


def format_matrix(descriptions, delimiter="\t"):
    rows = [[name, descriptions.get(name, "x"), *map(str, X[name])] for name in X]
    return "".join(delimiter.join(row) + "\n" for row in [["gene", "description", *IDS], *rows])


@pytest.mark.parametrize(
    "descriptions",
    [
        {"G3": '"truncated text', "G20": 'repeat 5"'},
        {"G3": '"open', "G4": 'close"'},
        {"G0": '"first', "G29": '"last'},
        {"G7": '"A" subunit', "G8": '3" end'},
    ],
    ids=str,
)
def test_unbalanced_quotes_in_tsv_are_literal(write_file, descriptions):
    cohort = bm.read_cohort(write_file(format_matrix(descriptions)), samples=Y, outcome="response")
    assert cohort.X.to_dict() == X.to_dict()
    assert cohort.descriptions[list(descriptions)].to_dict() == descriptions


@pytest.mark.parametrize("text", ["two\nlines", "a\ttab"])
def test_quoted_tsv_cell_preserves_separators(write_file, text):
    cohort = bm.read_cohort(write_file(format_matrix({"G3": f'"{text}"'})), samples=Y, outcome="response")
    assert cohort.descriptions["G3"] == text


def test_read_cohort_rejects_unbalanced_quotes_in_csv(write_file):
    path = write_file(format_matrix({"G3": '"open', "G20": 'close"'}, ","))
    with pytest.raises(bm.InputError, match="quotation mark"):
        bm.read_cohort(path, samples=Y, outcome="response")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1", "1.0", "0", "0"], {"1": 6, "0": 6}),
        (["+1", "1.00", "-1", "-1.0"], {"+1": 6, "-1": 6}),
        (["2,0", "2", "3", "3,0"], {"2": 6, "3": 6}),
        (["R", "[Discrepancy]", "NR", "[Pending]"], {"R": 3, "NR": 3}),
        (["R", "[Completed]", "NR", "[NOT AVAILABLE]"], {"R": 3, "NR": 3}),
        (["R", "'--", "NR", "[null]"], {"R": 3, "NR": 3}),
    ],
)
def test_labels_are_normalized_and_null_markers_excluded(labels, expected):
    y = pd.Series(labels * 3, X.index, name="response")
    assert bm.read_cohort(X, samples=y, outcome="response").y.value_counts().to_dict() == expected
    assert bm.Cohort(X, y).y.value_counts().to_dict() == expected


@pytest.mark.parametrize(("field", "key"), [("type", "type"), ("status", "Status"), ("title", "title")])
def test_geo_characteristic_is_separate_from_field(write_file, field, key):
    rows = [
        [f"!Sample_{field}", *["RNA"] * 12],
        ["!Sample_characteristics_ch1", *(f"{key}: {label}" for label in Y)],
        ["!series_matrix_table_begin"],
    ]
    text = "".join("\t".join(row) + "\n" for row in rows) + X.T.rename_axis("ID_REF").to_csv(sep="\t")
    cohort = bm.read_cohort(write_file(text), outcome=field)
    assert list(cohort.y) == list(Y)
    assert set(cohort.samples[f"Sample_{field}"]) == {"RNA"}


@pytest.mark.parametrize("id_name", ["sample", "specimen", "patient_id"])
@pytest.mark.parametrize("rows", [slice(2, None), [0, 3, 4, 9], [5, 1, 0, 2], slice(None, None, -1)], ids=str)
def test_read_cohort_ignores_integer_index_of_filtered_frame(id_name, rows):
    frame = X.assign(response=Y).rename_axis(id_name).reset_index().iloc[rows]
    assert bm.read_cohort(frame, outcome="response").X.to_dict() == X.iloc[rows].to_dict()


def test_read_cohort_ignores_saved_integer_index(write_file):
    path = write_file(X.assign(response=Y).reset_index().iloc[[7, 2, 4]].to_csv())
    assert bm.read_cohort(path, outcome="response").X.to_dict() == X.iloc[[7, 2, 4]].to_dict()


def test_read_cohort_joins_filtered_matrix_with_sorted_sheet():
    matrix = X.T.rename_axis("gene").reset_index().iloc[5:]
    cohort = bm.read_cohort(matrix, samples=Y.reset_index().sort_values("response"), outcome="response")
    assert cohort.X.to_dict() == X.iloc[:, 5:].to_dict()
    assert list(cohort.y) == list(Y)


@pytest.mark.parametrize("label", ["résistant", "µ ≥ 5", "größer – 5 €", "耐药"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_cohort_decodes_unicode_encodings(write_file, label, encoding):
    path = write_file(Y.replace("R", label).to_csv(sep="\t").encode(encoding))
    assert set(bm.read_cohort(X, samples=path, outcome="response").y) == {label, "NR"}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_encoding_is_detected_after_long_ascii_prefix(write_file, encoding):
    padding = dict.fromkeys(X, "x" * 5000)
    content = gzip.compress(format_matrix(padding | {"G29": "protéine"}).encode(encoding))
    cohort = bm.read_cohort(write_file(content, "data.tsv.gz"), samples=Y, outcome="response")
    assert cohort.descriptions["G29"] == "protéine"


@pytest.mark.parametrize(
    "transform_values", [lambda values: values, lambda values: (2**values).round()], ids=["log", "counts"]
)
@pytest.mark.parametrize(
    "names", [["Start", "Mid", "End", "Ref"], ["A", "Length", "Protein"], ["Ref"]], ids=str
)
def test_read_features_keeps_samples_with_metadata_like_names(write_file, names, transform_values):
    expected = transform_values(X[: len(names)]).set_axis(names)
    path = write_file(expected.T.rename_axis("gene").to_csv())
    assert read_features(path, list(X)).to_dict() == expected.to_dict()


@pytest.mark.parametrize("text", ["ND", "Undetermined", "<0.5", "no tissue left"])
@pytest.mark.parametrize("text_count", [1, 25, 30])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_read_features_reads_text_cells_as_missing(write_file, text, text_count, is_transposed):
    table = X.astype(object)
    expected = X.copy()
    table.iloc[2, :text_count] = text
    expected.iloc[2, :text_count] = np.nan
    path = write_file((table.T if is_transposed else table).to_csv())
    with pytest.warns(UserWarning, match=f"missing values: {text_count} .*in samples 'S2'"):
        values = read_features(path, list(X))
    assert list(values.index) == IDS
    assert np.array_equal(values, expected, equal_nan=True)


def test_read_features_warns_on_ambiguous_excluded_column(write_file):
    table = X.T.assign(Start=np.arange(30) * 70_001, Description="a gene").rename_axis("gene")
    with pytest.warns(UserWarning, match=r"not as samples: 'Start'\.$"):
        values = read_features(write_file(table.to_csv()), ["G1"])
    assert list(values.index) == IDS
    assert "a row for each feature" in values.attrs["notes"][0]
