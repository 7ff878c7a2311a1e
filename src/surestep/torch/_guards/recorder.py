"""The loss that belongs to the present gradient."""

from typing import Any

import torch

from surestep._core import Value

NO_LOSS = """\
{name} needs the loss, and step() got none. Use one of:
    loss.backward(); optimizer.step(loss=loss)
    optimizer.backward(loss); optimizer.step()    # several backward calls accumulate
    optimizer.step(closure)                       # the closure returns the loss
In a trainer, add the adapter from surestep.torch.lightning, .transformers or .accelerate."""


def one_number(loss: Any) -> Value:
    """Return the loss without its graph, in at least single precision."""
    if not isinstance(loss, torch.Tensor):
        return float(loss)
    if loss.numel() != 1:
        raise ValueError(f"The loss must be one number, but has shape {tuple(loss.shape)}.")
    if hasattr(loss, "full_tensor"):
        loss = loss.full_tensor()
    return loss.detach().reshape(()).to(torch.promote_types(loss.dtype, torch.float32))


class Recorder:
    """Adds up the losses of the backward passes since the gradient was last cleared."""

    def __init__(self) -> None:
        self.total: Value | None = None
        # A parameter that had a gradient after the last backward pass.
        self.witness: torch.Tensor | None = None

    def add(self, loss: Any) -> None:
        # GradScaler skips a step silently, and model.zero_grad() does not tell the optimizer.
        if self.witness is not None and self.witness.grad is None:
            self.take()
        self.total = one_number(loss) + (0.0 if self.total is None else self.total)

    def watch(self, groups: list[dict[str, Any]]) -> None:
        """Call this after a backward pass, so that `add` can tell if its gradient was cleared."""
        params = (param for group in groups for param in group["params"])
        self.witness = next((param for param in params if param.grad is not None), None)

    def take(self) -> Value | None:
        total, self.total, self.witness = self.total, None, None
        return total
