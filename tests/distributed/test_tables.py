"""Ranks that each hold some rows must fit what one process fits to all of them.

Starting ranks takes seconds, so one job runs every case: this file is also that job's script.
"""

import contextlib
import io
import json
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from surestep._cli import main
from surestep._core import Ranks
from surestep._passes import Chunks, Run, quantiles
from surestep.linear_model import LinearClassifier, LinearRegressor, LinearRegressorCV

dist = pytest.importorskip("torch.distributed")

RANKS = 3
TOL = 1e-7

ESTIMATORS = {
    "quantiles": (LinearRegressor("quantile", quantile=[0.1, 0.9]), "dense"),
    "squares": (LinearRegressor(), "dense"),
    "huber, bounded": (LinearRegressor("huber", epsilon=1, bounds=(0, 0.5)), "dense"),
    "dead zone, L1": (LinearRegressor("epsilon_insensitive", alpha=0.2, l1_ratio=1), "dense"),
    "no intercept": (LinearRegressor("absolute_error", fit_intercept=False), "dense"),
    "three classes": (LinearClassifier(class_weight="balanced"), "dense"),
    "multinomial": (LinearClassifier("multinomial", alpha=0.001, l1_ratio=0.5), "dense"),
    "tweedie": (LinearRegressor("tweedie"), "dense"),
    "huber, estimated": (LinearRegressor("huber", epsilon="auto"), "dense"),
    "cross-validated": (LinearRegressorCV(l1_ratio=1, alphas=[30, 0.01], cv=2), "dense"),
    "hinge": (LinearClassifier("hinge", alpha=0.01), "sparse"),
    "wide": (LinearClassifier(alpha=0.01, warm_start=True), "wide"),
    "wide, L1": (LinearClassifier(alpha=0.003, l1_ratio=1), "wide"),
}
COMMANDS = {
    "quantiles": "part*.parquet --target y --exclude kind --quantile 0.2 --quantile 0.8",
    "held out": "part*.csv --target y --weights w --holdout 0.3 --alpha 0.01",
    "markers": "part*.csv --target y --missing 7.0 --missing 8.5 --missing 2024-01-13 --missing ?",
    "classes": "part*.csv --target kind --exclude y --balanced --holdout 0.2 --alpha 0.01",
    "two classes": "part*.parquet --target high --features x,town --holdout 0.2 --alpha 0.01",
    "formula": "part*.parquet --formula y~bs(x,df=4)+town*steps --cluster w --quantile 0.2,0.8",
    "bootstrap": "part*.csv --formula high~x+late --offset same --bootstrap 20",
    "absorbed": "part*.parquet --formula y~x+late|town+steps --cluster w",
    "absorbed median": "part*.parquet --formula y~x|day --quantile 0.5",
    "row groups": "joined.parquet --formula w~x+town --loss negative_binomial --errors HC3",
    **{
        loss: f"part*.parquet --formula {target}~x+late --loss {loss}"
        for loss, target in {
            **dict.fromkeys(["huber", "epsilon_insensitive", "squared_epsilon_insensitive"], "y"),
            **dict.fromkeys(["poisson", "tweedie"], "w"),
            **dict.fromkeys(["hinge", "squared_hinge"], "high"),
            "absolute_error": "y",
            "gamma": "exp(y/9)",
            "multinomial": "kind",
        }.items()
    },
    "idle rank": "part*.svm --alpha 0.01 --holdout 0.2",
}
BAD_LAST_SHARDS = {
    "y,x\n1,2\n2,two\n": "c.csv, line 3, column 'x': 'two' is not a number",
    "y,x\n1,2\n2": "c.csv, line 3: 1 field",
    "y,z\n1,2\n": "c.csv has no column 'x', but a.csv has",
    "y;x\n1;2\n": "c.csv is separated by ';', but a.csv is separated by ','",
    "y,x\n1,1e200\n": "too large to square",
    "": "c.csv is empty",
}


