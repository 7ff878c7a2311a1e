"""What every backend offers: passes over tensors of one type and device."""

from collections.abc import Sequence
from typing import Any

import torch

from surestep._core import Value
from surestep._rules.updates import Update, buffers_of
from surestep.torch._runtime.fingerprints import Known, exchange
from surestep.torch._runtime.joining import Tensors
from surestep.torch._runtime.precision import EXACT
from surestep.torch._runtime.state import restart
from surestep.torch._runtime.tracing import MOST_BUFFERS


class Bucket:
    """`columns` has this rank's parts of the parameters ("x"), gradients ("g") and buffers.

    If `watched`, each pass also takes the parameters' fingerprints, while it has them at hand.
    """

    def __init__(self, params: Tensors, columns: dict[str, Tensors], watched: bool) -> None:
        self.params, self.columns, self.watched = params, columns, watched
        self._found_at: dict[str, tuple[int, ...]] = {}

    def add(self, name: str, column: Tensors) -> None:
        self.columns[name] = column
        self._found_at.pop(name, None)

    def run(self, update: Update, values: Any) -> Sequence[Value]:
        """Run an update of this type, and return its sums.

        `values` is a list or a vector: whether to change anything, and then the coefficients.
        """
        raise NotImplementedError

    def fingerprints(self) -> list[int] | torch.Tensor:
        """Return those of the parameters as the last pass left them."""
        raise NotImplementedError

    def exchange(self, known: Known) -> Value:
        """Store the fingerprints. Returns whether each has changed."""
        return exchange(known, self.params, self.fingerprints())

    def remember(self, known: Known) -> None:
        self.exchange(known)

    def restart(self, wanted: Value) -> None:
        """Restart the parameters for which a list or a vector is not 0."""
        for k, each in enumerate(wanted):
            if each is not False:
                state = {name: column[k] for name, column in self.columns.items()}
                restart(state["x"], state, each)

    def _addresses(self, name: str) -> tuple[int, ...]:
        if name not in self._found_at:
            self._found_at[name] = tuple(map(torch.Tensor.data_ptr, self.columns[name]))
        return self._found_at[name]

    def _slots(self, update: Update) -> tuple[str, ...]:
        """Return the columns for a compiled loop. A slot that it does not use gets the gradient."""
        buffers, exact = buffers_of(update), EXACT if EXACT in self.columns else "g"
        return "g", "x", exact, *buffers, *("g",) * (MOST_BUFFERS - len(buffers))
