"""Optimizers that train at one point and recommend another."""

from functools import cached_property
from typing import Any

import torch

from surestep.torch._guards.edits import Edits, frozen
from surestep.torch._guards.sharding import drop_gathered_weights
from surestep.torch._optimizers.base import Optimizer
from surestep.torch._runtime.state import State, restart


class AveragingOptimizer(Optimizer):
    """It swaps the model's weights between the two."""

    _watches_weights = True
    # The count of steps when `eval` was called, if a graph can take steps unseen.
    _evaluated_at: float | None = None

    def train(self) -> None:
        self._switch(evaluating=False)

    def eval(self) -> None:
        self._switch(evaluating=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._evaluated_at = None

    def _prepare_switch(self) -> None:
        """Runs before every step and switch, even one to the present mode."""

    def _show_average(self, param: torch.Tensor, state: State) -> None:
        raise NotImplementedError

    def _show_training_weights(self, param: torch.Tensor, state: State) -> None:
        raise NotImplementedError

    def _switch(self, evaluating: bool) -> None:
        # State that was made in inference mode could not be updated later.
        with torch.inference_mode(False), torch.no_grad():
            self._check_replays(evaluating)
            self._prepare_switch()
            if evaluating != bool(self._statistics["evaluating"]):
                self._swap(evaluating)

    def _swap(self, evaluating: bool) -> None:
        # Frozen weights stay as they are.
        still = set(frozen(self.param_groups))
        for param, state in self.state.items():
            if param in still:
                restart(param, state)
            if state:
                (self._show_average if evaluating else self._show_training_weights)(param, state)
        drop_gathered_weights(list(self.state))
        self._statistics["evaluating"] = float(evaluating and any(self.state.values()))

    def _check_replays(self, evaluating: bool) -> None:
        """A replayed step cannot call `train`, so it would have stepped from the average."""
        if not self._in_a_graph or not (evaluating or self._statistics["evaluating"]):
            return
        steps = float(self._statistics["steps"])
        before, self._evaluated_at = self._evaluated_at, steps if evaluating else None
        if before not in (None, steps):
            raise RuntimeError(
                "A CUDA graph took steps after eval(): call train() before a replay."
            )


class PointsOptimizer(AveragingOptimizer):
    """Its state has points beside the weights, which an outside edit of the model must restart."""

    @cached_property
    def _edits(self) -> Edits:
        return Edits()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_edits": self._edits}

    @torch.no_grad()
    def state_dict(self) -> dict[str, Any]:
        own = dict(self.state)
        self.state.update({p: self._edits.restarted(p, state) for p, state in own.items()})
        try:
            return super().state_dict()
        finally:
            self.state.update(own)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # The model may be loaded next, so its weights count from their next use.
        self._edits = Edits()

    def _evaluation_weights(self, param: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def _training_weights(self, param: torch.Tensor) -> torch.Tensor:
        """Invert `_evaluation_weights`, for a checkpoint that dropped the saved weights."""
        raise NotImplementedError

    def _create_state(self) -> None:
        super()._create_state()
        self._edits.restart_any(self.state)

    def _prepare_switch(self) -> None:
        if not self._edits.copies:
            self._edits.remember(self.state)

    def _swap(self, evaluating: bool) -> None:
        self._edits.restart_any(self.state)
        super()._swap(evaluating)
        self._edits.remember(self.state)

    def _show_average(self, param: torch.Tensor, state: State) -> None:
        # Keeping these, not recomputing them, leaves the run the same to the last bit.
        state["training"] = param.detach().clone()
        param.copy_(self._evaluation_weights(param))

    def _show_training_weights(self, param: torch.Tensor, state: State) -> None:
        saved = state.pop("training", None)
        param.copy_(self._training_weights(param) if saved is None else saved)
