from dataclasses import asdict

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formula_helpers import DATA, encoded, prepared

from surestep._core import InputError
from surestep._core.errors import for_command
from surestep._core.packing import size_of
from surestep._formulas import Request, Selection, prepare, transforms
from surestep._losses import LOSSES
from surestep._passes import Run
from surestep._tables import open_source

Y = Selection("y")
HOMES = pd.DataFrame(
    {
        "y": [10, 20, None, 30, 40],
        "size": [1, None, 100, 2, 9],
        "town": ["Bern", "Zug", "Chur", "Bern", None],
        "built": pd.to_datetime([2, 4, 0, 10, 1], unit="D"),
    }
)


def table(**columns):
    return pd.DataFrame(columns)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "t.csv").write_text(text)
        return str(path)

    return write


def test_the_design_matrix_worked_by_hand():
    found = prepared(Y, HOMES)
    assert found.design.text == "y ~ fill(size) + fill(town) + built"
    assert found.design.terms == [
        "size",
        "size (missing)",
        "town[T.Zug]",
        "town (missing)",
        "built",
    ]
    matrix = [[1, 0, 0, 0, 2], [2, 1, 1, 0, 4], [2, 0, 0, 0, 10], [9, 0, 0, 1, 1]]
    assert found.training.matrix.tolist() == matrix
    assert found.training.target.tolist() == [10, 20, 30, 40]
    assert found.design.means == pytest.approx(np.mean(matrix, axis=0))
    assert found.design.deviations == pytest.approx(np.std(matrix, axis=0))
    assert found.warnings == ["Left out 1 row with a gap in 'y'."]
    assert found.notes == [
        "Read 'built' as days since 1970-01-01.",
        "'size' has 1 missing value: filled with the median, 2, with a term of its own.",
        "'town' has 1 missing value: kept apart, with a term of its own.",
    ]


@pytest.mark.parametrize(
    "selection",
    [
        Y,
        Selection("y", complete_cases=True),
        Selection("y", exclude=["x"], categorical=["n"], numeric=["class"]),
        Selection("n", categorical=["n"]),
        Selection("class", numeric=["class"]),
        Selection("it's `y`~"),
    ],
)
def test_a_selection_is_the_formula_that_it_writes(selection):
    data = DATA.assign(**{"class": DATA.n // 30, "it's `y`~": DATA.x**2, "id": range(90)})
    data.loc[:5, "my z"], data.loc[3:9, "a"], data.loc[20, "n"] = np.nan, None, np.nan
    chosen = prepared(selection, data, holdout=0.2)
    typed = prepared(chosen.design.text, data, holdout=0.2)
    assert typed.design == chosen.design
    np.testing.assert_equal(typed.training, chosen.training)
    assert "id" not in chosen.design.terms


def test_useless_columns_are_left_out_with_a_note():
    rows = np.arange(12)
    names = [f"n{i}" for i in rows]
    data = table(
        y=rows, x=rows, name=names, customer_id=rows, shop_id=rows // 2, year=2013, empty=np.nan
    )
    found = prepared(Y, data)
    assert found.design.terms == ["x", "shop_id"]
    assert [note.split(";")[0] for note in found.notes] == [
        "Left out 'name': it looks like an ID, with 12 distinct values",
        "Left out 'customer_id': it looks like an ID",
        "Left out 'year': it has one value throughout.",
        "Left out 'empty': it has no values.",
    ]
    assert prepared(Selection("y", ["customer_id"]), data).design.terms == ["customer_id"]


def test_a_tick_box_is_kept_for_its_gaps():
    found = prepared(Y, table(y=[1, 2, 3], member=[1, None, 1]))
    assert found.design.text == "y ~ fill(C(member))"
    assert found.training.matrix.tolist() == [[0], [1], [0]]


def test_a_column_of_lists_is_left_out_with_a_note():
    found = prepared(Y, pl.DataFrame({"y": [1, 2], "new": [True, False], "tags": [["a"], []]}))
    assert found.design.terms == ["new[T.true]"]
    assert found.notes[0].startswith("Left out 'tags': its type is ")


def test_many_categories_take_the_option_and_too_many_are_refused():
    forced, rows = Selection("y", categorical=["code"]), np.arange(3003)
    data = table(y=rows, x=rows, code=[f"c{i % 1001}" for i in rows])
    assert prepared(Y, data).design.terms == ["x"]
    assert len(prepared(forced, data).design.terms) == 1 + 1000
    with pytest.raises(InputError, match="column 'code': it looks like an ID") as error:
        prepared(Selection("y", ["code"]), data)
    assert "--categorical code" in for_command(error.value.message)
    for model in forced, "y ~ C(code)":
        with pytest.raises(InputError, match="limit of 10,000"):
            prepared(model, table(y=range(10_001), code=range(10_001)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"features": ["b, A"]}, ["b", "a"]),
        ({"features": ["c,d", "a"]}, ["c,d", "a"]),
        ({"exclude": ["a,b"]}, ["c,d"]),
        ({"features": ["a"], "categorical": ["b"]}, ["a", "C(b)[T.5]"]),
    ],
)
def test_choosing_columns(options, expected):
    data = pd.DataFrame([[5, 1, 2, 3], [6, 4, 5, 6]], columns=["y", "a", "b", "c,d"])
    assert prepared(Selection("y", **options), data).design.terms == expected


