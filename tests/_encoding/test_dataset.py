import io
from datetime import datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from surestep._core import InputError
from surestep._encoding.dataset import prepare
from surestep._encoding.features import encode
from surestep._encoding.selection import Selection

HOMES = """\
y,size,town,built
10,1,Bern,1970-01-03
20,,Zug,1970-01-05
NA,100,Chur,1970-01-01
30,2,BERN,1970-01-11
40,9,,1970-01-02
"""


def dense(matrix):
    return (matrix.toarray() if sparse.issparse(matrix) else matrix).tolist()


def terms(problem):
    return [term for feature in problem.features for term in feature.terms]


def table_of(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)])


def test_the_design_matrix_worked_by_hand(load):
    problem = prepare(load(HOMES), "y")
    assert terms(problem) == [
        "size",
        "size (missing)",
        "town = Zug",
        "town (missing)",
        "built (days)",
    ]
    assert dense(problem.training.matrix) == [
        [1, 0, 0, 0, 2],
        [2, 1, 1, 0, 4],
        [2, 0, 0, 0, 10],
        [9, 0, 0, 1, 1],
    ]
    assert problem.training.target.tolist() == [10, 20, 30, 40]
    assert problem.notes == [
        "Left out 1 row where 'y' is missing.",
        "In 'town', spellings such as 'BERN', 'Bern' count as one.",
        "'size' has 1 missing value: filled with the median, 2, with a term of its own.",
        "'town' has 1 missing value: kept apart, with a term of its own.",
    ]


def test_new_rows_are_encoded_alike_in_any_order_and_dialect(load):
    features = prepare(load(HOMES), "y").features
    new = "BUILT;extra;Town;Size\n13.01.1970;a;zug;1,5\n;b;Sion;\n"
    matrix, notes = encode(features, load(new, wanted=["size"]))
    assert dense(matrix) == [[1.5, 0, 1, 0, 12], [2, 1, 0, 0, 3]]
    assert notes[1:] == [
        "'town' has 1 row with a category not seen in fitting ('Sion'): treated as 'BERN'.",
        "'built' has 1 missing value: filled with the median, 1970-01-04.",
    ]


def test_codes_match_however_a_spreadsheet_respells_them(load):
    table = load(table_of(y=[1, 2, 3], zip=["10001", "10001", "02134"]))
    features = prepare(table, "y", selection=Selection(categorical=["zip"])).features
    matrix, notes = encode(features, load("y,zip\n1,2134\n1,2134.0\n1,10001.0\n"))
    assert (dense(matrix), notes) == ([[1], [1], [0]], [])


def test_useless_columns_are_left_out_with_a_note(load):
    rows = range(12)
    columns = {
        "": rows,
        "y": rows,
        "x": rows,
        "name": [f"n{i}" for i in rows],
        "customer_id": rows,
        "year": [2013] * 12,
        "empty": [""] * 12,
    }
    problem = prepare(load(table_of(**columns)), "y")
    assert terms(problem) == ["x"]
    assert [note.split(";")[0] for note in problem.notes] == [
        "Left out column 1: it has no name.",
        "Left out 'name': it looks like an ID, with 12 distinct values",
        "Left out 'customer_id': it looks like an ID",
        "Left out 'year': it has one value throughout.",
        "Left out 'empty': it has no values.",
    ]


def test_parquet_types(load):
    buffer = io.BytesIO()
    columns = {
        "y": [1, 2],
        "price": [Decimal("1.234"), Decimal("2.500")],
        "new": [True, False],
        "town": pl.Series(["Bern", "Zug"], dtype=pl.Categorical),
        "tags": [["a"], []],
        "photo": [b"\xff", b"\xfe"],
        "wait": [timedelta(1), timedelta(2)],
    }
    pl.DataFrame(columns).write_parquet(buffer)
    problem = prepare(load(buffer.getvalue()), "y")
    assert terms(problem) == ["price", "new = true", "town = Zug"]
    assert dense(problem.training.matrix) == [[1.234, 1, 0], [2.5, 0, 1]]
    assert problem.notes[0] == "Left out 'tags': its type is List."


