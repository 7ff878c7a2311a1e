import runpy
from pathlib import Path

import jax
import numpy as np

from surestep import optax as so

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_flax_classifier_learns_and_gets_the_averaged_weights():
    names = runpy.run_path(str(EXAMPLES / "flax_classifier.py"))
    assert names["accuracy"] > 0.95
    nnx, model = names["nnx"], names["model"]
    state, params = names["optimizer"].opt_state, nnx.as_pure(nnx.state(model))
    averaged = names["averaged"].layers[0].kernel[...]
    np.testing.assert_array_equal(averaged, so.eval_params(state, params)["layers"][0]["kernel"])
    assert (averaged != model.layers[0].kernel[...]).any()

    # An option's tree may be made from the model, though `update` sees it unwrapped.
    tx = so.sps_safe(lr=jax.tree.map(lambda leaf: leaf.ndim - 1, nnx.state(model)))
    moves = jax.jit(tx.update)(params, tx.init(params), value=1.0)[0]["layers"][0]
    assert (moves["kernel"].any(), moves["bias"].any()) == (True, False)


def test_the_variational_fit_agrees_with_least_squares():
    names = runpy.run_path(str(EXAMPLES / "numpyro_regression.py"))
    x, y = names["x"], names["y"]
    slopes, [squares], *_ = np.linalg.lstsq(x, y)
    errors = np.sqrt(squares / (len(y) - 3) * np.linalg.inv(x.T @ x).diagonal())
    assert names["result"].losses[-1] < 0
    np.testing.assert_allclose(names["slopes"], slopes, atol=errors.min() / 2)
    np.testing.assert_allclose(names["errors"], errors, rtol=0.25)
