import json
import pickle
from dataclasses import replace
from datetime import datetime, time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formula_helpers import DATA, encoded, prepared
from pydantic import TypeAdapter

from surestep._core import InputError
from surestep._formulas import Design, design_from_version_2
from surestep._passes import Run

TOWNS = pd.DataFrame(
    {"y": [1, 2, 3, 4], "x": [1, 2, 3, 10], "town": ["Aarau", "Zug", "Zug", "Zug"]}
)
NEW = pd.DataFrame({"x": [2, 2, None, 2], "town": ["Zug", "Sion", "Zug", None]})
ADAPTER = TypeAdapter(Design)


def test_a_row_that_the_model_does_not_know_is_marked_and_counted():
    design = prepared("y ~ x * town", TOWNS).design
    _, known, notes = encoded(design, NEW, run=Run(chunk_rows=1, threads=1))
    assert known == [True, False, False, False]
    advice = ": no prediction. unseen='average' gives the average effect."
    assert sorted(notes) == [
        f"'town' has 1 missing value{advice}",
        f"'town' has 1 row with a category not seen in fitting, such as 'Sion'{advice}",
        f"'x' has 1 missing value{advice}",
    ]


def test_the_average_is_the_factors_whatever_its_baseline():
    rows, known, _ = encoded(prepared("y ~ x * town", TOWNS).design, NEW, "average")
    assert all(known)
    assert rows.matrix.tolist() == [[2, 1, 2], [2, 0.75, 1.5], [4, 1, 4], [2, 0.75, 1.5]]


def test_the_average_of_a_spline_or_a_large_factor_is_that_of_its_terms():
    design = prepared("y ~ bs(x, df=4) + C(g)", DATA.assign(g=np.arange(90) % 40)).design
    rows, _, _ = encoded(design, pd.DataFrame({"x": [np.nan], "g": [99]}), "average")
    assert rows.matrix[0] == pytest.approx(design.means)


@pytest.mark.parametrize(
    ("row", "message"), [(1, "'Sion' was not seen"), (2, "'x': it is missing")]
)
def test_unknown_rows_can_be_refused(row, message):
    with pytest.raises(InputError, match=message):
        encoded(prepared("y ~ x * town", TOWNS).design, NEW.iloc[[0, row]], "refuse")


def test_a_gap_that_the_formula_fills_is_known():
    data = pd.concat([TOWNS, pd.DataFrame({"y": [5]})], ignore_index=True)
    rows, known, _ = encoded(
        prepared("y ~ fill(x) + fill(town)", data).design, NEW.drop(1), "refuse"
    )
    assert all(known)
    assert rows.matrix.tolist() == [[2, 0, 1, 0], [2.5, 1, 1, 0], [2, 0, 0, 1]]


def test_an_unseen_absorbed_level_has_the_code_minus_one():
    design = prepared("y ~ 1 | town", TOWNS).design
    for unseen, expected in ("none", [True, False, True, False]), ("average", [True] * 4):
        rows, known, _ = encoded(design, NEW, unseen)
        assert (rows.absorbed[0].tolist(), known) == ([1, -1, 1, -1], expected)


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        (["10001", "02134"], ["10001.0", "2134"]),
        (["Bern", "Zug"], ["BERN", "zug"]),
        ([Decimal("1.000"), Decimal("2.500")], ["1", "2.5"]),
        ([Decimal("1.10"), Decimal("2.50")], ["1,1", "2,5"]),
        ([time(9, 30), time(9, 30, 0, 500_000)], ["9:30", "09:30:00.500"]),
        ([datetime(2024, 1, 31), datetime(2024, 2, 1, 6)], ["31/01/2024", "2024-02-01T06:00:00Z"]),
        ([False, True], ["0", "1"]),
        ([False, True], ["f", "t"]),
    ],
)
def test_fitted_categories_match_their_text(tmp_path, typed, written):
    found = prepared("y ~ C(x)", pl.DataFrame({"y": [5, 6], "x": typed}))
    (path := tmp_path / "t.csv").write_text("y;x\n5;{}\n6;{}\n".format(*written))
    rows, known, _ = encoded(found.design, path)
    assert (rows.matrix.tolist(), known) == (found.training.matrix.tolist(), [True, True])


def test_codes_that_are_nearly_one_number_stay_apart(tmp_path):
    (path := tmp_path / "t.csv").write_text(f"y,x\n0,0\n1,3.1\n2,3.10\n3,{2**60}\n")
    design = prepared("y ~ C(x)", path).design
    path.write_text(f"x\n3.10\n3.100\n{2**60 + 1}\n")
    rows, known, _ = encoded(design, path)
    assert (rows.matrix[0].tolist(), known) == ([0, 1, 0], [True, False, False])


def test_a_comparison_is_known_for_any_category():
    rows, known, _ = encoded(prepared("y ~ I(town == 'Aarau')", TOWNS).design, NEW)
    assert (rows.matrix[:3, 0].tolist(), known) == ([0, 0, 0], [True, True, True, False])


def test_new_targets_come_with_their_weights():
    design = prepared("town ~ y", TOWNS, weights="x").design
    rows, known, _ = encoded(design, NEW.assign(y=1), with_target=True)
    assert (rows.target[0], rows.weights[0], known) == (1, 2, [True, False, False, False])
    assert encoded(design, TOWNS.drop(columns="x"), with_target=True)[0].weights is None


