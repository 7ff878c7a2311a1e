"""The rows of a table that a sparse gradient touches, as dense tensors that any backend can run."""

import torch

from surestep.torch._runtime.precision import EXACT, exact_value
from surestep.torch._runtime.state import State


class Rows:
    """The table is not averaged, as that would move every row: it is its own iterate z.

    So its stored z is never read, and goes stale. The table's fingerprint is left stale too, and
    whatever next needs z takes the table for edited, and restarts it.
    """

    def __init__(self, table: torch.Tensor, grad: torch.Tensor, state: State) -> None:
        grad = grad.coalesce()
        self.table, self._at = table, tuple(grad.indices())
        self._whole = {name: buffer for name, buffer in state.items() if name != "z"}
        self.x, self.g = self._read(table), grad.values()
        self.state = {name: self._read(buffer) for name, buffer in self._whole.items()}
        if "z" in state:
            self.state["z"] = exact_value(self.x, self.state).to(state["z"].dtype, copy=True)

    def put_back(self) -> None:
        if "z" in self.state:
            self.x.copy_(self.state["z"])
            if EXACT in self.state:
                self.state[EXACT].copy_(self.state["z"])
        self.table[self._at] = self.x
        for name, buffer in self._whole.items():
            buffer[self._at] = self.state[name]

    def _read(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor[self._at].contiguous()
