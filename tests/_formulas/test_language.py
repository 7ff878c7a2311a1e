from dataclasses import replace

import formulaic
import numpy as np
import pandas as pd
import pytest
from formula_helpers import DATA, prepared, terms_of

from surestep._core import InputError
from surestep._passes import Run


def assert_is_formulaics(right, **options):
    _, theirs = formulaic.model_matrix(f"y ~ {right}", DATA)
    ours = prepared(f"y ~ {right}", **options)
    start = int(ours.design.has_intercept)
    assert ["Intercept"] * start + ours.design.terms == list(theirs), right
    np.testing.assert_allclose(ours.training.matrix, theirs.iloc[:, start:], atol=1e-12)


@pytest.mark.parametrize(
    "right",
    [
        "x * a + C(n)",
        "a * C(n) * size",
        "0 + a + size",
        "a:size + x:a - 1",
        "a / x + n + C(n):x",
        "(x + n + a) ** 2 - x:n",
        "(x + n) / a + a / size",
        "log(x) + np.sqrt(x):`my z` + I(-x**2 / (1+n)) + {x % 2} + I(`my z` * 2.50) + log(`n`)",
        'Q("my z") + C(n // 3):a',
        "bs(x, df=5):a + poly(`my z`, 3) + center(n) + scale(log(x)) + poly(center(x), 2)",
        "cr(x, df=4, constraints='center') + bs(n, knots=[5], degree=1)",
        "cc(x, df=4, constraints='center') + cr(n, df=2, constraints='center')",
        "cr(x, knots=[3, 5], lower_bound=0, constraints='center') + bs(`my z`, 6, upper_bound=5)",
        "C(a, Treatment('b')) + C(n, levels=[30, 2, 4, 10])",
        ".",
    ],
)
@pytest.mark.parametrize("chunk_rows", [90, 31])
def test_the_terms_are_formulaics(right, chunk_rows):
    assert_is_formulaics(right, run=Run(chunk_rows=chunk_rows, threads=1))


def test_drawn_formulas_are_expanded_and_coded_as_formulaic_does():
    rng = np.random.default_rng(0)

    def drawn(depth):
        if not depth or rng.random() < 0.2:
            return rng.choice(["x", "a", "size", "C(n)", "log(x)"])
        left, sign, right = drawn(depth - 1), rng.choice([*"++::*/^"]), drawn(depth - 1)
        if sign == "^":
            return f"({left} + {right} + x + a) ** {rng.integers(2, 4)}"
        return rng.choice(["({} {} {})", "{} {} {}"]).format(left, sign, right)

    for _ in range(40):
        assert_is_formulaics(rng.choice(["", "0 + "]) + drawn(3))


def test_a_basis_that_sums_to_one_gives_way_to_the_intercept():
    assert terms_of("y ~ cr(x, df=4)").shape[1] == 3
    assert terms_of("y ~ 0 + cr(x, df=4)").sum(axis=1).to_numpy() == pytest.approx(1)
    assert terms_of("y ~ bs(x, df=5, include_intercept=True) + cc(n, df=3)").shape[1] == 4 + 2


def test_a_lone_category_has_no_term():
    found = prepared("y ~ x * a", DATA.assign(a="same"))
    assert found.design.terms == ["x"]
    assert found.notes == ["'a' has one category throughout, so it explains nothing."]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x > 3 & x < 7", DATA.x.between(3, 7)),
        ("x > 3 && x < 7 || n == 2", DATA.x.between(3, 7) | (DATA.n == 2)),
        ("n == 2 | a == 'b' & x > 5", (DATA.n == 2) | ((DATA.a == "b") & (DATA.x > 5))),
        ("!x > 3 & a != 'C'", (DATA.x <= 3) & (DATA.a != "C")),
        ("~(x > 3) & (a == 'B')", (DATA.x <= 3) & (DATA.a == "b")),
        ("(a != 'C') & (2 < x <= 5)", (DATA.a != "C") & DATA.x.between(2, 5)),
    ],
)
def test_logic_means_what_it_does_in_r(text, expected):
    assert terms_of(f"y ~ I({text})").to_dict("list") == {f"I({text})": expected.tolist()}


