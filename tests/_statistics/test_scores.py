import math

import numpy as np
import pytest

from surestep._encoding.dataset import EncodedRows
from surestep._io.model_file import TableModel
from surestep._statistics.scores import score


def scores_of(loss, x, y, weights=None, quantiles=None, classes=None):
    """Scores of the model whose one fit is x itself."""
    model = TableModel.model_construct(
        target="y",
        loss=loss,
        quantiles=quantiles,
        classes=classes,
        features=[],
        intercepts=[0.0],
        coefficients=[[1.0]],
    )
    [scores] = score(model, EncodedRows(np.array(x, float)[:, None], np.array(y, float), weights))
    return scores


def test_regression():
    expected = {"r2": 1 - 9 / 24, "rmse": math.sqrt(3), "mae": 1}
    assert scores_of("squared_error", [0, 0, 3], [0, 0, 6]) == pytest.approx(expected)


def test_weighted_quantile():
    scores = scores_of("quantile", [5, 5], [3, 15], np.array([3.0, 1.0]), quantiles=[0.9])
    assert scores == pytest.approx(
        {"pinball_loss": (3 * 0.2 + 9) / 4, "coverage": 0.75, "pseudo_r2": 1 - 9.6 / 3.6}
    )


def test_classes():
    odds = math.log(3)
    scores = scores_of("log_loss", [-odds, odds, odds], [0, 1, 0], classes=["a", "b"])
    log_loss = -(2 * math.log(0.75) + math.log(0.25)) / 3
    assert scores == pytest.approx({"accuracy": 2 / 3, "log_loss": log_loss, "roc_auc": 0.75})
