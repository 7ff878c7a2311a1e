"""The linear classifier."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from surestep._core import Array, Ranks, check_choice, check_number
from surestep._losses import loss_names
from surestep._passes import Rows
from surestep.linear_model._estimators import validation
from surestep.linear_model._estimators.base import LinearEstimator
from surestep.linear_model._task import Task


def _has_probabilities(classifier: "LinearClassifier") -> bool:
    if classifier.loss not in ("log_loss", "multinomial"):
        raise AttributeError(
            f'Probabilities need loss="log_loss" or "multinomial", not {classifier.loss!r}.'
        )
    return True


def _can_stream(classifier: "LinearClassifier") -> bool:
    if classifier.loss == "multinomial":
        raise AttributeError('A stream is fitted one class against the rest: use loss="log_loss".')
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class LinearClassifier(ClassifierMixin, LinearEstimator):
    """Linear classification to a proven optimum, on raw columns, with no step size to tune.

    The objective is `LinearRegressor`'s, and so are the parameters and attributes not listed here.

    Parameters
    ----------
    loss : {"log_loss", "hinge", "squared_hinge", "multinomial"}, default="log_loss"
        With the margin m = label * prediction, for labels -1 and +1: log(1 + exp(-m)),
        max(1 - m, 0), and the square of that. These fit more than two classes one against the
        rest. "multinomial" fits them together, by -log softmax(predictions)[class], which gives
        better probabilities. For two classes it is "log_loss".
    alpha : float, default=1e-4
        The penalty's strength. Without one, the logistic losses have no optimum if the classes
        are separated, and the fit ends with the status "separated".
    class_weight : dict or "balanced", optional
        Multiplies the weight of each class's rows. "balanced" gives all classes the same total.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for more than two
    intercept_ : ndarray of shape (1,), or (n_classes,)

    Examples
    --------
    >>> X, y = [[1e3], [2e3], [8e3], [9e3]], ["low", "low", "high", "high"]
    >>> LinearClassifier().fit(X, y).predict([[0], [1e4]]).tolist()
    ['low', 'high']
    """

    __module__ = "surestep.linear_model"  # Pickles name this.

    loss: str = field(default="log_loss", kw_only=False)
    alpha: float = 1e-4
    class_weight: dict[Any, float] | Literal["balanced"] | None = None

    @available_if(_can_stream)
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Learn from one batch of a stream, in one pass. The first call must list all `classes`."""
        with self._unchanged_on_error():
            first = not self.__sklearn_is_fitted__()
            X, y = self._validated(X, y, Ranks(), reset=first)
            if first and classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            if first:
                check_classification_targets(y)
                self._set_classes(classes)
            elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
                raise ValueError(f"classes differs from the first call's, {self.classes_}.")
            if self.class_weight == "balanced":
                raise ValueError('A stream cannot be "balanced": pass class_weight as a dict.')
            codes, weights = self._codes_and_weights(y, sample_weight, Ranks())
            self._partial_fit(self._rows(X, codes, weights, offset, Ranks()))
        return self

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """Return each row's score for the second of two classes, or for each of more."""
        scores = self._linear_predictions(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Return each row's best-scoring class."""
        best = self._class_scores(X, offset).argmax(axis=1)
        return self.classes_[best]

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Return the logarithm of `predict_proba`, without its underflow."""
        scores = self._class_scores(X, offset)
        return log_softmax(scores if self._loss_task().is_joint else log_expit(scores), axis=1)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Return each class's probability. Those against the rest are scaled to add up to one."""
        return np.exp(self.predict_log_proba(X, offset=offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the accuracy."""
        return accuracy_score(y, self.predict(X, offset=offset), sample_weight=sample_weight)

    def _inputs(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, ranks: Ranks, reset: bool
    ) -> Rows:
        X, y = self._validated(X, y, ranks, reset=reset)
        if len(y):
            check_classification_targets(y)
        labels = np.unique(y)
        if ranks.count > 1:  # An array of objects is not plain data.
            labels = ranks.join(np.array(labels.tolist()) if labels.dtype == object else labels)
        self._set_classes(labels)
        rows = self._rows(X, *self._codes_and_weights(y, sample_weight, ranks), offset, ranks)
        if np.count_nonzero(self._class_totals(rows.target, rows.row_weights, ranks)) == 1:
            raise ValueError("Only one class has rows of nonzero weight; two are needed.")
        if self._loss_task().is_joint and self.solver != "auto":
            raise ValueError(f'solver="{self.solver}" cannot fit classes together; use "auto".')
        if self._loss_task().is_joint and rows.offset is not None and rows.offset.shape[1] == 1:
            raise ValueError("A multinomial offset needs a column for each class.")
        return rows

    def _class_scores(self, X: Any, offset: Any) -> Array:
        scores = self._linear_predictions(X, offset)
        return np.hstack([-scores, scores]) if scores.shape[1] == 1 else scores

    def _set_classes(self, labels: Any) -> None:
        self.classes_ = np.unique(labels)
        if len(self.classes_) < 2:
            raise ValueError(f"There is only one class, {self.classes_.tolist()}; two are needed.")

    def _class_totals(self, codes: Array, weights: Array, ranks: Ranks) -> Array:
        return ranks.tally(np.bincount(codes, weights, len(self.classes_)))

    def _codes_and_weights(self, y: Array, sample_weight: Any, ranks: Ranks) -> tuple[Array, Array]:
        known = np.isin(y, self.classes_)
        if not known.all():
            raise ValueError(f"The label {y[~known].tolist()[0]!r} is not among the classes.")
        codes = np.searchsorted(self.classes_, y)
        weights = validation.check_weights(sample_weight, len(y))
        if self.class_weight is None:
            return codes, weights
        if self.class_weight == "balanced":
            totals = self._class_totals(codes, weights, ranks)
            return codes, weights / np.where(totals > 0, totals, 1.0)[codes]
        factors = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        for factor in factors:
            check_number("Each class_weight", factor)
        return codes, validation.summable(weights * factors[codes])

    def _loss_task(self) -> Task:
        check_choice("loss", self.loss, loss_names(classifies=True))
        return Task(self.loss, self.n_features_in_, n_classes=len(self.classes_))