@pytest.mark.parametrize("right", ["{}", "{}:x", "{} * a", "0 + {}", "x + {}:a"])
def test_a_comparison_is_a_factor_as_a_boolean_column_is(right):
    data = DATA.assign(high=DATA.n > 5)
    ours, theirs = (terms_of("y ~ " + right.format(each), data) for each in ("I(n > 5)", "high"))
    np.testing.assert_array_equal(ours, theirs)


def test_dates_and_rs_truths_can_be_compared():
    data = DATA.assign(day=pd.date_range("2020-01-01", periods=90), high=DATA.n > 5)
    found = terms_of("y ~ I(day > '2020-01-10') + I(high == TRUE) + I(high != FALSE & x > 5)", data)
    expected = [np.arange(90) >= 10, data.high, data.high & (data.x > 5)]
    np.testing.assert_array_equal(found.T, expected)


def test_a_zero_after_the_bar_absorbs_nothing():
    assert prepared("y ~ a | 0").design.terms == prepared("y ~ a").design.terms
    assert not prepared("y ~ 0 + a | 0").design.has_intercept


def test_awkward_names():
    data = DATA.rename(columns={"x": "Sepal.Length", "n": "class", "a": "a & b", "size": 1})
    found = terms_of("y ~ log(Sepal.Length) + class + I(`a & b` == 'b') + `1`", data)
    assert list(found) == ["log(Sepal.Length)", "class", "I(`a & b` == 'b')", "1[T.M]", "1[T.L]"]
    assert found["class"].tolist() == DATA["n"].tolist()


def test_a_columns_name_is_never_an_expression():
    names = {
        "log(x)": DATA["n"],
        "`); print('": DATA["my z"],
        "1": DATA.x**2,
        "\u00b5|g": DATA.x**3,
    }
    data = DATA[["y", "x"]].assign(**names)
    assert terms_of("y ~ .", data).to_numpy() == pytest.approx(data.iloc[:, 1:].to_numpy())


@pytest.mark.parametrize("gone", ["`my z`", "Q('my z')", "`MY Z`", "(`my z` + y)"])
def test_a_minus_removes_a_column_however_it_is_written(gone):
    assert prepared(f"y ~ . - {gone} - a - size").design.terms == ["x", "n"]


def test_a_dot_leaves_out_the_columns_that_have_other_roles():
    found = prepared("log(x) ~ . | a", weights="n", offset="2 * y", clusters=["size"])
    assert found.design.terms == ["my z"]


def test_the_left_side_is_arithmetic():
    target = prepared("log(x) - y / 2 ~ a").training.target
    assert target == pytest.approx(np.log(DATA.x) - DATA.y / 2)
    assert prepared("x > 5 ~ a").design.classes == ["0", "1"]
    assert prepared("a == 'b' ~ x").training.target.tolist() == (DATA.a == "b").tolist()
    for left in ("`my z`", "Q('my z')", "my z"):
        assert prepared(f"{left} ~ a").design.target_name == "my z"


