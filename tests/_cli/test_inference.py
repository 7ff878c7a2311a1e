import math
import re
from io import StringIO
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from surestep import compare, fit, load

CLAIMS = "claims,town,years,firm\n" + "".join(
    f"{claims},{town},{years},{k}\n"
    for k in range(10)
    for claims, town, years in [(1, "Bern", 1), (2, "Bern", 2), (5, "Zug", 1), (7, "Zug", 3)]
)


def test_a_formula_gives_pythons_model(surestep, rents):
    line = "fit data.csv --quantile 0.3,0.7 -o model.json --plot fit.svg --formula"
    outcome = surestep(line, "log(rent) ~ area + town", data=rents)
    own = fit("log(rent) ~ area + town", "data.csv", quantile=[0.3, 0.7])
    own.save("own.json")
    assert Path("own.json").read_bytes() == Path("model.json").read_bytes()
    assert own.summary().startswith(outcome.out.rstrip())
    written = pl.read_csv(StringIO(surestep("predict own.json data.csv --interval 0.8").out))
    assert written["lower", "upper"].to_numpy() == pytest.approx(
        own.predict_interval("data.csv", 0.8)
    )
    assert written[:, 1:3].to_numpy() == pytest.approx(own.predict("data.csv"))


def test_classes_get_no_penalty(surestep, votes):
    assert "Penalty: none" in surestep("fit data.csv --target vote", data=votes).out
    [logit] = surestep("fit data.csv --target vote --errors classical --json").json["fits"]
    assert logit["coefficients"]["x"] == pytest.approx(math.log(9))
    assert logit["std_error"]["x"] == pytest.approx((2 / 5 + 2 / 15) ** 0.5)  # Woolf's formula.


def test_an_offset_and_clusters_are_no_features(surestep):
    line = "fit data.csv --target claims --loss poisson --offset log(years) --cluster firm"
    report = surestep(f"{line} --tol 1e-10 --json -o model.json", data=CLAIMS).json
    assert report["fits"][0]["coefficients"] == pytest.approx({"town[T.Zug]": math.log(3)})
    assert report["standard_errors"] == "sandwich (CR2), in 10 clusters of 'firm'"
    out = surestep("predict model.json new.csv", new="town,years\nZug,10\n").out
    assert float(out.split()[1]) == pytest.approx(30)
    assert load("model.json").predict("new.csv") == pytest.approx([30])


def test_two_clusters_may_be_listed_or_repeated(surestep, people):
    people.to_csv("data.csv")
    listed, repeated = (
        surestep(f"fit data.csv --formula y~x --json --cluster firm{rest}").json
        for rest in (",town", " --cluster town")
    )
    assert listed == repeated
    assert "40 clusters of 'firm' and 3 clusters of 'town'" in listed["standard_errors"]


def test_complete_cases(surestep, rents):
    data = rents + "9999,,Sion\n9999,50,\n"
    outcome = surestep("fit data.csv --target rent --complete-cases --tol 1e-10 --json", data=data)
    assert outcome.json["fits"][0]["coefficients"] == pytest.approx(
        {"area": 20, "town[T.Zug]": 300}
    )
    assert "Left out 2 rows with a gap in 'area', 'town'." in outcome.err


def test_a_strict_prediction_refuses_an_unseen_category(surestep, rents):
    surestep("fit data.csv --target rent -o model.json", data=rents)
    outcome = surestep("predict model.json new.csv --strict", new="area,town\n5,Zug\n5,Sion\n")
    assert (outcome.code, outcome.out) == (1, "")
    assert "new.csv, line 3, column 'town': 'Sion' was not seen in fitting" in outcome.err


def test_a_term_that_is_not_identified_keeps_its_number_in_json_only(surestep):
    rng, person = np.random.default_rng(0), np.arange(600) // 6
    columns = {"y": rng.normal(size=600) + person, "x": rng.normal(size=600), "odd": person % 2}
    pl.DataFrame(columns | {"person": person}).write_csv("data.csv")
    line = "fit data.csv --target y --categorical person"
    report = surestep(f"{line} --json").json
    assert "odd" in report["not_identified"]
    assert "x" not in report["not_identified"]
    assert isinstance(report["fits"][0]["coefficients"]["odd"], float)
    assert re.search(
        r"\nx +-?\d.*\nodd +not identified\nC\(person\) +99 terms\n", surestep(line).out
    )