def problem(name):
    """The estimator, and rows sorted by the target with each rank's part of them."""
    estimator, form = ESTIMATORS[name]
    rng = np.random.default_rng(0)
    if form == "dense":
        X = rng.normal(size=(3000, 6)) * [1, 100, 0.01, 1, 1, 1]
        y = X @ [1, 0.02, -50, 0, 0.3, 0] + rng.standard_t(2, len(X))
    else:
        shape, density = ((1500, 30), 0.2) if form == "sparse" else ((400, 2100), 0.02)
        X = sparse.random_array(shape, density=density, format="csr", rng=rng)
        y = X @ rng.normal(size=shape[1]) + rng.normal(size=shape[0])
    X, y = X[np.argsort(y)], np.sort(y)
    weights = rng.integers(0, 3, len(y)).astype(float)
    if form == "dense":
        X[:, 3] += 1e6 * estimator.fit_intercept  # Far from zero, like a timestamp.
        X[:, 5] = np.arange(len(y)) % 7 == (np.arange(len(y)) < 2000) * 7  # Zero on two ranks.
    if isinstance(estimator, LinearClassifier):
        cuts = np.quantile(y, [0.2, 0.8] if name in ("three classes", "multinomial") else [0.6])
        y = np.array(["low", "middle", "high"])[np.searchsorted(cuts, y)]
    y = np.maximum(y, 0) if name == "tweedie" else y
    first = 0 if name in ("squares", "hinge", "three classes") else 5
    parts = np.split(np.arange(len(y)), [first, len(y) // 3])
    return estimator.set_params(tol=TOL, random_state=0), X, y, weights, parts


def fitted(name, rank=None):
    estimator, X, y, weights, parts = problem(name)
    rows, group = (slice(None), None) if rank is None else (parts[rank], dist.group.WORLD)
    if estimator.warm_start:  # From a rough model, only Newton steps run: here, the iterative kind.
        estimator.coef_, estimator.intercept_ = np.zeros((1, X.shape[1])), np.zeros(1)
    offset = np.linspace(0, 2, len(y))[rows] if name == "tweedie" else None
    return estimator.fit(X[rows], y[rows], weights[rows], offset=offset, process_group=group)


def awkward_fits(rows=slice(None), group=None):
    """Fits that must orthogonalize, widen float32, and search for what separates the classes."""
    t, z, noise = np.random.default_rng(0).normal(size=(3, 300))
    category = np.arange(300) // 100
    labels = (t + noise > 0) | (category == 0)
    fits = [
        (LinearRegressor("absolute_error"), np.c_[t, t + 1e-9 * z], z + noise),
        (LinearRegressor(), np.c_[t, t + 1e-7 * z].astype(np.float32), z + noise),
        (LinearClassifier(alpha=0), np.c_[t, category == 0], labels),
        (LinearClassifier(alpha=0), np.c_[t, category == 1, category == 2], labels),
    ]
    with warnings.catch_warnings(action="ignore"):
        return [model.fit(X[rows], y[rows], process_group=group) for model, X, y in fits]


def write_shards(folder):
    """Uneven shards, sorted by the target, in which no shard alone shows what a column is."""
    rng, n = np.random.default_rng(1), 2600
    row = np.arange(n)
    y = np.sort(rng.standard_t(3, n))
    days = np.where(row < 2000, row % 12, row % 28) + 1
    ids = rng.permutation(n)
    table = pl.DataFrame(
        {
            "y": y,
            "kind": np.array(["a", "b", "c"])[np.searchsorted([-1, 1], y)],
            "high": (y > 0).astype(int),
            "x": y + rng.normal(size=n),
            "w": rng.integers(0, 4, n) * (row >= 30),
            "late": pl.Series(np.where(row < 700, np.nan, rng.normal(size=n))).fill_nan(None),
            "steps": row // 700,
            "same": np.ones(n),
            "town": np.where(
                row < 700, np.where(row % 300 == 1, "BERN", "Zug"), rng.choice(["Bern", "Chur"], n)
            ),
            "day": [f"{day:02}/{1 + k % 12:02}/2024" for k, day in enumerate(days)],
            "price": [f"{1 + k % 9},{k % 1000:03}" if k < 2000 else f"{k % 9},5" for k in row],
            "code": np.where(row < 30, "7", rng.choice(["p", "q"], n)),
            "name": [f"n{k}" for k in row],
            "id": ids,
            "shop_id": np.where(row == n - 1, ids[0], ids),
        }
    )
    table.write_csv(folder / "joined.csv")
    table.write_parquet(folder / "joined.parquet", row_group_size=500)
    for k, (start, stop) in enumerate([(0, 1), (1, 30), (30, 700), (700, 700), (700, n)]):
        part = table[start:stop]
        if k == 2:
            part = part.select(reversed(part.columns)).cast({"steps": float, "late": pl.String})
        part.write_csv(folder / f"part{k}.csv")
        part.write_parquet(folder / f"part{k}.parquet")
    lines = [f"{k // 40} {k // 20 + 1}:1 90:{rng.normal() + k / 40:.3f}\n" for k in range(120)]
    for name, part in {"joined": lines, "part0": lines[:30], "part1": lines[30:]}.items():
        (folder / f"{name}.svm").write_text("".join(part))
    for k, content in enumerate(BAD_LAST_SHARDS):
        (bad := folder / f"bad{k}").mkdir()
        for name, text in zip("abc", ["y,x\n1,1\n2,3\n", "y,x\n4,1\n", content], strict=True):
            (bad / f"{name}.csv").write_text(text)


def surestep_fit(line):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exit,
    ):
        main(["fit", *line.split()])
    return exit.value.code, out.getvalue(), err.getvalue()


def refusal(estimator, X, y):
    with pytest.raises(ValueError) as raised:  # noqa: PT011 (the tests match the message)
        estimator.fit(X, y, process_group=dist.group.WORLD)
    return str(raised.value)


def run_rank():
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), Ranks(dist.group.WORLD)
    results = {("estimator", name): fitted(name, rank) for name in ESTIMATORS}
    results["awkward"] = awkward_fits(np.split(np.arange(300), [0, 120])[rank], dist.group.WORLD)

    X, y = np.eye(4), np.arange(4.0)
    results["refusals"] = [
        refusal(LinearRegressor(), X, np.where(rank == 1, np.nan, y)),
        refusal(LinearRegressor(), np.where(rank == 2, np.nan, X), y),
        refusal(LinearRegressor(), X[:, rank:], y),
        refusal(LinearRegressor(alpha=rank // 2), X, y),
        refusal(LinearRegressor(solver="sps_safe"), X, y),
    ]
    results["own rows"] = LinearRegressor().fit(X, np.full(4, rank)).intercept_
    values = np.arange(1000.0 * rank, 41_000 * rank) ** 2 // 5000
    chunks = Chunks(
        [lambda: (values, None)] * bool(rank), [len(values)] * bool(rank), Run(None, ranks)
    )
    results["median"] = quantiles(chunks, [0.5])[0]

    with mock.patch.multiple(
        dist, init_process_group=mock.DEFAULT, destroy_process_group=mock.DEFAULT
    ):
        for k, (name, line) in enumerate(COMMANDS.items()):
            results["command", name] = surestep_fit(f"{line} --json --tol {TOL} -o ranks{k}.json")
        results["report"] = surestep_fit("part*.csv --target y --features x,town --plot fit.svg")
        for k, content in enumerate(BAD_LAST_SHARDS):
            with contextlib.chdir(f"bad{k}"):
                results["bad", content] = surestep_fit("*.csv --target y -o model.json")
        results["options"] = surestep_fit(f"part*.csv --target {'xy'[rank > 0]}")
        own, overlapping = ["0", "[12]", "[34]"][rank], ["[01]", "[12]", "[34]"][rank]
        results["own disks"] = surestep_fit(f"part{own}.csv --target y --features x --json")
        results["overlap"] = surestep_fit(f"part{overlapping}.csv --target y")
    Path(f"rank{rank}.pickle").write_bytes(pickle.dumps(results))
    os._exit(0)  # Gloo's threads can abort Python's shutdown.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    write_shards(folder)
    return folder


@pytest.fixture(scope="module")
def results(folder):
    """Each rank's results."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    job = subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", f"--nproc-per-node={RANKS}", __file__],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert job.returncode == 0, job.stderr
    return [pickle.loads((folder / f"rank{k}.pickle").read_bytes()) for k in range(RANKS)]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_equal_one_process(results, name):
    first, *others = (own["estimator", name] for own in results)
    alone, X = fitted(name), problem(name)[1]
    assert first.status_ == "converged"
    assert first.objective_ == pytest.approx(alone.objective_, rel=2 * TOL)
    ours, theirs = (X @ each.coef_.T + each.intercept_ for each in (first, alone))
    assert abs(ours - theirs).mean() < 5e-3 * theirs.std()
    assert np.array_equal(getattr(first, "classes_", []), getattr(alone, "classes_", []))
    for other in others:
        assert np.array_equal(other.coef_, first.coef_)
        assert np.array_equal(other.intercept_, first.intercept_)


def test_awkward_fits_end_as_in_one_process(results):
    expected = awkward_fits()
    assert [each.status_ for each in expected] == 2 * ["converged"] + 2 * ["separated"]
    for own in results:
        for ours, alone in zip(own["awkward"], expected, strict=True):
            assert (ours.status_, ours.coef_.dtype) == (alone.status_, alone.coef_.dtype)
            causes = (each.message_.partition("separat")[2] for each in (ours, alone))
            assert sorted(next(causes)) == sorted(next(causes))  # Columns that tie have no order.
            assert ours.objective_ == pytest.approx(alone.objective_, rel=2e-4)


def test_every_rank_refuses_what_is_wrong_on_one(results):
    words = ["y contains NaN", "X contains NaN", "number of columns", "alpha", "one process only"]
    for own in results:
        assert all(word in message for word, message in zip(words, own["refusals"], strict=True))


def test_a_fit_without_the_keyword_stays_on_its_rank(results):
    assert [own["own rows"] for own in results] == pytest.approx(range(RANKS))


def test_the_median_is_exact(results):
    values = np.concatenate([np.arange(1000.0, 41_000), np.arange(2000.0, 82_000)]) ** 2 // 5000
    assert {own["median"] for own in results} == {np.quantile(values, 0.5, method="lower")}


@pytest.mark.parametrize(
    ("name", "by"),
    [(name, "ranks") for name in COMMANDS] + [(name, "one process") for name in list(COMMANDS)[:8]],
)
def test_shards_give_the_joined_files_model(results, folder, monkeypatch, name, by):
    monkeypatch.chdir(folder)
    line, saved = f"{COMMANDS[name]} --json --tol {TOL}", f"ranks{list(COMMANDS).index(name)}.json"
    code, out, err = results[0]["command", name]
    if by == "one process":
        saved = "shards.json"
        code, out, err = surestep_fit(f"{line} -o {saved}")
    assert code == 0, err
    ours = json.loads(out)
    theirs = json.loads(surestep_fit(f"{line.replace('part*', 'joined')} -o joined.json")[1])

    for key in ("classes", "rows", "baselines", "status"):
        assert ours[key] == theirs[key]
    about_columns = [note for note in ours["notes"] if not note.startswith(("part", "No file"))]
    assert about_columns == theirs["notes"]
    for fit, expected in zip(ours["fits"], theirs["fits"], strict=True):
        assert fit["objective"] == pytest.approx(expected["objective"], rel=2 * TOL)
        if expected["std_error"]:
            errors = (np.array([*each["std_error"].values()], float) for each in (fit, expected))
            assert next(errors) == pytest.approx(next(errors), rel=0.02, nan_ok=True)
    assert ours["not_identified"] == theirs["not_identified"]
    if theirs["holdout"]:
        assert ours["holdout"]["rows"] == theirs["holdout"]["rows"]
        [scores], [expected] = ours["holdout"]["scores"], theirs["holdout"]["scores"]
        assert scores == pytest.approx(expected, rel=1e-3)
    model, joined = (json.loads(Path(each).read_text()) for each in (saved, "joined.json"))
    for key in ("text", "inputs", "products"):
        assert model["design"].get(key) == joined["design"].get(key)


def test_only_the_first_rank_speaks(results, folder):
    (code, out, err), *others = (own["report"] for own in results)
    assert (code, others) == (0, [(0, "", "")] * (RANKS - 1))
    assert "town[T.Zug]" in out
    assert f"2,600 rows and 3 terms on {RANKS} ranks" in err
    assert "95% intervals" in (folder / "fit.svg").read_text()
    assert "No file is left for 1 rank" in results[0]["command", "idle rank"][2]


@pytest.mark.parametrize("content", BAD_LAST_SHARDS)
def test_a_bad_shard_ends_every_rank_with_one_error(results, folder, content):
    (code, out, err), *others = (own["bad", content] for own in results)
    assert (code, out, others) == (1, "", [(1, "", "")] * (RANKS - 1))
    assert err.count("Error:") == 1
    assert BAD_LAST_SHARDS[content] in err
    assert not list(folder.glob("bad*/model.json"))


def test_hosts_may_see_files_of_their_own_but_must_agree(results):
    assert json.loads(results[0]["own disks"][1])["rows"] == 2600
    assert "several see one named part1.csv" in results[0]["overlap"][2]
    assert "different options" in results[0]["options"][2]


if __name__ == "__main__":
    run_rank()