@pytest.mark.parametrize(
    ("values", "is_far"),
    [
        ([0.05, 0.08, None], True),
        ([500, 200], True),
        ([500, 5], False),
        ([11, 15], False),
        ([0.5], False),
    ],
)
def test_a_whole_column_far_outside_the_fitted_range_is_noted(values, is_far):
    design = prepared("y ~ log(x)", TOWNS).design
    notes = encoded(design, pd.DataFrame({"x": values}), run=Run(chunk_rows=1, threads=1))[2]
    note = "All of 'x' lies far outside the fitted range, 1 to 10. Is it in other units?"
    assert (note in notes) == is_far


def test_a_spline_notes_the_rows_beyond_its_knots():
    notes = encoded(prepared("y ~ bs(x, df=4)").design, pd.DataFrame({"x": [5, 50]}))[2]
    assert notes == ["'bs(x, df=4)' has 1 row outside the fitted range: extrapolated."]


def test_a_design_is_plain_data():
    formula = "log(x) ~ cr(y, df=3, constraints='center') * a + poly(n, 2) + I(a == 'b'):y | size:n"
    found = prepared(formula, offset="scale(n)")
    stored = ADAPTER.dump_json(found.design, exclude_defaults=True)
    for design in ADAPTER.validate_json(stored), pickle.loads(pickle.dumps(found.design)):
        assert design == found.design
        np.testing.assert_equal(encoded(design, DATA, with_target=True)[0], found.training)


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d.update(inputs=[]),
        lambda d: d.update(products=[[[7, False]]]),
        lambda d: d.update(products=[[[0, False]] * 2_000]),
        lambda d: d.update(products=[[[1, False]] * 3] * 9, means=[1]),
        lambda d: d.update(states={}),
        lambda d: d.update(indices=[3, 2]),
        lambda d: d["states"].update({"bs(x, df=3)": {"knots": [1]}}),
        lambda d: d["states"].update({"bs(x, df=3)": {}}),
        lambda d: d["states"].update({"bs(x, df=3)": {"knots": [1] * 10_000}}),
        lambda d: d["factors"][0].update(width=10**9),
        lambda d: d["factors"][1].update(levels=[], means=[]),
        lambda d: d["factors"][1].update(levels=["a", "a", "b"]),
        lambda d: d["factors"][1].update(name="a" * 10**6) or d.update(products=[[[1, False]] * 9]),
        lambda d: d["inputs"][1].update(kind="category"),
    ],
)
def test_a_damaged_design_gets_a_message(damage):
    document = ADAPTER.dump_python(prepared("y ~ bs(x, df=3) + a").design, mode="json")
    damage(document)
    with pytest.raises(ValueError, match=r"validation error|cannot use|should have"):
        encoded(ADAPTER.validate_python(document), DATA)


def test_the_formula_and_the_names_are_only_shown():
    found, code = prepared("y ~ log(x)"), "open('ran', 'w')"
    design = replace(
        found.design, text=code, factors=(replace(found.design.factors[0], name=code),)
    )
    np.testing.assert_equal(encoded(design, DATA)[0].matrix, found.training.matrix)


# Each case holds a file's features as version 2 wrote them, and the matrix that it made of `rows`.
OLD = json.loads((Path(__file__).parent / "fixtures/features-v2.json").read_text())


@pytest.mark.parametrize("case", OLD["cases"], ids=lambda case: case["terms"][0])
def test_the_features_of_version_2_keep_their_terms_and_values(case):
    design = ADAPTER.validate_json(ADAPTER.dump_json(design_from_version_2(case["document"])))
    data = pd.DataFrame(OLD["rows"]).astype({"day": "datetime64[s]"})
    rows, known, _ = encoded(design, data, with_target=True)
    assert (design.terms, all(known)) == (case["terms"], True)
    np.testing.assert_allclose(rows.matrix, case["matrix"], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(rows.target, case["target"], rtol=1e-9)
    assert rows.offset == (case["offset"] and pytest.approx(case["offset"]))


def test_version_2_has_a_median_but_no_average_category():
    size = {"name": "x", "kind": "number", "fill": 7.0, "missing_term": False}
    town = {"name": "town", "kind": "category", "baseline": "Aarau", "categories": ["Zug"]}
    design = design_from_version_2(
        {"target": "y", "features": [size, town | {"missing_term": True}]}
    )
    assert encoded(design, NEW)[1] == [True, False, False, True]
    assert encoded(design, NEW.drop(1), "average")[0].matrix[1].tolist() == [7, 1, 0]
    with pytest.raises(InputError, match="holds no average for 'town'"):
        encoded(design, NEW, "average")


def test_version_2s_indices():
    design = design_from_version_2(
        {"target": None, "features": [{"kind": "libsvm", "indices": [1, 7]}]}
    )
    assert design.terms == ["1", "7"]


@pytest.mark.parametrize(
    "features", [3, [{}], [{"kind": "number", "name": 3}], [{"kind": "formula"}]]
)
def test_damaged_features_of_version_2_get_a_message(features):
    with pytest.raises(InputError):
        design_from_version_2({"target": "y", "features": features})
