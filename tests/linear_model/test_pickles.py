"""Estimators pickled by a release must keep opening. Never regenerate a fixture."""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from surestep.linear_model import LinearRegressor, Progress

FIXTURES = Path(__file__).parent / "fixtures"
STORED, LATER = (pickle.loads((FIXTURES / f"estimators-v{k}.pickle").read_bytes()) for k in (1, 2))


@pytest.mark.parametrize("fixture", [STORED, LATER], ids=["v1", "v2"])
@pytest.mark.parametrize("name", STORED["fitted"])
def test_a_fitted_estimator_predicts_and_goes_on_learning(fixture, name):
    X, stored = fixture["X"], fixture["fitted"][name]
    estimator = pickle.loads(pickle.dumps(stored["estimator"]))
    assert estimator.predict(X).ravel().tolist() == pytest.approx(
        np.ravel(stored["predictions"]).tolist()
    )
    assert all(isinstance(each, Progress) for each in getattr(estimator, "history_", []))
    assert clone(estimator).get_params() == estimator.get_params()
    estimator.partial_fit(X, stored["y"])
    np.testing.assert_allclose(estimator.coef_, stored["coef after another batch"], rtol=1e-6)


def test_an_unfitted_estimator_keeps_its_parameters():
    assert STORED["unfitted"].get_params() == LinearRegressor("huber", alpha=0.5).get_params()


def test_new_pickles_name_public_paths_only():
    named = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    Recording(io.BytesIO(pickle.dumps(STORED))).load()
    assert {name for name in named if "surestep" in name} == {"surestep.linear_model"}
