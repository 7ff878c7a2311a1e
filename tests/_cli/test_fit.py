import gzip
import json
import math
import re
from pathlib import Path

import pytest
from matplotlib.image import imread
from sklearn.exceptions import ConvergenceWarning

from surestep._model import estimation
from surestep.linear_model import LinearRegressor


def test_least_squares_in_the_users_units(surestep, rents):
    outcome = surestep("fit data.csv --target rent --tol 1e-10 --json", data=rents)
    [fit] = outcome.json["fits"]
    assert fit["coefficients"] == pytest.approx({"area": 20, "town[T.Zug]": 300}, rel=1e-4)
    assert (fit["intercept"], fit["objective"]) == pytest.approx((100, 10**2 / 2), rel=1e-4)
    assert outcome.json["status"] == "converged"
    assert outcome.json["baselines"] == {"town": "Bern"}
    assert "Formula: rent ~ area + town\n" in outcome.err
    assert "with squared_error, since 'rent' holds numbers" in outcome.err


def test_the_json_keys_are_the_documented_ones(surestep, rents):
    report = surestep("fit data.csv --target rent --holdout 0.25 --json", data=rents).json
    assert " ".join(report) == (
        "target loss quantiles classes alpha l1_ratio rows notes baselines holdout status fits "
        "formula epsilon power theta scores log_likelihood aic not_identified standard_errors "
        "warnings"
    )
    assert (
        " ".join(report["fits"][0])
        == "name objective gap intercept coefficients std_error lower upper p_value"
    )
    assert (report["rows"], report["holdout"]["rows"]) == (18, 6)
    assert " ".join(report["holdout"]["scores"][0]) == "r2 rmse mae"


def test_the_report_for_people(surestep, rents):
    out = surestep("fit data.csv --target rent --tol 1e-12", data=rents).out
    for line in (r"rent +50 ", r"area +20 ", r"town\[T.Zug\] +300 ", "town = Bern$"):
        assert re.search(line, out, re.MULTILINE)


def test_a_text_target_gets_logistic_regression(surestep, votes):
    report = surestep("fit data.csv --target vote --alpha 0 --tol 1e-10 --json", data=votes).json
    [fit] = report["fits"]
    assert (report["loss"], report["classes"], fit["name"]) == ("log_loss", ["no", "yes"], "yes")
    assert (fit["intercept"], fit["coefficients"]["x"]) == pytest.approx(
        (-math.log(3), math.log(9)), abs=1e-3
    )


@pytest.mark.parametrize("quantiles", ["0.5 --quantile 0.9", "0.5,0.9"])
def test_several_quantiles(surestep, quantiles):
    data = "y,x\n" + "".join(f"{y * (x + 1)},{x}\n" for x in (0, 1) for y in range(1, 12))
    line = f"fit data.csv --target y --quantile {quantiles} --tol 1e-7 --json"
    fits = surestep(line, data=data).json["fits"]
    assert [fit["name"] for fit in fits] == ["quantile 0.5", "quantile 0.9"]
    assert [fit["intercept"] for fit in fits] == pytest.approx([6, 10], abs=1e-2)
    assert [fit["coefficients"]["x"] for fit in fits] == pytest.approx([6, 10], abs=1e-2)


def test_weights_make_a_weighted_mean(surestep):
    data = "y,x,w\n2,0,3\n6,0,1\n10,1,1\n20,1,0\n"
    [fit] = surestep("fit data.csv --target y --weights w --tol 1e-10 --json", data=data).json[
        "fits"
    ]
    assert fit["coefficients"] == pytest.approx({"x": 7}, abs=1e-3)
    assert fit["intercept"] == pytest.approx(3, abs=1e-3)


def test_balanced_classes_meet_at_even_odds(surestep):
    data = "y,x\n" + "a,0\na,0\na,0\nb,0\na,1\na,1\na,1\nb,1\n"
    [fit] = surestep("fit data.csv --target y --balanced --tol 1e-8 --json", data=data).json["fits"]
    assert (fit["intercept"], fit["objective"]) == pytest.approx((0, math.log(2)), abs=1e-3)


def test_libsvm_with_many_classes_needs_no_options(surestep):
    rows = "".join(f"{label} {label * 10}:1\n" for label in range(1, 8)) * 5
    Path("rows.gz").write_bytes(gzip.compress(rows.encode()))
    outcome = surestep("fit rows.gz -o model.json --holdout 0.2 --plot fit.png")
    assert "multinomial, since 'label' holds 7 classes" in outcome.err
    assert re.search(r"accuracy +log_loss\nlabel +1 ", outcome.out)
    assert "(--alpha 0 removes it)" in outcome.err
    assert re.search(r"class 3 .* 30: \d", outcome.out)
    predictions = surestep("predict model.json rows.gz").out.splitlines()[1:]
    assert [line[0] for line in predictions] == list("1234567" * 5)