def test_a_cluster_is_a_feature_only_if_it_is_named():
    data = DATA[["y", "x", "n"]]
    assert prepared(Y, data, clusters=["n"]).design.terms == ["x"]
    assert prepared(Selection("y", ["x", "n"]), data, clusters=["n"]).design.terms == ["x", "n"]


def test_postcodes_are_categories_unless_stated_otherwise(file):
    path = file("y,zip\n1,10001\n2,10001\n5,02134\n")
    assert prepared(Y, path).design.terms == ["zip[T.10001]"]
    as_numbers = prepared(Selection("y", numeric=["zip"]), path)
    assert as_numbers.training.matrix.tolist() == [[10001], [10001], [2134]]


@pytest.mark.parametrize(
    ("labels", "options", "classes", "values"),
    [
        (["no", "Yes", "Yes", "Yes"], {}, ["no", "Yes"], [0, 1, 1, 1]),
        (pd.Categorical([*"SLSM"], [*"SML"]), {}, [*"SML"], [0, 2, 0, 1]),
        ([True, False, True, True], {}, ["false", "true"], [1, 0, 1, 1]),
        ([1, 0, 1.0, -0.0], {}, ["0", "1"], [1, 0, 1, 0]),
        ([1, -1, 1, -1], {}, ["-1", "1"], [1, 0, 1, 0]),
        ([1, 0, 1, 0], {"classify": False}, None, [1, 0, 1, 0]),
        ([0, 1, 2, 1], {}, None, [0, 1, 2, 1]),
        ([10, 9, 2, 9], {"classify": True}, ["2", "9", "10"], [2, 1, 0, 1]),
        ([0, 0.5, 1, 0.2], {"classify": True, "loss": LOSSES["log_loss"]}, None, [0, 0.5, 1, 0.2]),
        ([0, 1, 1, 0], {"classify": True, "loss": LOSSES["log_loss"]}, ["0", "1"], [0, 1, 1, 0]),
    ],
)
def test_the_target_decides_between_numbers_and_classes(labels, options, classes, values):
    found = prepared(Y, table(y=labels, x=range(4)), **options)
    assert (found.design.classes, found.training.target.tolist()) == (classes, values)


