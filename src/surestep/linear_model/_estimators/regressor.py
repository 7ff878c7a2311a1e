"""The linear regressor."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from surestep._core import Array, Ranks, check_choice
from surestep._losses import (
    DEFAULTS,
    LOSSES,
    PARAMETERS,
    check_parameters,
    check_targets,
    loss_names,
)
from surestep._passes import Rows
from surestep.linear_model._estimators import validation
from surestep.linear_model._estimators.base import LinearEstimator
from surestep.linear_model._task import Task


def _can_stream(regressor: "LinearRegressor") -> bool:
    if regressor.epsilon == "auto":
        raise AttributeError('A stream cannot estimate epsilon="auto": pass a number.')
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressor(RegressorMixin, LinearEstimator):
    """Linear regression to a proven optimum, on raw columns, with no step size to tune.

    Minimizes, on the columns as given and with the intercept unpenalized::

        weighted mean loss + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)

    Parameters
    ----------
    loss : str, default="squared_error"
        With r = y - prediction: "squared_error" is r^2 / 2; "absolute_error" is |r|; "quantile" is
        max(q r, (q - 1) r); "huber" is r^2 / 2 up to |r| = epsilon and linear beyond;
        "epsilon_insensitive" is max(|r| - epsilon, 0), which "squared_epsilon_insensitive"
        squares. "poisson", "gamma", "tweedie" and "negative_binomial" are half the unit deviance,
        with a log link: the model predicts exp(X w + intercept + offset).
    quantile : float or sequence of floats, default=0.5
        The q of the quantile loss, between 0 and 1. A sequence fits one model for each.
    epsilon : float or "auto", default=0.1
        The threshold of the Huber and insensitive losses, in the target's units. For Huber's,
        "auto" makes it 1.345 times the residuals' scale, which is their median size over 0.6745.
    power : float, default=1.5
        The Tweedie variance is mean^power, from 1 (Poisson) to 2 (Gamma).
    theta : float, default=1.0
        The negative binomial's variance is mean + mean^2 / theta.
    alpha : float, default=0.0
        The penalty's strength.
    l1_ratio : float, default=0.0
        The L1 share of the penalty.
    penalty : {"elasticnet", "l1", "l2", None}, default="elasticnet"
        "l1" and "l2" override `l1_ratio`, and None overrides `alpha`.
    fit_intercept : bool, default=True
    positive : bool, default=False
        Keep the coefficients nonnegative.
    bounds : (lower, upper), optional
        Bounds on the coefficients. Each side is None, a number, or a number for each column.
        A Series or dict is matched to the columns by name.
    tol : float or None, default=1e-4
        Stop once objective / optimum - 1 is proven to be at most this. None is the tightest, 1e-10.
    max_iter : int, default=1000
        The most epochs and Newton steps, together.
    solver : {"auto", "sps_safe", "ima_sps_safe"}, default="auto"
        The last two are the methods of "Safeguarded Stochastic Polyak Step Sizes for Non-smooth
        Optimization" as published, on unscaled columns. They stop near the optimum, not at it.
    safeguard : float or "smooth", default=1.0
        That paper's M. Its solvers alone use it.
    averaging : float or "growing", default=9.0
        That paper's lambda, for "ima_sps_safe". "growing" is lambda_t = t.
    batch_size : int, default=32
        Rows in each step of that paper's solvers.
    shuffle : bool, default=True
        Visit the rows in a new random order in each epoch.
    warm_start : bool, default=False
        Start `fit` from the present coefficients.
    n_jobs : int, optional
        Threads for independent fits. The default is one for each core.
    verbose : int, default=0
        Print each entry of the history as it is made.
    random_state : int or RandomState, optional
        Seeds the order of the rows.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_quantiles, n_features)
        Of X's type, or float64 if float32 cannot hold the model to within `tol`.
    intercept_ : float, or ndarray of shape (n_quantiles,)
    epsilon_ : float
        The threshold that epsilon="auto" has found. `objective_` and `gap_` are for this one.
    objective_ : float, or ndarray with an entry for each fit
    gap_ : float, or ndarray with an entry for each fit
        A proven bound on objective / optimum - 1, or infinity if there is none.
    status_ : {"converged", "max_iter", "imprecise", "separated", "stalled", "streaming"}
        Why the fit stopped. All but the first and last come with a ConvergenceWarning.
    message_ : str
        The status in a sentence, which names the columns at fault.
    n_iter_ : int
    history_ : list of Progress

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4]], [1, 3, 5, 7, 1000]
    >>> model = LinearRegressor(loss="absolute_error").fit(X, y)
    >>> model.predict([[10]]).round(2)
    array([21.])
    """

    __module__ = "surestep.linear_model"  # Pickles name this.

    loss: str = field(default="squared_error", kw_only=False)
    quantile: float | Sequence[float] = 0.5
    epsilon: float | Literal["auto"] = 0.1
    power: float = 1.5
    theta: float = 1.0

    @available_if(_can_stream)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Learn from one batch of a stream, in one pass."""
        with self._unchanged_on_error():
            first = not self.__sklearn_is_fitted__()
            self._partial_fit(self._inputs(X, y, sample_weight, offset, Ranks(), reset=first))
        return self

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Return a prediction for each row, or a column of them for each quantile.

        With a log link it is the mean, and without an `offset` that for one unit of exposure.
        """
        predictions = self._linear_predictions(X, offset)
        return np.exp(predictions) if LOSSES[self.loss].log_link else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R^2, or its mean over several quantiles."""
        columns, y = np.atleast_2d(self.predict(X, offset=offset).T), self._as_numbers(y, y)
        return float(np.mean([r2_score(y, each, sample_weight=sample_weight) for each in columns]))

    def _as_numbers(self, given: Any, y: Any) -> Array:
        targets = check_array(
            y, ensure_2d=False, dtype=np.float64, order="C", ensure_min_samples=0, input_name="y"
        )
        return self._in_fitted_units("y", given, targets)

    def _inputs(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, ranks: Ranks, reset: bool
    ) -> Rows:
        X, labels = self._validated(X, y, ranks, reset=reset)
        targets = self._as_numbers(y, labels)
        check_targets(self._loss_task().losses[0], targets)
        for loss in ("quantile", "tweedie", "negative_binomial"):
            name = PARAMETERS[loss]
            if self.loss != loss and not np.array_equal(getattr(self, name), DEFAULTS[name]):
                message = f'{name} has no effect on loss="{self.loss}"; set loss="{loss}".'
                warnings.warn(message, stacklevel=3)
        weights = validation.check_weights(sample_weight, len(targets))
        return self._rows(X, targets, weights, offset, ranks)

    def _loss_task(self) -> Task:
        check_choice("loss", self.loss, loss_names(classifies=False))
        check_parameters(self.loss, given := {name: getattr(self, name) for name in DEFAULTS})
        quantiles = np.atleast_1d(given.pop("quantile")).tolist()
        return Task(self.loss, self.n_features_in_, quantiles, **given)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOSSES and LOSSES[self.loss].log_link
        return tags

    def _has_one_output(self) -> bool:
        return self.loss != "quantile" or np.ndim(self.quantile) == 0