def test_runs_repeat_exactly_and_untidy_files_change_nothing(surestep, rents):
    line = "fit data.csv --target rent --quantile 0.8 --holdout 0.2 -o"
    first = surestep(line, "first.json", data=rents)
    untidy = re.sub(r",(\d+),", r";\1,0;", rents).replace("rent,area,town", "rent;area;town")
    second = surestep(
        line, "second.json", data="\ufeffRents\n\n" + untidy.replace("\n", "\r\n\r\n")
    )
    assert (first.code, first.out) == (0, second.out)
    first, second = (json.loads(Path(f"{name}.json").read_bytes()) for name in ("first", "second"))
    assert second == first | {"habits": first["habits"] | {"decimal_comma": True}}


def test_an_unfinished_fit_says_so(surestep, rents):
    outcome = surestep(
        "fit data.csv --target rent --quantile 0.7 --max-iter 1 --tol 1e-15 --json", data=rents
    )
    assert outcome.json["status"] == "max_iter"
    assert "Warning: not converged" in outcome.err


def test_a_fit_that_rounding_spoils_names_that_cause(surestep):
    rows = (f"{1e15 + k},{k / 10 + (-1) ** k / 100}\n" for k in range(50))
    outcome = surestep("fit data.csv --target y --json", data="far,y\n" + "".join(rows))
    assert outcome.json["status"] == "imprecise"
    assert "rounding spoils the fit of 'far'; centre columns" in outcome.err


def test_a_category_that_separates_the_classes_is_named(surestep, votes):
    rows = [f"{row},Bern" for row in votes.split()[1:]] + ["yes,0,Zug", "yes,1,Zug"]
    data = "\n".join(["vote,x,town", *rows])
    outcome = surestep("fit data.csv --target vote --alpha 0 --json", data=data)
    assert outcome.json["status"] == "separated"
    assert re.search(r"separated by 'town\[T.Zug\]', wholly", outcome.err)
    assert surestep("fit data.csv --target vote --alpha 0.01 --json").json["status"] == "converged"
    out = surestep("fit data.csv --target vote").out
    assert re.search(r"Penalty: alpha .* separated by 'town\[T.Zug\]'.*--alpha 0 removes it", out)


def test_the_users_text_stays_text(surestep, rents):
    data = rents.replace("Zug", "[/b]\x1b[31m:smile:").replace("area", r"$\nope$")
    outcome = surestep("fit data.csv --target rent --plot fit.png", data=data)
    assert outcome.code == 0
    assert r"town[T.[/b]\x1b[31m:smile:]" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err
    assert imread("fit.png").std() > 0


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ("", "y,x\n1,2\n", "pass --target"),
        ("--target prise", "price,x\n1,2\n", "did you mean 'price'?"),
        ("--target y", "", "data.csv is empty"),
        ("--target y", "y,x\n1,2\n2,two\n3,4\n", "data.csv, line 3, column 'x': 'two'"),
        ("--target y", "y,x\n1,2\n2,inf\n", "line 3, column 'x': 'inf' is not a finite"),
        ("--target y", "y,x\na,1\na,2\n", "every row has the class 'a'"),
        ("--target y", "y;x\n1;1,234\n2;5\n", "--decimal"),
        ("--target y --quantile 90", "", "--quantile must be between 0 and 1"),
        ("--target y --quantile 0.9 --loss huber", "", "--quantile goes with --loss quantile"),
        ("--target y --quantile 0,9", "", "--quantile must be between 0 and 1"),
        ("--target y --quantile 90%", "", "--quantile takes numbers"),
        ("--target y -o -", "", "needs the name of a file"),
        ("--target y --alpha nan", "", "--alpha must be a number of at least 0"),
        ("--target y --l1-ratio 1", "", "--l1-ratio needs --alpha"),
        ("--target y --plot fit.txt", "", "name a .png"),
        ("--target y -o data.csv", "y,x\n1,2\n3,4\n", "already uses that file"),
    ],
)
def test_bad_input_gets_one_line_and_harms_nothing(surestep, options, data, message):
    Path("model.json").write_text("earlier")
    output = "" if "-o " in options else "-o model.json"
    outcome = surestep(f"fit data.csv {output} {options}", data=data)
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert message in outcome.err
    assert (Path("model.json").read_text(), Path("data.csv").read_text()) == ("earlier", data)