def test_many_categories_take_the_option_and_too_many_are_refused(load):
    forced = Selection(categorical=["code"])
    table = load(table_of(y=range(3003), x=range(3003), code=[f"c{i % 1001}" for i in range(3003)]))
    assert terms(prepare(table, "y")) == ["x"]
    assert len(terms(prepare(table, "y", selection=forced))) == 1 + 1000
    with pytest.raises(InputError, match=r"column 'code': it looks like an ID.*--categorical"):
        prepare(table, "y", selection=Selection(features=["code"]))
    table = load(table_of(y=range(10_001), code=range(10_001)))
    with pytest.raises(InputError, match="10,001 distinct values; the limit is 10,000"):
        prepare(table, "y", selection=forced)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(features=["b, A"]), ["b", "a"]),
        (Selection(features=["c,d", "a"]), ["c,d", "a"]),
        (Selection(exclude=["a,b"]), ["c,d"]),
        (Selection(features=["a"], categorical=["b"]), ["a", "b = 5"]),
    ],
)
def test_choosing_columns(load, selection, expected):
    table = load('y,a,b,"c,d"\n5,1,2,3\n6,4,5,6\n')
    assert terms(prepare(table, "y", selection=selection)) == expected


@pytest.mark.parametrize(
    ("labels", "classify", "classes", "values"),
    [
        (["no", "Yes", "yes", "Yes"], None, ["no", "Yes"], [0, 1, 1, 1]),
        ([1, 0, 1.0, 0], None, ["0", "1"], [1, 0, 1, 0]),
        (["+1", -1, "+1", -1], None, ["-1", "+1"], [1, 0, 1, 0]),
        ([1, 0, 1, 0], False, None, [1, 0, 1, 0]),
        ([0, 1, 2, 1], None, None, [0, 1, 2, 1]),
        ([10, 9, 2, 9], True, ["2", "9", "10"], [2, 1, 0, 1]),
    ],
)
def test_the_target_decides_between_numbers_and_classes(load, labels, classify, classes, values):
    target = prepare(load(table_of(y=labels, x=range(4))), "y", classify=classify).target
    assert (target.classes, target.values.tolist()) == (classes, values)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["+1", "-1", "1"], ["-1", "1"]),
        (["10", "2", "1"], ["1", "2", "10"]),
        (["1", "2.5", "3"], None),
    ],
)
def test_whole_libsvm_labels_are_classes(load, labels, classes):
    rows = load("".join(f"{label} 1:1\n" for label in labels))
    assert prepare(rows, None).target.classes == classes


def test_only_the_libsvm_indices_in_use_become_terms(load):
    problem = prepare(load("1 1:2 2147483647:3\n-1 7:4\n"), None)
    assert terms(problem) == ["1", "7", "2147483647"]
    matrix, notes = encode(problem.features, load("0 0:9 7:5 8:9\n0\n"))
    assert dense(matrix) == [[0, 5, 0], [0, 0, 0]]
    assert notes == ["Ignored 2 values at indices not seen in fitting."]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("y,x\na,1\nA,2\n", {}, "every row has the class 'A'"),
        ("y,x\n,1\nNA,2\n", {}, "the target has no values"),
        ("y,x\n1,1\n", {}, "one row to fit"),
        ("y,x\n1,1\nlots,2\n3,3\n", {}, "line 3, column 'y': 'lots' is not a number"),
        ("y,x\na,1\nb,2\n", {"classify": False}, "line 2, column 'y': 'a'"),
        ("y,x\n0,1\n1,2\ninf,3\n", {"classify": True}, "line 4.*not a finite number"),
        ("y,x\n0,1\n1,2\nyes,3\n", {"classify": True}, "line 4.*--missing.*--categorical"),
        ("y,x\n5 bags,1\n6 bags,2\n", {}, "line 2.*with a unit.*--categorical"),
        ("y,x\n1,$5k\n2,$6k\n3,$5k\n", {}, "line 2.*with a unit.*--categorical"),
        ("y,x\n2024-01-01,1\n2024-01-02,2\n", {}, "the target holds dates"),
        (table_of(y=range(20), x=range(20)), {"classify": True}, "too many for classes"),
        ("y\n1\n2\n", {}, "no column to predict from"),
        ("y,x\n1,1\n2,2\n", {"selection": Selection(["y"])}, "cannot also be a feature"),
        ("y,x,w\n1,1,1\n2,2,-1\n", {"weights_name": "w"}, "line 3.*'-1' is not a weight"),
        ("y,x,w\n1,1,1\n2,2,\n", {"weights_name": "w"}, "line 3.*'' is not a weight"),
        ("y,x\n1,1\n2,2\n3,3\n", {"holdout": 0.1}, "3 rows cannot be split"),
        ("y,x,x (missing)\n1,1,0\n2,,1\n", {}, "two terms would be named"),
        ("1 1:1\n2 1:2\n", {}, "is a LIBSVM file"),
    ],
)
def test_problems_that_cannot_be_posed(load, content, options, message):
    with pytest.raises(InputError, match=message):
        prepare(load(content), "y", **options)


