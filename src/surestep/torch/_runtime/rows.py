"""The rows of a table that a sparse gradient touches, as dense tensors that any backend can run."""

from typing import Any

import torch

from surestep.torch._runtime.state import EXACT, State, exact_value


class Rows:
    """The table is not averaged, as that would move every row: it is its own iterate z."""

    def __init__(self, table: Any, state: State) -> None:
        grad = table.grad.coalesce()
        self._at, self._whole = tuple(grad.indices()), {"x": table} | state
        rows = {name: each[self._at].contiguous() for name, each in self._whole.items()}
        self.dense: dict[str, torch.Tensor] = {"g": grad.values()} | rows

    def put_back(self) -> None:
        rows = self.dense
        if "lag" in rows:
            z = exact_value(rows["x"], rows) + rows["lag"]
            rows = rows | {"x": z, EXACT: z, "lag": torch.zeros_like(z)}
        for name, whole in self._whole.items():
            whole[self._at] = rows[name].to(whole.dtype)