@pytest.mark.parametrize("left", ["log(x)", "np.log10(x)", "log(x + 1)", "log1p(x)", "sqrt(2 + x)"])
def test_the_left_side_can_be_undone(left):
    found = prepared(f"{left} ~ a")
    assert found.design.target_inverse(found.training.target) == pytest.approx(DATA.x)
    assert prepared("x / n ~ a").design.target_inverse is None


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y", "it needs two sides"),
        ("y ~ x +", "cannot read the formula.*ends too soon"),
        ("y ~ log(x", "not closed"),
        ("y ~ my z", "'z' is out of place.*backticks"),
        ("y ~ x | a | n", r"'\|' is out of place"),
        ("y ~ x | log(n)", "only categories can be absorbed"),
        ("y ~ xx", "did you mean 'x'"),
        ("y ~ . - laek", "laek"),
        ("y ~ . - C(n)", r"no term 'C\(n\)' to remove"),
        ("y ~ x + y", "'y' cannot be predicted from itself"),
        ("log(x) ~ a:X", r"'log\(x\)' cannot be predicted from itself"),
        ("y ~ I(a > 'b')", "text takes only == or !="),
        ("y ~ I(x > '2020-13-01')", "month must be"),
        ("y ~ as.factor(n)", r"write C\(x\)"),
        ("y ~ I(a %in% c('a', 'b'))", r"write I\(a == 'p' \| a == 'q'\)"),
        ("y ~ I(n %% 2)", r"I\(x % 2\)"),
        ("y ~ c.x##i.n", r"x \* C\(g\)"),
        ("y ~ 0", "no term and no intercept"),
        ("y ~ I(x ^ 2)", r"a power with \*\*"),
        ("y ~ x + x^2", r"a power as I\(x \*\* 2\)"),
        ("y ~ 2:x", r"inside I\(\)"),
        ("y ~ I(~x > 3)", "parentheses"),
        ("y ~ offset(x)", "offset="),
        ("y ~ log(n - 2)", r"row \d+, column 'n': log\(n - 2\) has no finite value"),
        ("log(y) ~ x", r"log\(y\) has no finite value"),
        ("x ~ I(log(y) > 0)", "no finite value"),
        ("y ~ I(x + 9 ** 9 ** 9)", "no finite value"),
        ("y ~ log(a)", "'a': 'b' is not a number"),
        ("y ~ I(a == 'd')", "'a' has no 'd'"),
        ("y ~ C(a, Treatment('d'))", "no 'd' to be the baseline"),
        ("y ~ C(a, Sum)", "the only contrast is Treatment"),
        ("y ~ poly(x, 10 ** 9)", "an option must be a number"),
        ("y ~ poly(n, 4)", "too few distinct values"),
        ("y ~ bs(x, df=1000000000)", "the limit is 100 terms"),
        ("y ~ bs(x, df=2)", "at least 3"),
        ("y ~ bs(x, knots=[20])", "a range that holds its knots"),
        ("y ~ log(bs(x, df=4))", "cannot be inside"),
        ("y ~ x + fill(x)", "two terms would be named 'x'"),
        ("n ~ C(x):C(y):C(`my z`)", "the limit is 100,000"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(InputError, match=message):
        prepared(formula)


WIDE = pd.DataFrame(np.random.default_rng(0).random((5, 41))).add_prefix("x")


@pytest.mark.parametrize(
    "right",
    [
        ". ** 40",
        "*".join(WIDE.columns[1:]),
        ":".join(f"C({name})" for name in WIDE.columns[1:]),
        "(" * 5_000 + "x1" + ")" * 5_000,
        "I(" + "-" * 900 + "x1)",
        "log(" * 300 + "x1" + ")" * 300,
        "x1 + " * 100_000 + "x1",
    ],
    ids=range(7),
)
def test_a_formula_past_a_limit_is_refused(right):
    with pytest.raises(InputError, match=r"limit|over"):
        prepared(f"x0 ~ {right}", WIDE)


def test_work_does_not_double_with_each_power_or_comparison():
    assert prepared("x0 ~ (x1 + x2) ** 40", WIDE).design.terms == ["x1", "x2", "x1:x2"]
    nested = "0 < (" * 28 + "x1 - 0.5" + ") < 2" * 28
    assert terms_of(f"x0 ~ I({nested})", WIDE).iloc[:, 0].tolist() == (WIDE.x1 > 0.5).tolist()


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


@pytest.mark.parametrize("code", CODE)
def test_code_is_refused(code, tmp_path, monkeypatch):
    design = prepared("y ~ log(x)").design
    monkeypatch.chdir(tmp_path)
    for formula in (f"y ~ {code}", f"{code} ~ x"):
        with pytest.raises(InputError, match="cannot"):
            prepared(formula)
    with pytest.raises(InputError, match="cannot use"):
        replace(design, factors=(replace(design.factors[0], expression=code),))
    assert not list(tmp_path.iterdir())
