"""What must hold of every table's model, on generated tables."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import surestep
from surestep._formulas import Request, Roles
from surestep._losses import LOSSES
from surestep._model.fitting import fit_source
from surestep._model.model import Model
from surestep._model.settings import Settings
from surestep._passes import Run
from surestep._tables import open_source

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PLAIN_LABELS = ["Bern", "São Paulo", "a b", "x,y", "O'Neil", "Total", "B-2", "zug"]
AWKWARD_LABELS = ["NA", "Aa", "aa", "01", "1", "1.0", "true", "-", "2024-01-01", " x"]
WRITERS = {
    "csv": lambda data, path: data.to_csv(path, index=False),
    "tsv.gz": lambda data, path: data.to_csv(path, sep="\t", decimal=",", index=False),
    "jsonl": lambda data, path: data.to_json(
        path, orient="records", lines=True, date_format="iso", double_precision=15
    ),
    "parquet": lambda data, path: data.to_parquet(path),
    "arrow": lambda data, path: data.to_feather(path),
    "xlsx": lambda data, path: data.to_excel(path, index=False),
    "dta": lambda data, path: data.to_stata(
        path, write_index=False, version=118, convert_dates={"day": "td"}
    ),
}
TEXT_FORMATS = "csv", "tsv.gz", "jsonl"


def drawn(seed, labels, rows=150):
    rng = np.random.default_rng(seed)
    labels = rng.choice(labels, 4, replace=False)
    codes, days = rng.integers(4, size=rows), rng.integers(900, size=rows)
    x = (rng.lognormal(size=rows) * 10.0 ** rng.integers(-1, 4)).round(4)
    data = pd.DataFrame(
        {
            "x": np.where(rng.random(rows) < 0.05, np.nan, x),
            "n": rng.integers(-5, 20, rows),
            "g": labels[codes],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    return data.assign(y=(x / x.std() + codes**2 + days / 300 + rng.normal(size=rows)).round(5))


@pytest.mark.parametrize("seed", range(4))
def test_every_format_and_frame_gives_one_model(seed, tmp_path):
    """Labels that text could not tell from numbers or gaps go to the typed formats only."""
    is_awkward = seed % 2
    data = drawn(seed, AWKWARD_LABELS[:-1] if is_awkward else PLAIN_LABELS)
    sources = {"Polars": pl.from_pandas(data), "lazy": pl.from_pandas(data).lazy()}
    for suffix in WRITERS.keys() - (TEXT_FORMATS if is_awkward else ()):
        WRITERS[suffix](data, path := tmp_path / f"data.{suffix}")
        sources[suffix] = path
    right = surestep.fit("y ~ .", data)
    for name, source in sources.items():
        model = surestep.fit("y ~ .", source)
        pd.testing.assert_frame_equal(model.tidy(), right.tidy(), obj=name, rtol=1e-7)
        assert right.predict(source) == pytest.approx(right.predict(data), nan_ok=True), name


@pytest.mark.parametrize("seed", range(6))
def test_names_labels_and_the_order_of_rows_change_no_prediction(seed):
    data, rng = drawn(seed, PLAIN_LABELS), np.random.default_rng(seed)
    names = dict(zip(["x", "n", "g"], rng.permutation(["C", "net pay", "1", "if"]), strict=False))
    labels = dict(zip(data["g"].unique(), rng.permutation(AWKWARD_LABELS), strict=False))
    other = (
        data.assign(g=data["g"].map(labels)).rename(columns=names).sample(frac=1, random_state=seed)
    )
    formula = ["y ~ {x} * {g} + {n}", "y ~ bs({x}, df=4) + I({n} > 3):day | {g}"][seed % 2]
    loss = ["squared_error", "squared_error", "huber"][seed % 3]
    right = surestep.fit(formula.format(x="x", n="n", g="g"), data, loss).predict(data)
    model = surestep.fit(formula.format(**{k: f"`{v}`" for k, v in names.items()}), other, loss)
    assert model.predict(other.sort_index()) == pytest.approx(right, abs=1e-3, nan_ok=True)


def fitted(paths, loss, formula, run):
    request = Request(formula, Roles(weights="years", clusters=("firm",)))
    with run, open_source(paths, run=run, sought=request.sought) as source:
        return Model(fit_source(source, request, Settings(loss)).model).tidy()


@pytest.mark.parametrize("loss", LOSSES)
def test_chunks_threads_and_the_order_of_files_change_no_estimate_or_error(people, tmp_path, loss):
    targets = {"multinomial": "mode", "gamma": "wage", "tweedie": "cost"}
    usual = "owns" if LOSSES[loss].classifies else "visits" if LOSSES[loss].log_link else "y"
    formula = f"{(target := targets.get(loss, usual))} ~ bs(x, df=4) + z + town"
    ordered, paths = people.sort_values(target), [tmp_path / f"{k}.parquet" for k in range(3)]
    for path, rows in zip(paths, np.split(np.arange(len(people)), [30, 500]), strict=True):
        ordered.iloc[rows].to_parquet(path)
    whole = fitted(people, loss, formula, Run())
    cut = fitted(paths[::-1], loss, formula, Run(threads=2, chunk_rows=90))
    scale = whole["std_error"].fillna(0.1 * whole["estimate"].abs() + 1e-3)
    assert (abs(cut["estimate"] - whole["estimate"]) < 0.01 * scale).all()
    assert cut["std_error"].tolist() == pytest.approx(whole["std_error"], 0.01, nan_ok=True)
