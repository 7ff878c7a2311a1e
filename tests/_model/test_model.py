import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import surestep

FIXTURES = Path(__file__).parents[1] / "_io" / "fixtures"


def test_a_frame_of_either_kind_and_a_file_give_one_model(people, tmp_path):
    data = people.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(people["firm"], "D"))
    data = data.assign(x=data["x"].mask(data.index % 50 == 0), rich=data["wage"] > 9)
    data.to_csv(path := tmp_path / "people.csv", sep=";", decimal=",", index=False)
    polars = pl.read_csv(path, separator=";", decimal_comma=True, try_parse_dates=True)
    first, *others = (
        surestep.fit("y ~ x + town + day + rich", each) for each in (data, polars, path)
    )
    assert "Left out 16 rows with a gap in 'x'." in first.summary()
    assert list(first.tidy()) == [
        "fit",
        "term",
        "estimate",
        "std_error",
        "lower",
        "upper",
        "p_value",
    ]
    expected = first.tidy().replace("rich[T.True]", "rich[T.true]")
    for other in others:
        pd.testing.assert_frame_equal(
            other.tidy().replace("rich[T.True]", "rich[T.true]"), expected
        )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(wage) ~ bs(x, df=4) * town + poly(z, 2) + scale(years)", {"quantile": [0.1, 0.9]}),
        ("cost ~ cr(x, df=3, constraints='center') - 1", {"power": 1.2, "offset": "log(years)"}),
        ("y ~ 1", {"loss": "huber"}),
        ("town ~ x", {"cluster": "firm", "holdout": 0.2}),
    ],
)
def test_a_saved_or_pickled_model_is_the_same(people, tmp_path, formula, options):
    model = surestep.fit(formula, people, **options)
    model.save(tmp_path / "model.json")
    for copy in (surestep.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        assert copy.tidy().equals(model.tidy())
        # A few rows, so that nothing may be learned from them again.
        assert list(copy.predict(people[:3]).ravel()) == pytest.approx(
            list(model.predict(people)[:3].ravel())
        )
        if "quantile" in options:
            assert (copy.predict_interval(people) == model.predict_interval(people)).all()


def test_a_version_1_file_opens_as_a_model():
    model = surestep.load(FIXTURES / "model-v1.json")
    new = pl.DataFrame({"town": ["Zürich"], "area": [50], "listed": ["2024-10-12"]})
    assert model.predict(new).tolist() == [[1701, 2452]]
    assert re.search(r"\narea +20 +25\n", model.summary())
    assert model.tidy()["std_error"].isna().all()
    assert model.plot().axes
    with pytest.raises(ValueError, match="fit again with this release"):
        model.predict_interval(new)


def test_a_stored_formula_predicts_as_it_did():
    model = surestep.load(FIXTURES / "model-v2-formula.json")
    new = pl.DataFrame({"area": [50], "age": [10], "town": ["Zug"], "rooms": [2]})
    assert model.predict(new)[0] == pytest.approx([6.184239, 6.993881])
    assert model.predict_interval(new, 0.6)[0] == pytest.approx([6.024769, 7.153351])


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes"), ("01", "02")])
def test_classes_come_back_as_they_went_in(people, labels):
    data = people.assign(owns=np.array(labels)[people["owns"]])
    model = surestep.fit("owns ~ x", data, "log_loss")
    assert [(each, type(each)) for each in model.classes.tolist()] == [(x, type(x)) for x in labels]
    assert model.predict(pl.DataFrame({"x": [-9, 9]})).tolist() == list(labels)


def test_new_gaps_and_categories_warn_or_are_refused(people):
    model = surestep.fit("y ~ x + town", people)
    new = pd.DataFrame({"x": [None, 2], "town": ["Zug", "Sion"]})
    filled = pd.DataFrame({"x": [people["x"].median(), 2], "town": ["Zug", "Bern"]})
    with pytest.warns(UserWarning, match="filled with the median|'Sion'") as caught:
        assert model.predict(new) == pytest.approx(model.predict(filled, strict=True))
    assert len(caught) == 2
    for row, message in enumerate(["'x': '' is a gap", "'Sion' is a category not seen"]):
        with pytest.raises(ValueError, match=message):
            model.predict(new[row : row + 1], strict=True)


def test_every_row_of_a_frame_is_predicted_even_a_total(people):
    new = pd.DataFrame({"name": [*"abcde", "Total"], "x": [1, 2, 3, 4, 5, 15]})
    assert surestep.fit("y ~ x", people).predict(new).shape == (6,)


def test_a_large_factor_takes_one_line(people):
    model = surestep.fit("y ~ x + town + C(firm)", people)
    assert re.search(r"town\[T.Zug\] .*\nC\(firm\) +39 terms\n", model.summary())
    assert len(model.tidy()) == 43


def test_a_quantile_is_scored_by_its_own_loss():
    data = pl.DataFrame({"y": [1, 2, 6, 11, 12, 16], "x": [0, 0, 0, 1, 1, 1]})
    with pytest.warns(UserWarning, match="fewer than 5 rows"):
        summary = surestep.fit("y ~ x", data, quantile=0.5).summary()
    assert re.search(
        r"pinball_loss +coverage +pseudo_r2\nquantile 0.5 +0.833333 .* 0.666667", summary
    )
    assert " r2" not in summary


def test_the_users_words_stay_words(people, tmp_path):
    label = "<script>$\\nope$\x1b[31m"
    model = surestep.fit("y ~ town", people.replace("Zug", label), quantile=[0.3, 0.7])
    page = model.summary()
    assert repr(page) == str(page)
    assert "\x1b" not in page
    assert "&lt;script&gt;" in page._repr_html_()
    assert "<script" not in page._repr_html_()
    assert model.plot(tmp_path / "plot.svg")._repr_png_().startswith(b"\x89PNG")


def test_the_plot_shows_each_quantile_with_its_band(people):
    model = surestep.fit("y ~ x + z", people, quantile=[0.9, 0.1, 0.5])
    [axes], x = model.plot(terms=["x"]).axes, model.tidy().query("term == 'x'").sort_values("fit")
    assert axes.lines[0].get_xydata() == pytest.approx(np.c_[[0.1, 0.5, 0.9], x["estimate"]])
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {*x["lower"], *x["upper"]}


def test_messages_name_keywords_that_work(tmp_path):
    (path := tmp_path / "data.csv").write_text("y;x\n" + "1;1,234\n2;5\n" * 10 + "4;-9\n" * 5)
    with pytest.raises(ValueError, match="pass decimal='point' or decimal='comma'"):
        surestep.fit("y ~ x", path)
    assert "Left out 5 rows" in surestep.fit("y ~ x", path, decimal="comma", missing=-9).summary()
    with pytest.raises(TypeError, match="'quantiles'"):
        surestep.fit("y ~ x", path, quantiles=[0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "poisson"}, r"row \d+, column 'y': '-.* must be 0 or positive"),
        ({"loss": "pinball"}, "loss must be one of"),
        ({"quantile": 90}, "quantile must be between 0 and 1"),
        ({"loss": "gamma", "power": 1.5}, "power goes with loss='tweedie'"),
        ({"cluster": "frim"}, "did you mean 'firm'"),
        ({"offset": "bs(x, df=4)"}, "one number for each row"),
        ({"bootstrap": 1}, "from 20"),
    ],
)
def test_bad_options_are_refused(people, options, message):
    with pytest.raises(ValueError, match=message):
        surestep.fit("y ~ x", people, **options)