def test_quantiles_never_cross_and_the_prediction_is_the_one_nearest_the_median(surestep):
    data = "y,x\n" + "".join(f"{y * x},{x}\n" for x in (1, 2) for y in range(1, 12))
    surestep("fit data.csv --target y --quantile 0.2,0.7 -o model.json", data=data)
    outcome = surestep("predict model.json new.csv", new="x\n-1\n")
    assert [*map(float, outcome.out.split()[1].split(","))] == pytest.approx([-3, -8, -3], abs=0.1)
    with pytest.warns(UserWarning, match="far outside the fitted range, 1 to 2"):
        assert load("model.json").predict("new.csv")[0] == pytest.approx([-8, -3], abs=0.1)


def test_a_saved_model_prints_as_its_fit_did_and_beside_others(surestep, rents):
    fitted = surestep("fit data.csv --target rent --alpha 1 -o a.json", data=rents)
    assert surestep("summary a.json").out == fitted.out
    assert "--alpha 0 removes it" in fitted.out
    assert "alpha=0 removes it" in load("a.json").summary()
    report = surestep("fit data.csv --formula rent~area|town --json -o b.json").json
    assert surestep("summary b.json --json").json == report
    latex = compare([load("a.json"), load("b.json")]).to_latex()
    assert surestep("summary a.json b.json --table latex").out == latex


def test_tests_effects_and_curves_are_pythons(surestep, people):
    people.to_csv("data.csv")
    surestep("fit data.csv --formula y~bs(x,df=4)+town --quantile 0.25,0.75 -o model.json")
    model = load("model.json")
    tests = surestep("summary model.json --test town --test-equal-slopes --json").json
    right = model.test("town"), model.test_equal_slopes()
    assert [each["p_value"] for each in tests] == [each.p_value for each in right]
    effects = surestep("effects model.json data.csv --json --plot curves.svg").json
    assert effects == model.effects("data.csv").to_dict("list")
    assert "Chur" in Path("curves.svg").read_text()
    assert re.search(
        r"quantile 0.75 +Zug +\d", surestep("effects model.json data.csv --curve town").out
    )


def test_exposure_and_relativities(surestep):
    line = "fit data.csv --formula claims~town --loss poisson --exposure years --exponentiate"
    [fitted] = surestep(f"{line} --json -o model.json", data=CLAIMS).json["fits"]
    assert fitted["exponentiated"]["estimate"] == pytest.approx({"Intercept": 1, "town[T.Zug]": 3})
    record = surestep("evaluate model.json data.csv --json --plot record.svg").json
    assert record["rows"] == 40
    assert record["calibration"]["actual"] == pytest.approx([1, 3])
    assert record["lift"]["captured"] == pytest.approx([0.8, 1])
    assert "Calibration" in Path("record.svg").read_text()


def test_balanced_classes_get_the_errors_of_their_weights(surestep, votes):
    data = votes + "no,0\nno,1\n" * 10
    line = "fit data.csv --formula vote~x --json"
    balanced = surestep(f"{line} --balanced", data=data).json["fits"][0]["std_error"]
    weighted = data.replace("x\n", "x,w\n").replace("yes,0", "yes,0,2").replace("yes,1", "yes,1,2")
    weighted = re.sub(r"(no,\d)", r"\1,1", weighted)
    assert surestep(f"{line} --weights w", data=weighted).json["fits"][0][
        "std_error"
    ] == pytest.approx(balanced)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--formula rent~area --target rent", "leave out --target"),
        ("--formula rent~aera", "did you mean 'area'"),
        ("--target rent --loss huber --epsilon big", "a number, or auto"),
        ("--formula rent-1000~area --loss gamma", "line 2, column 'rent"),
    ],
)
def test_bad_options_get_one_line(surestep, rents, options, message):
    outcome = surestep(f"fit data.csv {options}", data=rents)
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert message in outcome.err
