import math

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from surestep._passes import Chunks, Rows
from surestep._statistics import Calibration, evaluate, score, scores, smearing
from surestep.linear_model._task import Solution, Task


def fitted(loss, x, y, weights=None, offset=None, **task):
    """The rows, and the model whose one fit is x itself."""
    rows = Rows(
        np.array(x, float)[:, None], np.array(y, float), np.arange(len(x)), weights, offset=offset
    )
    solution = Solution(Task(loss, 1, **task), np.array([[0.0, 1.0]]), [0], [0], "converged")
    return Chunks.of([rows]), solution


def test_regression():
    expected = {"r2": 1 - 9 / 24, "rmse": math.sqrt(3), "mae": 1}
    assert score(*fitted("squared_error", [0, 0, 3], [0, 0, 6])) == [pytest.approx(expected)]


def test_weighted_quantile():
    [found] = score(*fitted("quantile", [5, 5], [3, 15], np.array([3.0, 1.0]), quantiles=[0.9]))
    assert found == pytest.approx(
        {"pinball_loss": (3 * 0.2 + 9) / 4, "coverage": 0.75, "pseudo_r2": 1 - 9.6 / 3.6}
    )


def test_no_rows_have_no_scores():
    assert set(score(*fitted("quantile", [], [], quantiles=[0.9]))[0].values()) == {None}


def test_classes():
    odds = math.log(3)
    [found] = score(*fitted("log_loss", [-odds, odds, odds], [0, 1, 0], n_classes=2))
    log_loss = -(2 * math.log(0.75) + math.log(0.25)) / 3
    assert found == pytest.approx({"accuracy": 2 / 3, "log_loss": log_loss, "roc_auc": 0.75})


@pytest.mark.parametrize(("most", "tolerance"), [(10_000, 1e-12), (0, 1e-5)])
def test_the_area_under_the_curve_matches_scikit_learn(monkeypatch, most, tolerance):
    monkeypatch.setattr(scores, "_MOST_ROWS_TO_RANK_FINELY", most)
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=5000), rng.uniform(1, 3, 5000)
    y = x > rng.logistic(size=5000)
    [found] = score(*fitted("log_loss", x / 100 - 5, y, weights, n_classes=2))
    assert found["roc_auc"] == pytest.approx(roc_auc_score(y, x, sample_weight=weights), tolerance)


def test_smearing_is_the_mean_ratio():
    assert smearing(*fitted("squared_error", [1, 1], [0, 2]), base=10) == pytest.approx(10.1 / 2)


def test_counts_are_ranked_and_compared_by_their_rate():
    rates, years = np.log([1, 1, 3]), np.log([4, 4, 2])
    found = evaluate(*fitted("poisson", rates, [5, 1, 4], offset=years))
    assert found.calibration["rows"].tolist() == [2, 1]
    assert found.calibration["predicted"] == pytest.approx([1, 3])
    assert found.calibration["actual"] == pytest.approx([6 / 8, 2])
    assert found.lift["share"] == pytest.approx([0.2, 1])
    assert found.lift["lift"] == pytest.approx([2, 1])


def test_coverage_of_quantiles_and_intervals():
    rows, solution = fitted("quantile", [0] * 4, [-2, -1, 0.5, 3], quantiles=[0.2, 0.8])
    solution = solution._replace(estimates=np.array([[0.0, 0], [1, 0]]))
    found = evaluate(rows, solution, [Calibration(0.2, 0.8, 1.0, ((0.5, 0.25),))]).coverage
    assert found["level"].tolist() == [0.2, 0.8, 0.5]
    assert found["coverage"].tolist() == [0.5, 0.75, 0.5]
    assert found["width"][-1] == 2.5
