import json
from pathlib import Path

import numpy as np
import pytest

from surestep._core import InputError
from surestep._io.model_file import load_model, save_model
from surestep._statistics.predictions import predict_rows

VERSION_1 = Path(__file__).parent / "fixtures" / "model-v1.json"
VERSION_2 = VERSION_1.with_name("model-v2.json")
DOCUMENT = json.loads(VERSION_1.read_bytes())


def test_version_1_predicts_as_it_always_has(load):
    model = load_model(VERSION_1)
    new = "town,area,listed\nZürich,50,2024-10-12\nSion,?,\n"  # The date is day 20,008.
    columns, _ = predict_rows(model, load(new, wanted=model.columns, missing=model.missing))
    medians = [-2400 + 20 * 50 + 600 + 2501, -2400 + 20 * 60 - 50 + 2500]
    ninetieths = [-4700 + 25 * 50 + 900 + 5002, -4700 + 25 * 60 + 75 + 5000]
    assert {name: cells.to_list() for name, cells in columns.items()} == {
        "prediction": medians,
        "quantile_0.5": medians,
        "quantile_0.9": ninetieths,
    }


def test_version_1_reads_its_columns_as_it_did(load):
    """Today's rules would take these areas for codes, or ask whether 1.100 is thousands."""
    model = load_model(VERSION_1)
    for areas, values in [(["050", "060"], [50, 60]), (["980", "1.100"], [980, 1.1])]:
        new = "town\tarea\tlisted\n" + "".join(f"Bern\t{area}\t1970-01-01\n" for area in areas)
        columns, _ = predict_rows(model, load(new, wanted=model.columns, fitted=model.habits))
        assert columns["prediction"].to_list() == pytest.approx([20 * x - 2400 for x in values])


def test_version_1_is_saved_whole_as_version_2(tmp_path):
    save_model(load_model(VERSION_1), tmp_path / "copy.json")
    saved = json.loads((tmp_path / "copy.json").read_bytes())
    assert saved == DOCUMENT | {"version": 2, "decimal_point": True}


def test_version_2_remembers_units_and_the_order_of_columns(load, tmp_path):
    model = load_model(VERSION_2)
    columns, _ = predict_rows(model, load("$100,5%\n", wanted=model.columns, fitted=model.habits))
    assert columns["prediction"].to_list() == [10 + 2 * 100 + 400 * 0.05]
    save_model(model, tmp_path / "copy.json")
    assert json.loads((tmp_path / "copy.json").read_bytes()) == json.loads(VERSION_2.read_bytes())


def test_coefficients_survive_to_the_last_bit(tmp_path):
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=(2, 5)) * 10.0 ** rng.integers(-300, 300, size=(2, 5))
    model = load_model(VERSION_1).model_copy(update={"coefficients": coefficients.tolist()})
    save_model(model, tmp_path / "model.json")
    assert load_model(tmp_path / "model.json").coefficients == coefficients.tolist()


def changed(**changes):
    return json.dumps(DOCUMENT | changes)


DAMAGED = {
    "cut short": json.dumps(DOCUMENT)[:-40],
    "format version 3.*upgrade": changed(version=3, features="anything"),
    "not a surestep model": "rent,area\n1,2\n",
    "is not a surestep": '{"version": 1}',
    "should be 2 by 5": changed(coefficients=[[1.0] * 4] * 2),
    "with 2 'intercepts'": changed(intercepts=[1.0]),
    "'coefficients' should be": changed(coefficients=[[1.0] * 5, [1.0]]),
    "at intercepts.0: .* finite number": changed(intercepts=[float("nan"), 1.0]),
    "'classes' does not go with the loss hinge": changed(loss="hinge", quantiles=None),
    "at features.0.date.fill: Field required": changed(
        features=[{"name": "a", "kind": "date", "missing_term": False}]
    ),
    "'indices' must ascend": changed(features=[{"kind": "libsvm", "indices": [2, 1]}]),
    "at intercepts.1: .* valid number": changed(intercepts=[1.0, "2"]),
    "at decimal_comma: .* boolean": changed(decimal_comma="no"),
    "'loss' must be one of": changed(loss="pinball"),
    "'version' is missing": changed(version="1"),
    "category twice": changed(features=[DOCUMENT["features"][1] | {"baseline": "CHUR"}]),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_damaged_and_newer_files_are_refused(tmp_path, message):
    (tmp_path / "model.json").write_text(DAMAGED[message])
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model.json")
