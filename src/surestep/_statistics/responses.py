"""From a fit's values on the link's scale to numbers, classes and their chances."""

import numpy as np
from scipy import special

from surestep._core import Floats
from surestep._losses import BINOMIAL
from surestep.linear_model._task import Task


def responses(task: Task, linear: Floats) -> Floats:
    """The numbers that a regression predicts. Sorting a row's quantiles only brings them nearer."""
    if len(task.quantiles) > 1:
        return np.sort(linear, axis=1)[:, np.argsort(np.argsort(task.quantiles))]
    if (loss := task.losses[0]) is BINOMIAL:
        return special.expit(linear)
    with np.errstate(over="ignore"):
        return np.exp(linear) if loss.log_link else linear


def class_scores(linear: Floats) -> Floats:
    """A column for each class, the largest of which is predicted."""
    return np.hstack([-linear, linear]) if linear.shape[1] == 1 else linear


def log_chances(task: Task, linear: Floats) -> Floats | None:
    """A column for each class, if the loss gives probabilities."""
    if task.loss not in ("log_loss", "multinomial"):
        return None
    if linear.shape[1] == 1:
        return special.log_expit(class_scores(linear))
    odds = linear if task.loss == "multinomial" else special.log_expit(linear)
    return odds - special.logsumexp(odds, axis=1, keepdims=True)
