import builtins
import json
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import surestep
from surestep._columns.dialect import Dialect
from surestep._core import InputError
from surestep._encoding.dataset import prepare
from surestep._encoding.formula.parsing import FormulaText
from surestep._encoding.selection import Selection
from surestep._io.reading import read

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": RNG.normal(size=90),
        "x": RNG.uniform(1, 9, 90),
        "my z": RNG.normal(size=90),
        "a": RNG.choice(["b", "a", "C"], 90),
        "n": RNG.choice([2, 10, 30, 4], 90),
        "size": pd.Categorical(RNG.choice([*"SML"], 90), [*"SML"]),
    }
)


def dataset(formula, data=DATA, **options):
    text = FormulaText(formula)
    return prepare(
        read(data, [], Dialect()), text.target, selection=Selection(formula=text), **options
    )


def design(formula, data=DATA):
    found = dataset(formula, data)
    matrix = sparse.csr_matrix(found.training.matrix).toarray()
    return pd.DataFrame(matrix, columns=found.features[0].terms)


@pytest.mark.parametrize(
    "terms",
    [
        "x * a + C(n)",
        "a * C(n) * size",
        "0 + a + size",
        "a:size + x:a",
        "a / x + n + C(n):x",
        "(x + n + a) ** 2 - x:n",
        "log(x) + np.sqrt(x):`my z` + I(-x ** 2 / (1 + n)) + {x % 2} + Q('my z')",
        "bs(x, df=5):a + poly(`my z`, 3) + center(n) + scale(log(x))",
        "cr(x, df=4, constraints='center') + bs(n, knots=[5], degree=1)",
        "C(a, Treatment('b')) + C(n, levels=[30, 2, 4, 10])",
        ".",
    ],
)
def test_the_terms_are_formulaics(terms):
    _, theirs = formulaic.model_matrix(f"y ~ {terms}", DATA)
    theirs = theirs.drop(columns="Intercept", errors="ignore")
    pd.testing.assert_frame_equal(
        design(f"y ~ {terms}"), theirs, check_dtype=False, check_frame_type=False
    )


def test_a_basis_that_sums_to_one_gives_way_to_the_intercept():
    assert design("y ~ cr(x, df=4)").shape[1] == 3
    assert design("y ~ 0 + cr(x, df=4)").sum(axis=1).to_numpy() == pytest.approx(1)


def test_a_lone_category_has_no_term():
    assert list(design("y ~ x * a", DATA.assign(a="same"))) == ["x"]


def test_comparisons_and_awkward_names():
    data = DATA.rename(columns={"x": "Sepal.Length", "n": "class"})
    found = design("y ~ I((a != 'C') & (2 < Sepal.Length <= 5)) + class", data)
    assert found.iloc[:, 0].tolist() == ((DATA["a"] != "C") & DATA["x"].between(2, 5)).tolist()
    assert found["class"].tolist() == DATA["n"].tolist()


def test_a_columns_name_is_never_an_expression():
    data = DATA[["y", "x"]].assign(**{"log(x)": DATA["n"], "`); print('": DATA["my z"]})
    assert design("y ~ .", data).to_numpy() == pytest.approx(data.iloc[:, 1:].to_numpy())


def test_the_left_side_is_arithmetic():
    assert dataset("log(x) - y / 2 ~ a").training.target == pytest.approx(
        np.log(DATA.x) - DATA.y / 2
    )
    assert dataset("x > 5 ~ a").target.classes == ["0", "1"]
    assert dataset("`my z` ~ a").target_name == "my z"


def test_knots_come_from_the_fitted_rows_alone():
    found = dataset("y ~ x + center(x)", holdout=0.5)
    [x, centred], held_out = found.training.matrix.T, found.held_out.matrix
    assert centred.mean() == pytest.approx(0)
    assert held_out[:, 1] == pytest.approx(held_out[:, 0] - x.mean())


