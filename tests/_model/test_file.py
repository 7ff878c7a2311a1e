"""What every release stored still opens. The expected figures are what those releases gave."""

import gzip
import json
import pickle
import pickletools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import surestep
from surestep._model.file import load_model, save_model

FIXTURES = Path(__file__).parent / "fixtures"
VERSION_1 = json.loads((FIXTURES / "model-v1.json").read_bytes())


@pytest.fixture(params=["as stored", "saved again"])
def opened(request, tmp_path):
    def opened(model):
        model = surestep.load(FIXTURES / model) if isinstance(model, str) else model
        if request.param == "as stored":
            return model
        model.save(tmp_path / "copy.json")
        copy = surestep.load(tmp_path / "copy.json")
        assert copy._stored == model._stored
        return copy

    return opened


@pytest.fixture
def file(tmp_path):
    def file(text):
        (tmp_path / "new.csv").write_text(text, encoding="utf-8")
        return tmp_path / "new.csv"

    return file


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_version_1_predicts_as_it_always_has(opened, file):
    model = opened("model-v1.json")
    new = file(
        "town,area,listed\nZürich,50,2024-10-12\nBern,?,2024-10-04\n"
    )  # Days 20,008 and 20,000.
    medians = [-2400 + 20 * 50 + 600 + 2501, -2400 + 20 * 60 - 50 + 2500]
    ninetieths = [-4700 + 25 * 50 + 900 + 5002, -4700 + 25 * 60 + 75 + 5000]
    assert model.predict(new).T.tolist() == [medians, ninetieths]
    assert re.search(r"\narea +20 +25\n", model.summary())
    assert model.tidy()["std_error"].isna().all()
    with pytest.raises(ValueError, match="fit again with this release"):
        model.predict_interval(new)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("areas", "values"), [("050 060", [50, 60]), ("980 1.100", [980, 1.1])])
def test_version_1_reads_its_columns_as_it_did(opened, file, areas, values):
    """Today's rules would take these areas for codes, or ask whether 1.100 is thousands."""
    new = "town\tarea\tlisted\n" + "".join(f"Bern\t{each}\t2024-10-04\n" for each in areas.split())
    medians = opened("model-v1.json").predict(file(new))[:, 0]
    assert medians == pytest.approx([20 * x + 100 for x in values])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_version_2_remembers_units_and_the_order_of_columns(opened, file):
    assert opened("model-v2.json").predict(file("$100,5%\n")) == [10 + 2 * 100 + 400 * 0.05]


def test_a_formula_of_version_2_predicts_as_it_did_and_has_no_covariance(opened):
    model = opened("model-v2-formula.json")
    new = pd.DataFrame({"area": [50], "age": [10], "town": ["Zug"], "rooms": [2]})
    assert model.predict(new)[0] == pytest.approx([6.184239, 6.993881])
    assert model.predict_interval(new, 0.6)[0] == pytest.approx([6.024769, 7.153351])
    assert model.plot().axes
    with pytest.raises(ValueError, match="too old to have a covariance; fit it again"):
        model.covariance()


def test_pickled_models_of_version_2(opened):
    stored = pickle.loads((FIXTURES / "models-v2.pickle").read_bytes())
    assert "Left out 1 row with a gap in 'area'." in stored["counts"].summary()
    quantiles, counts, classes = (opened(stored[k]) for k in ("quantiles", "counts", "classes"))
    new = pd.DataFrame({"area": [50, 70], "town": ["Zug", "Bern"], "years": [1, 2]})
    assert quantiles.predict(new)[0] == pytest.approx([7.193537158259, 7.249239243111], 1e-11)
    assert quantiles.predict_interval(new, 0.8)[1] == pytest.approx([7.24599028, 7.28815452])
    assert counts.predict(new) == pytest.approx([1.492291966923, 4.061005537695], 1e-11)
    area = [0.0099054833, 0.0037807597, 0.0024953305, 0.0173156362, 0.0087937068]
    assert counts.tidy().iloc[1, 2:].tolist() == pytest.approx(area)
    assert classes.predict(new).tolist() == [False, True]
    assert classes.predict_proba(new)[:, 1] == pytest.approx([0.36675137687, 0.66622390312])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_version_3(opened):
    """The predictions are also those of statsmodels on dummies."""
    model = opened("model-v3.json")
    new = {"area": [50, None], "town": ["Zug", "Bern"], "years": [1.5, 2], "street": [0, 2]}
    assert model.predict(pd.DataFrame(new)) == pytest.approx(
        [3.788627097395, 10.76892045741], 1e-11
    )
    assert model.covariance().iloc[0, 1] == pytest.approx(-8.785887614e-5)


def test_a_pickle_names_public_paths_only():
    content = pickle.dumps(surestep.load(FIXTURES / "model-v2.json"), protocol=2)
    names = [name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"]
    assert names == ["surestep Model"]


def test_coefficients_survive_to_the_last_bit(tmp_path):
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=(2, 5)) * 10.0 ** rng.integers(-300, 300, size=(2, 5))
    model = replace(load_model(FIXTURES / "model-v1.json"), coefficients=coefficients.tolist())
    save_model(model, tmp_path / "model.json")
    assert load_model(tmp_path / "model.json").coefficients == coefficients.tolist()


def changed(**changes):
    return json.dumps(VERSION_1 | changes)


DAMAGED = {
    "cut short": json.dumps(VERSION_1)[:-40],
    "format version 4.*upgrade": changed(version=4, features="anything"),
    "not a surestep model": "rent,area\n1,2\n",
    "is not a surestep": '{"version": 1}',
    "should be 2 by 5": changed(coefficients=[[1.0] * 4] * 2),
    "with 2 'intercepts'": changed(intercepts=[1.0]),
    "'coefficients' should be": changed(coefficients=[[1.0] * 5, [1.0]]),
    "at intercepts.0: .* finite number": changed(intercepts=[float("nan"), 1.0]),
    "'classes' does not go with the loss hinge": changed(loss="hinge", quantiles=None),
    "lacks a part.*'fill'": changed(
        features=[{"name": "a", "kind": "date", "missing_term": False}]
    ),
    "do not fit together": changed(features=[{"kind": "libsvm", "indices": [2, 1]}]),
    "at intercepts.1: .* valid number": changed(intercepts=[1.0, "2"]),
    "decimal_comma: .* boolean": changed(decimal_comma="no"),
    "'loss' must be one of": changed(loss="pinball"),
    "'version' is missing": changed(version="1"),
    "twice": changed(features=[VERSION_1["features"][1] | {"baseline": "Chur"}]),
    "at design: Field required": changed(version=3),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damaged_and_newer_files_are_refused(tmp_path, message):
    (tmp_path / "model.json").write_text(DAMAGED[message])
    with pytest.raises(ValueError, match=message):
        surestep.load(tmp_path / "model.json")


def test_a_file_that_unpacks_too_far_is_refused(tmp_path):
    (tmp_path / "model.json").write_bytes(gzip.compress(b"{" + b" " * 40_000_000, 1))
    with pytest.raises(ValueError, match="unpacks to over"):
        surestep.load(tmp_path / "model.json")


def test_the_example_in_the_docs(file):
    page = (Path(__file__).parents[2] / "docs" / "model-file.md").read_text(encoding="utf-8")
    model = surestep.load(file(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1]))
    assert model.predict(pd.DataFrame({"area": [50], "town": ["Zug"]})) == [2450]