def test_held_out_rows_teach_the_encoding_nothing(load):
    squares = np.arange(20) ** 2
    problem = prepare(load(table_of(y=squares, x=squares)), "y", holdout=0.25)
    training, held_out = problem.training.target, problem.held_out.target
    assert (len(training), sorted([*training, *held_out])) == (15, squares.tolist())
    assert problem.features[0].fill == np.median(training) != np.median(squares)


def test_the_holdout_keeps_each_class_in_proportion(load):
    table = load(table_of(y=["a"] * 16 + ["b"] * 4 + ["c"], x=range(21)))
    problem = prepare(table, "y", holdout=0.25)
    assert sorted(problem.held_out.target) == [0, 0, 0, 0, 1]


def test_a_categorical_target_may_mix_numbers_and_text(load):
    table, forced = load("y,x\n1,1\n2,2\n3+,3\n"), Selection(categorical=["y"])
    problem = prepare(table, "y", selection=forced)
    assert (problem.target.classes, terms(problem)) == (["1", "2", "3+"], ["x"])
    with pytest.raises(InputError, match="needs a loss for classes"):
        prepare(table, "y", classify=False, selection=forced)


def test_rows_of_weight_zero_change_nothing(load):
    rows = "y,x,town,w\na,1,Zug,1\nb,3,Zug,2\na,,Bern,1\n"
    plain = prepare(load(rows), "y", weights_name="w")
    padded = prepare(load(rows + "c,90,Bern,0\n" * 3), "y", weights_name="w")
    assert (padded.features, padded.target.classes) == (plain.features, ["a", "b"])
    assert (padded.features[0].fill, padded.features[1].baseline) == (2, "Zug")
    assert padded.notes[0] == "Left out 3 rows with the weight 0."


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ([Decimal("1.000"), Decimal("2.500")], ["1", "2.5"]),
        ([Decimal("1.10"), Decimal("2.50")], ["1,1", "2,5"]),
        ([time(9, 30), time(9, 30, 0, 500_000)], ["9:30", "09:30:00.500"]),
        ([datetime(2024, 1, 31), datetime(2024, 2, 1, 6)], ["31/01/2024", "2024-02-01T06:00:00Z"]),
        ([False, True], ["0", "1"]),
        ([False, True], ["f", "t"]),
    ],
)
def test_typed_categories_match_their_text(load, typed, written):
    buffer = io.BytesIO()
    pl.DataFrame({"y": [5, 6], "x": typed}).write_parquet(buffer)
    parquet, text = load(buffer.getvalue()), load("y;x\n5;{}\n6;{}\n".format(*written))
    for fitted, new in ((parquet, text), (text, parquet)):
        problem = prepare(fitted, "y", selection=Selection(categorical=["x"]))
        matrix, notes = encode(problem.features, new)
        assert (dense(matrix), notes) == (dense(problem.training.matrix), [])


def test_codes_that_are_nearly_one_number_stay_apart(load):
    table = load(table_of(y=range(4), x=["0", "3.1", "3.10", 2**60]))
    problem = prepare(table, "y", selection=Selection(categorical=["x"]))
    matrix, _ = encode(problem.features, load(table_of(y=range(3), x=["3.10", "3.100", 2**60 + 1])))
    assert dense(matrix) == [[0, 0, 1], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("labels", "classes", "rows"),
    [
        (["yes", "?", "no", "-"], ["no", "yes"], 2),
        ([0, "?", 1, "nan"], ["0", "1"], 2),
        (["+", "?", "-", "0/0"], ["+", "-", "0/0"], 3),
        (["x", "-", "-", "?"], ["-", "x"], 3),
        (["001", "002", "010", "-"], ["001", "002", "010"], 3),
    ],
)
def test_a_placeholder_in_the_target_is_a_gap_unless_it_must_be_a_class(
    load, labels, classes, rows
):
    problem = prepare(load(table_of(y=labels, x=range(4))), "y")
    assert (problem.target.classes, len(problem.training)) == (classes, rows)
    assert "where 'y' is missing or is '" in problem.notes[0]


def test_postcodes_are_categories_unless_stated_otherwise(load):
    table = load(table_of(y=[1, 2, 5], zip=["10001", "10001", "02134"]))
    assert terms(prepare(table, "y")) == ["zip = 02134"]
    as_numbers = prepare(table, "y", selection=Selection(numeric=["zip"]))
    assert dense(as_numbers.training.matrix) == [[10001], [10001], [2134]]