@pytest.mark.parametrize(
    ("labels", "classes", "rows"),
    [
        ("yes ? no -", ["no", "yes"], 2),
        ("0 ? 1 nan", ["0", "1"], 2),
        ("+ ? - 0/0", ["+", "-", "0/0"], 3),
        ("x - - ?", ["-", "x"], 3),
        ("001 002 010 -", ["001", "002", "010"], 3),
    ],
)
def test_a_placeholder_in_the_target_is_a_gap_unless_it_must_be_a_class(
    file, labels, classes, rows
):
    found = prepared(Y, file("y,x\n" + "".join(f"{y},{x}\n" for x, y in enumerate(labels.split()))))
    assert (found.design.classes, found.n_rows) == (classes, rows)


def test_a_categorical_target_may_mix_numbers_and_text(file):
    path, forced = file("y,x\n1,1\n2,2\n3+,3\n"), Selection("y", categorical=["y"])
    design = prepared(forced, path).design
    assert (design.target_name, design.classes, design.terms) == ("y", ["1", "2", "3+"], ["x"])
    with pytest.raises(InputError, match="need a loss for classes"):
        prepared(forced, path, classify=False)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [("+1 -1 1", ["-1", "1"]), ("10 2 1", ["1", "2", "10"]), ("1 2.5 3", None)],
)
def test_whole_libsvm_labels_are_classes(file, labels, classes):
    path = file("".join(f"{label} 1:1\n" for label in labels.split()))
    assert prepared(Selection(), path).design.classes == classes


def test_only_the_libsvm_indices_in_use_become_terms(file):
    design = prepared(Selection(), path := file("1 1:2 2147483647:3\n-1 7:4\n")).design
    assert design.terms == ["1", "7", "2147483647"]
    assert prepared(design.text, path).design == design
    with pytest.raises(InputError, match="is a LIBSVM file"):
        prepared(Y, path)
    rows, known, notes = encoded(design, file("0 0:9 7:5 8:9\n0\n"))
    assert (rows.matrix.tolist(), known) == ([[0, 5, 0], [0, 0, 0]], [True, True])
    assert notes == ["Ignored 2 values at indices not seen in fitting."]
    with pytest.raises(InputError, match="the model was fitted to LIBSVM rows"):
        encoded(design, DATA)


POISSON, LOG_LOSS = LOSSES["poisson"], LOSSES["log_loss"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": ["A", "A"]}, {}, "every row has the class 'A'"),
        ({"y": [np.nan, np.nan]}, {}, "'y': it has no values"),
        ({"y": [1, np.nan]}, {}, "one row to fit"),
        ({"y": ["a", "b"]}, {"classify": False}, "column 'y'"),
        ({"y": pd.to_datetime([1, 2], unit="D")}, {}, "the target holds dates"),
        ({"y": pd.to_datetime([1, 2], unit="D")}, {"classify": False}, "the target holds dates"),
        ({"y": range(20)}, {"classify": True}, "too many distinct values for classes"),
        ({"y": np.linspace(0, 2, 5000)}, {"classify": True, "loss": LOG_LOSS}, "from 0 to 1"),
        ({"y": [3, -1]}, {"loss": POISSON}, "column 'y'.*this loss cannot fit"),
        ({"y": [1, 2], "x": 3}, {}, "no column to predict from. Left out 'x'"),
        ({"y": [1, 2], "w": [1, -1]}, {"weights": "w"}, "column 'w'.*negative"),
        ({"y": [1, 2], "w": [1, 0.5]}, {"frequency": "w"}, "column 'w'.*whole number"),
        ({"y": [1, 2], "w": [1, 2]}, {"exposure": "w"}, "needs a loss with a log link"),
        ({"y": [1, 2], "g": "a"}, {"clusters": ["g"]}, "it holds one cluster"),
        ({"y": [1, 2], "g": [1, 2]}, {"clusters": ["g", "G"]}, "two that differ"),
        ({"y": [1, 2, 3]}, {"holdout": 0.1}, "3 rows cannot be split"),
        ({"y": [1, 2, 3], "x": [1, None, 2], "x (missing)": [1, 2, 3]}, {}, "two terms would be"),
    ],
)
def test_problems_that_cannot_be_posed(columns, options, message):
    with pytest.raises(InputError, match=message):
        prepared(Y, table(**{"x": range(len(columns["y"]))} | columns), **options)


