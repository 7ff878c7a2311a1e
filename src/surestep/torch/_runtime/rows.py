"""The rows of a table that a sparse gradient touches, as dense tensors that any backend can run."""

from typing import Any

import torch

from surestep.torch._runtime.state import EXACT, State, exact_value


class Rows:
    """The table is not averaged, as that would move every row: it is its own iterate z.

    So its stored z is never read, and goes stale. The table's fingerprint is left stale too, and
    whatever next needs z takes the table for edited, and restarts it.
    """

    def __init__(self, table: Any, state: State) -> None:
        grad = table.grad.coalesce()
        self.table, self._at = table, tuple(grad.indices())
        self._whole = {"x": table} | {name: each for name, each in state.items() if name != "z"}
        rows = {name: each[self._at].contiguous() for name, each in self._whole.items()}
        self.dense: dict[str, torch.Tensor] = {"g": grad.values()} | rows
        if "z" in state:
            self.dense["z"] = exact_value(rows["x"], rows).to(state["z"].dtype, copy=True)

    def put_back(self) -> None:
        for name, whole in self._whole.items():
            source = "z" if name in ("x", EXACT) and "z" in self.dense else name
            whole[self._at] = self.dense[source].to(whole.dtype)