def test_ctrl_c_keeps_the_earlier_model(surestep, rents, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(estimation, "solve", interrupt)
    Path("model.json").write_text("earlier")
    outcome = surestep("fit data.csv --target rent -o model.json", data=rents)
    assert (outcome.code, outcome.err.splitlines()[-1]) == (130, "Interrupted.")
    assert Path("model.json").read_text() == "earlier"


def test_files_keep_apart_names_that_differ_in_case(surestep):
    files = {"a": "y,x,X\n1,1,0\n5,0,1\n", "b": "y,X,x\n7,1,2\n0,0,0\n"}
    [fit] = surestep("fit a.csv b.csv --target y --json", **files).json["fits"]
    assert fit["coefficients"] == pytest.approx({"x": 1, "X": 5}, abs=1e-2)


def test_positive_and_no_intercept(surestep):
    data = "y,x,z\n3,1,0\n5,2,0\n-4,0,1\n"
    line = "fit data.csv --target y --tol 1e-12 --json --no-fit-intercept"
    for option, z in [("", -4), ("--positive", 0)]:
        [fit] = surestep(f"{line} {option}", data=data).json["fits"]
        assert fit["coefficients"] == pytest.approx({"x": 13 / 5, "z": z}, abs=1e-4)
        assert fit["intercept"] == 0


def test_the_papers_solver_gives_the_estimators_model(surestep):
    data = "y,x\n3,1\n5,2\n4,4\n9,5\n"
    outcome = surestep("fit data.csv --target y --solver sps_safe --max-iter 3 --json", data=data)
    with pytest.warns(ConvergenceWarning):
        own = LinearRegressor(solver="sps_safe", max_iter=3, random_state=0).fit(
            [[1.0], [2], [4], [5]], [3.0, 5, 4, 9]
        )
    assert outcome.json["fits"][0]["coefficients"] == {"x": own.coef_[0]}
    assert "--solver sps_safe reaches only a neighbourhood" in outcome.err


def test_a_model_of_a_file_with_no_header_reads_the_next(surestep):
    line = "fit data.csv --names y,x --target y --tol 1e-10 -o model.json"
    assert surestep(line, data="2,$1\n4,$2\n8,$4\n").code == 0
    assert float(
        surestep("predict model.json new.csv", new="$5\n").out.split()[1]
    ) == pytest.approx(10)


def test_a_table_past_the_budget_gives_the_same_model(surestep):
    rows = (f"{k * k % 11},{2000 + k % 13},{'abcdefgh'[k % 8]},{k % 5}\n" for k in range(20_000))
    line = "fit data.csv --target y --holdout 0.2 --json"
    small = surestep(line, data="y,year,town,x\n" + "".join(rows)).json
    large = surestep(f"{line} --memory 1MB").json
    for key in ("intercept", "coefficients", "std_error"):
        assert large["fits"][0][key] == pytest.approx(small["fits"][0][key], rel=1e-6)
    assert large["holdout"]["scores"][0] == pytest.approx(small["holdout"]["scores"][0])


@pytest.mark.parametrize("twice", ["--weights area --weights rent", "-o a.json --output b.json"])
def test_an_option_given_twice_is_not_half_ignored(surestep, rents, twice):
    outcome = surestep(f"fit data.csv --target rent {twice}", data=rents)
    assert (outcome.code, outcome.out) == (2, "")
    assert "takes one value, and was given 2 times" in outcome.err


@pytest.mark.parametrize("line", ["d*.csv -o data.csv", "data.csv -o link.json"])
def test_an_output_never_replaces_an_input(surestep, rents, line):
    Path("data.csv").write_text(rents)
    Path("link.json").hardlink_to("data.csv")
    assert "already uses that file" in surestep(f"fit {line} --target rent").err
    assert Path("data.csv").read_text() == rents


def test_the_formula_that_a_target_writes_gives_the_same_model(surestep, rents):
    header, *rows = [*rents.split(), "900,,Bern", "1500,60,"]
    data = f"{header},user_id\n" + "".join(f"{row},{k}\n" for k, row in enumerate(rows))
    written = surestep("fit data.csv --target rent --json", data=data).json
    assert written["formula"] == "rent ~ fill(area) + fill(town)"
    assert (
        surestep("fit data.csv --json --formula", written["formula"]).json["fits"]
        == written["fits"]
    )