def test_the_target_is_no_feature():
    with pytest.raises(InputError, match="cannot also be a feature"):
        prepared(Selection("y", ["y"]))


def test_held_out_rows_teach_the_terms_nothing():
    squares = np.arange(20.0) ** 2
    found = prepared("y ~ fill(x) + center(x)", table(y=squares, x=squares), holdout=0.25)
    training, held_out = found.training.target, found.held_out.target
    assert (found.n_rows, sorted([*training, *held_out])) == (15, squares.tolist())
    assert found.design.factors[0].fill == np.median(training) != np.median(squares)
    assert found.held_out.matrix[:, 1] == pytest.approx(held_out - training.mean())


def test_the_holdout_keeps_each_class_in_proportion():
    found = prepared(Y, table(y=["a"] * 16 + ["b"] * 4 + ["c"], x=range(21)), holdout=0.25)
    assert sorted(found.held_out.target) == [0, 0, 0, 0, 1]


def test_a_held_out_row_of_an_unseen_category_is_not_scored():
    found = prepared("y ~ g", table(y=range(40), g=[*"abcdefghij", *"z" * 30]), holdout=0.5)
    unknown = 20 - found.held_out.size
    assert unknown == 11 - len(found.design.factors[0].levels) > 0
    assert f"Did not score {unknown} held-out rows" in found.notes[0]


def test_rows_of_weight_zero_change_nothing():
    data = table(y=[*"abaccc"], x=[1, 3, None, 90, 90, 90], w=[1, 2, 1, 0, 0, 0])
    padded = prepared(Y, data, weights="w")
    assert padded.design == prepared(Y, data[:3], weights="w").design
    assert (padded.design.classes, padded.design.factors[0].fill) == (["a", "b"], 2)
    assert padded.warnings == ["Left out 3 rows where 'w' is 0."]


RICH = "y ~ bs(x, df=5) * a + poly(n, 2) + scale(x):size + fill(z)"
RICH += " + cr(z2, df=3, constraints='center')"
GAPPY = DATA.assign(
    z=DATA["my z"].where(DATA.x > 2), z2=DATA["my z"], k=DATA.n % 7, g=np.arange(90) // 6
)
GAPPY.loc[10:22, "y"] = np.nan


def assert_alike(first, second):
    if isinstance(first, dict):
        first, second = list(first.items()), list(second.items())
    if isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_alike(*pair)
    elif isinstance(first, float | np.ndarray):
        np.testing.assert_allclose(first, second, rtol=1e-9, atol=1e-12)
    else:
        assert first == second


def test_a_frequency_stands_for_that_many_rows():
    counted = prepared(RICH, GAPPY, frequency="k")
    repeated = prepared(RICH, GAPPY.loc[GAPPY.index.repeat(GAPPY.k)].reset_index(drop=True))
    assert_alike(asdict(counted.design) | {"frequency": None}, asdict(repeated.design))
    np.testing.assert_equal(counted.training.weights, counted.training.frequency)


@pytest.mark.parametrize("model", [f"{RICH} | g + a:n", "a ~ C(g) * x + I(n > 5):size", Y])
def test_chunks_change_nothing(model):
    options = {"weights": "x", "offset": "log(n)", "clusters": ["g", "a"], "holdout": 0.2}
    whole = prepared(model, GAPPY, **options)
    pieces = prepared(model, GAPPY, Run(memory=20_000, chunk_rows=7, threads=2), **options)
    assert_alike(asdict(whole.design), asdict(pieces.design))
    assert_alike(whole[1:], pieces[1:])


def test_a_sample_of_many_distinct_values_does_not_depend_on_the_chunks(monkeypatch):
    monkeypatch.setattr(transforms, "_MOST_DISTINCT", 40)
    runs = Run(), Run(chunk_rows=7, threads=1)
    first, second = (prepared("y ~ cr(x, df=3)", run=run).design.states for run in runs)
    assert first == second
    assert first["cr(x, df=3)"].knots[1] == pytest.approx(DATA.x.median(), rel=0.3)


