"""A fit as the user posed it, on the columns as given."""

from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep._losses.protocol import Loss
from surestep.linear_model._kernels.shifted import Penalty, Scaling
from surestep.linear_model._problem.columns import Columns


class Objective(NamedTuple):
    """A loss and a penalty, on the columns as given."""

    loss: Loss
    l1: float
    l2: float
    lower: Array
    upper: Array

    def times(self, alpha: float) -> "Objective":
        """Return the objective with a multiple of the penalty."""
        return self._replace(l1=alpha * self.l1, l2=alpha * self.l2)

    def scaled_penalty(self, scaling: Scaling) -> Penalty:
        """Return the same penalty in scaled coordinates, with a free intercept appended."""
        factor = scaling.factor
        return Penalty(
            np.append(self.l1 * factor, 0.0),
            np.append(self.l2 * factor**2, 0.0),
            np.append(self.lower / factor, -np.inf),
            np.append(self.upper / factor, np.inf),
        )


class Problem(NamedTuple):
    """One fit. `baseline` is the user's offset: what each row's prediction starts from."""

    columns: Columns
    objective: Objective
    targets: Array
    fit_intercept: bool
    baseline: Array
