"""The network benchmarks, for two steps on generated data. Tasks that download are left out."""

import gzip
import io
import json
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def importable_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "networks")
    # The benchmarks set these for the whole process.
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    monkeypatch.setattr("torch.set_flush_denormal", lambda mode: None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    files = {
        "tinyshakespeare.txt": b"to be or not " * 99,
        "sms_spam.tsv": b"ham\ta b\nspam\tb b\n" * 99,
    }
    for part in ("train", "t10k"):
        files[f"{part}-images-idx3-ubyte"] = rng.bytes(16 + 20 * 784)
        files[f"{part}-labels-idx1-ubyte"] = bytes(8) + bytes(range(10)) * 2
    for name, content in files.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
    (folder / "matrices").mkdir()
    for name in ("flights", "diamonds", "california"):
        # Enough rows that the held-out ones have some rare events.
        np.savez(folder / "matrices" / name, X=rng.normal(size=(4000, 3)), y=rng.normal(size=4000))
    with tarfile.open(folder / "cifar10_jpeg.tar.gz", "w:gz") as archive:
        for name in (f"{part}/{k}/0.png" for part in ("train", "test") for k in range(10)):
            Image.frombytes("RGB", (32, 32), rng.bytes(3072)).save(picture := io.BytesIO(), "png")
            member = tarfile.TarInfo(name)
            member.size = picture.tell()
            archive.addfile(member, io.BytesIO(picture.getvalue()))
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    def run(main, *tasks):
        options = f"--fashion={folder}", f"--log={folder}/log.jsonl"
        monkeypatch.setattr(sys, "argv", ["", str(folder), *options, "--steps=2", *tasks])
        main()
        return capsys.readouterr().out.splitlines()[2:]

    return run


def logged(folder, task, name):
    """Map each rate and seed to the validation and the test score."""
    lines = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return {
        tuple(each["run"][2:4]): each["scores"] for each in lines if each["run"][:2] == [task, name]
    }


def test_every_task_takes_steps(folder):
    from tasks import LARGE, TASKS, Sources
    from training import train

    for name, make in TASKS.items():
        downloads = make.__module__.endswith("pretrained") or name.endswith("ratings")
        if not (
            downloads
            or name.startswith(("ppo", "trainer", "rare_words", "rare_products", "transfer"))
            or name in LARGE
        ):
            task = replace(make(Sources(folder, folder)), steps=2)
            assert np.isfinite(train(task, "SureStep", None, 0)).all(), name


def test_the_comparison_runs_and_resumes(run, folder, monkeypatch):
    import compare

    monkeypatch.setattr(compare, "MARGIN", np.inf)
    tasks = "--tasks", "diamond_prices", "communities", "--optimizers", "SureStep", "Prodigy"
    tasks += ("--seeds=2",)
    rows = run(compare.main, *tasks)
    for task, row in zip(tasks[1:3], rows, strict=True):
        rate, _, ratio = map(float, row.split("|")[3:6])
        theirs = logged(folder, task, "AdamW")
        swept = {rate: scores[0] for (rate, seed), scores in theirs.items() if seed == 0}
        assert rate == min(sorted(swept), key=swept.get)
        ours = sum(scores[1] for scores in logged(folder, task, "SureStep").values())
        assert ratio == pytest.approx(ours / (theirs[rate, 0][1] + theirs[rate, 1][1]), abs=5e-4)
    assert (folder / "log.png").stat().st_size > 10_000
    monkeypatch.delattr("training.train")
    assert run(compare.main, *tasks) == rows


def test_a_noisy_task_gets_more_seeds_for_both_optimizers(run, folder, monkeypatch):
    import compare

    monkeypatch.setattr(compare, "MARGIN", 0.0)
    (row,) = run(compare.main, "--tasks", "sensor_field", "--optimizers", "SureStep", "--seeds=2")
    rate, _, ratio = map(float, row.split("|")[3:6])
    ours, theirs = (logged(folder, "sensor_field", name) for name in ("SureStep", "AdamW"))
    assert rate == min({r for r, _ in theirs}, key=lambda r: theirs[r, 0][0] + theirs[r, 1][0])
    sums = [sum(log[r, seed][1] for seed in range(8)) for log, r in ((ours, None), (theirs, rate))]
    assert ratio == pytest.approx(sums[0] / sums[1], abs=5e-4)


@pytest.mark.parametrize(("name", "rate"), [("SureStep", None), ("AdamW", 0.01)])
def test_a_run_in_pieces_ends_where_a_whole_one_does(folder, name, rate):
    from tasks import TASKS, Sources
    from training import OutOfTime, train

    task = replace(TASKS["diamond_prices"](Sources(folder, folder)), steps=5)
    with pytest.raises(OutOfTime) as stop:
        train(task, name, rate, 0, deadline=0)
    assert train(task, name, rate, 0, saved=stop.value.args[0]) == train(task, name, rate, 0)


def test_the_ablation_has_a_row_for_each_constant(run, folder):
    import ablation

    from surestep._rules.sure_step import SureStepRule

    constants = dict.fromkeys(title.split("`")[1] for title in ablation.CHANGES)
    assert list(constants) == list(SureStepRule._fields)
    row = run(ablation.main, "--tasks", "linear_counts")[-1]
    names = "SureStep, extra_count=1e-09", "SureStep"
    changed, whole = (logged(folder, "linear_counts", name)[None, 0][0] for name in names)
    assert float(row.split("|")[3]) == pytest.approx(changed / whole, abs=5e-3)
    assert changed != whole


def test_an_optimizer_that_stands_still_misses_the_mean_and_surestep_does_not():
    optax = pytest.importorskip("optax")
    import outliers

    still = optax.set_to_zero(), lambda state, params: params
    compared = {"SureStep": outliers.optimizers(3000)["SureStep"], "still": still}
    problem = outliers.SKEWED["mostly 0"], True, outliers.MODELS[0], 2000
    assert outliers.failures(*problem, np.random.default_rng(0), compared, 3000) == ["still"]


def test_a_limit_scores_1_for_the_best_model():
    pytest.importorskip("optax")
    import jax.numpy as jnp
    import limits
    from sklearn.linear_model import LinearRegression, LogisticRegression

    def score(problem, solver):
        solver.fit(problem.x, problem.y[:, 0])
        return problem.score([(solver.coef_.reshape(-1, 1), jnp.asarray(solver.intercept_))])

    rng = np.random.default_rng(0)
    # Least squares gives each indicator's rows their mean.
    assert score(limits.rare_segment(rng), LinearRegression()) == pytest.approx(1)
    assert score(limits.rare_class(rng), LogisticRegression(tol=1e-8)) == pytest.approx(1, abs=0.1)
    # A constant leaves the sine's variance of 1/2, and no held-out row has a gross error.
    constant = [(np.zeros((30, 1)), 50)]
    assert limits.distant_start(rng, 0.1).score(constant) == pytest.approx(0.59 / 0.09, rel=0.05)


def test_a_limit_counts_the_runs_that_are_far_off_or_diverge():
    pytest.importorskip("optax")
    import limits

    assert limits.cell([0.4, 0.5, 1.0, 2.0, np.inf]) == "1.00 (2)"


def test_surestep_finds_the_mean_of_a_limit_once_it_is_remedied():
    pytest.importorskip("optax")
    import limits

    generate, remedy = limits.CASES["huge claims, many inputs"]
    scores = limits.scores(replace(generate(np.random.default_rng(0)), steps=3000), remedy, seed=0)
    assert scores["clipped AdamW"] < 0.1
    assert scores["remedied"] == pytest.approx(1, abs=0.2)


def test_the_game_makes_progress(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from oracles import min_max

    monkeypatch.setattr(min_max, "STEPS", 100)
    assert min_max.error(0.3, 8.0, 0.05, seed=0) < 0.5 * min_max.MEAN.norm()