def test_a_spline_warns_beyond_its_knots():
    with pytest.warns(UserWarning, match="1 row outside the fitted range"):
        surestep.fit("y ~ bs(x, df=4)", DATA).predict(pd.DataFrame({"x": [5, 50]}))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "it needs two sides"),
        ("y ~ x +", "cannot read the formula"),
        ("y ~ x | a", r"write fixed effects as \+ C"),
        ("y ~ xx", "did you mean 'x'"),
        ("y ~ I(x ^ 2)", r"a power with \*\*"),
        ("y ~ x + x^2", r"a power as I\(x \*\* 2\)"),
        ("y ~ 2:x", r"inside I\(\)"),
        ("y ~ offset(x)", "--offset"),
        ("y ~ log(n - 2)", r"row \d+, column 'n': '2'.* where log\(n - 2\) has no finite value"),
        ("log(y) ~ x", r"where log\(y\) has no finite value"),
        ("y ~ I(log(y) > 0)", "no finite value"),
        ("y ~ I(x + 9 ** 9 ** 9)", "no finite value"),
        ("y ~ log(a)", r"is not a number.*C\(\)"),
        ("y ~ I(a == 'd')", "'a' has no 'd'"),
        ("y ~ C(a, Treatment('d'))", "no 'd' to be the baseline"),
        ("y ~ C(a, Sum)", "the only contrast is Treatment"),
        ("y ~ poly(x, 10 ** 9)", "an option must be a number"),
        ("y ~ bs(x, df=1000000000)", "the limit is 100 terms"),
        ("y ~ bs(x, df=2)", "must be greater than"),
        ("y ~ C(x):C(y):C(`my z`)", "the limit is 100,000"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(InputError, match=message):
        dataset(formula)


CODE = [
    "open('ran', 'w')",
    "__import__('pathlib').Path('ran').touch()",
    "np.save('ran', x)",
    "x.tofile('ran')",
    "log(x, out=open('ran', 'w'))",
    "bs(x, df=open('ran', 'w'))",
    "C(open('ran', 'w'))",
    "C(x, Treatment(open('ran', 'w')))",
    "I([open('ran', 'w') for _ in x])",
    "I((lambda: open('ran', 'w'))())",
    'Q(f\'{open("ran", "w")}\')',
]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A model file's document, in an empty folder that no test may add to."""
    monkeypatch.chdir(tmp_path)
    surestep.fit("y ~ log(x) + bs(n, df=3)", DATA, offset="x / 9").save(path := tmp_path / "m.json")
    yield json.loads(path.read_text())
    assert list(tmp_path.iterdir()) == [path]


def opened(document):
    Path("m.json").write_text(json.dumps(document))
    return surestep.load("m.json")


def test_code_is_refused_in_a_formula_and_in_a_model_file(saved):
    for code in CODE:
        for formula in (f"y ~ {code}", f"{code} ~ x"):
            with pytest.raises(ValueError, match="cannot"):
                surestep.fit(formula, DATA)
        for part, name in [(saved["features"][0], "log(x)"), (saved["offset"], "x / 9")]:
            part["factors"][name]["expression"] = code
            with pytest.raises(ValueError, match=r"m\.json is damaged: cannot use"):
                opened(saved)
            part["factors"][name]["expression"] = name


def test_a_model_files_other_text_is_only_shown(saved, monkeypatch):
    expected, formula = opened(saved).predict(DATA), saved["features"][0]
    formula["text"] = saved["target"] = f"C({CODE[0]}) ~ {CODE[0]}"
    formula["factors"][CODE[0]] = formula["factors"].pop("log(x)")
    formula["products"][0] = {CODE[0]: False}
    monkeypatch.setattr(builtins, "eval", None)
    model = opened(saved)
    assert model.predict(DATA).tolist() == expected.tolist()
    assert CODE[0] in model.summary()


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": []},
        {"products": [{"z": False}]},
        {"states": {}},
        {"states": {"bs(n, df=3)": {"knots": [1]}}},
    ],
)
def test_a_damaged_formula_gets_a_message(saved, change):
    saved["features"][0] |= change
    with pytest.raises(ValueError, match=r"is damaged|cannot use|should have"):
        opened(saved).predict(DATA)