def test_large_factors_give_the_same_terms_in_a_sparse_matrix():
    found = prepared("y ~ x * C(g)", data := DATA.assign(g=np.arange(90) % 30))
    dummies = pd.get_dummies(data.g).to_numpy()[:, 1:]
    matrix = np.c_[data.x, dummies, dummies * data[["x"]].to_numpy()]
    assert not found.design.is_dense
    np.testing.assert_array_equal(found.training.matrix, matrix)
    assert found.design.deviations == pytest.approx(matrix.std(axis=0))


def test_absorbed_factors_have_no_terms_and_no_limit():
    rows = np.arange(24_000)
    data = table(
        y=rows, x=rows % 5, firm=rows // 2, year=2000 + rows % 2, a=np.where(rows % 3, "a", "b")
    )
    found = prepared("y ~ 0 + x + a | firm + year:a", data, clusters=["firm", "year"])
    firms, cells = found.design.absorbed
    assert (found.design.terms, found.design.has_intercept) == (["x", "a[T.b]"], True)
    assert (firms.name, len(firms.levels), cells.name) == ("firm", 12_000, "year:a")
    assert cells.levels == ("2000:a", "2000:b", "2001:a", "2001:b")
    np.testing.assert_equal(found.training.absorbed, (rows // 2, 2 * (rows % 2) + (rows % 3 == 0)))
    np.testing.assert_equal(found.training.clusters, (rows // 2, rows % 2))
    assert found.n_clusters == (12_000, 2)
    assert prepared("y ~ x | year^a", data).design.absorbed == (cells,)


def test_labels_with_colons_stay_apart_when_they_are_crossed():
    data = table(y=[1, 2, 3], a=["p:q", "p", "p"], b=["r", "q:r", "q:r"])
    assert len(prepared("y ~ 1 | a:b", data).design.absorbed[0].levels) == 2


def test_exposure_is_a_log_offset():
    data = table(y=[1, 2, 0, 3], x=[1, 2, 3, 4], years=[1, 2, 0, 4])
    found = prepared("y ~ .", data, loss=POISSON, exposure="years", offset="x / 2")
    assert found.training.offset == pytest.approx(np.log([1, 2, 4]) + np.array([0.5, 1, 2]))
    assert found.design.offset_text == "x / 2 + log(years)"
    assert found.warnings == ["Left out 1 row where 'years' is 0."]


def test_under_a_log_link_the_baseline_has_a_positive_target_unless_one_is_named():
    data = table(y=[0, 0, 1, 0, 2, 3], g=[*"aabbcc"])
    assert prepared("y ~ g", data, loss=POISSON).design.terms == ["g[T.a]", "g[T.c]"]
    assert prepared("y ~ g", data).design.baselines == {"g": "a"}
    assert prepared("y ~ C(g, Treatment('a'))", data, loss=POISSON).design.baselines == {"g": "a"}


def test_rows_own_their_arrays():
    data = table(y=np.arange(5.0), x=np.arange(5.0), w=np.arange(1.0, 6))
    rows = prepared("y ~ x", data, weights="w", offset="x").training
    for array in rows.target, rows.weights, rows.offset:
        assert not any(np.shares_memory(array, data[name].to_numpy()) for name in data)


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_design_takes_the_tables_place_on_disk(tmp_path, form):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30_000, 6)), columns=[*"yabcde"])
    data.iloc[7, 1] = np.nan
    getattr(data, f"to_{form}")(path := tmp_path / "data", index=False)
    with Run(memory=10**5, threads=1) as run, open_source(path, run=run) as source:
        rows = prepare(Request("y ~ ."), source).training
        assert 0.9 < next(run._spills)._file.seek(0, 2) / sum(map(size_of, rows)) < 1.5
