"""Per-rank clipping with shifts, as a DistributedDataParallel communication hook."""

from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket
from torch.nn.parallel import DistributedDataParallel

from surestep._core import check_number
from surestep._rules.clipping import Lengths, learned_clip, shift_update
from surestep.torch._runtime import checkpoint
from surestep.torch._runtime.state import working_dtype

_FIGURES = ("steps", *Lengths._fields, "clipped")


class ShiftedClipping:
    """Makes each rank send h + clip(g - h) in place of its gradient g, and learn its shift h.

    One line, `ShiftedClipping(ddp_model)`, registers it, under any optimizer. Each parameter tensor
    has its own norm and level, so the result does not depend on DDP's buckets.

    Parameters
    ----------
    scaler : GradScaler, optional
        Pass it if the loss is scaled, so that the shifts keep their units when the scale changes.
    clip : float, optional
        A fixed level. By default it follows the tensor's recent differences.
    shift_rate : float
        h <- h + shift_rate * clip(g - h). At 0 this is plain per-rank clipping.
    """

    def __init__(
        self,
        model: DistributedDataParallel,
        scaler: torch.amp.GradScaler | None = None,
        *,
        clip: float | None = None,
        shift_rate: float = 0.1,
    ) -> None:
        if not isinstance(model, DistributedDataParallel):
            raise TypeError("ShiftedClipping needs the model as DistributedDataParallel wraps it.")
        check_number("clip", 1 if clip is None else clip, strict=True, infinite=True)
        check_number("shift_rate", shift_rate, highest=1)
        self._scaler, self._clip, self._shift_rate = scaler, clip, shift_rate
        self._group = model.process_group
        self._names = {p: name for name, p in model.module.named_parameters() if p.requires_grad}
        self._shifts = {
            p: p.new_zeros(p.numel(), dtype=working_dtype(p.dtype)) for p in self._names
        }
        self._figures = {p: shift.new_zeros(len(_FIGURES)) for p, shift in self._shifts.items()}
        model.register_comm_hook(self, ShiftedClipping._reduce)

    @property
    def clipped_share(self) -> float:
        """The share of this rank's tensors and steps that were clipped."""
        steps, *_, clipped = torch.stack(list(self._figures.values())).sum(0).tolist()
        return clipped / max(steps, 1)

    def state_dict(self) -> dict[str, Any]:
        """Return this rank's state, under a key of its own. Every rank must save it."""
        own = {
            name: {"shift": self._shifts[param], "figures": self._figures[param]}
            for param, name in self._names.items()
        }
        return {"format": checkpoint.format_of(self), self._key: own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        checkpoint.check_format(state_dict.get("format"), checkpoint.format_of(self))
        saved = state_dict.get(self._key, {})
        sizes = {name: len(entry["shift"]) for name, entry in saved.items()}
        if sizes != {name: param.numel() for param, name in self._names.items()}:
            raise ValueError(f"The checkpoint has no shifts of this model for {self._key}.")
        for param, name in self._names.items():
            self._shifts[param].copy_(saved[name]["shift"])
            self._figures[param].copy_(saved[name]["figures"])

    @property
    def _key(self) -> str:
        return f"rank {self._group.rank()}"

    def _reduce(self, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
        buffer = bucket.buffer()
        # A shift would make a sparse gradient dense, so that is only averaged.
        if buffer.is_sparse:
            buffer.div_(self._group.size())
        else:
            loss_scale = torch.ones((), device=buffer.device)
            if self._scaler is not None:
                loss_scale = self._scaler.scale(loss_scale)
            gradient = buffer.to(working_dtype(buffer.dtype)) / loss_scale
            estimate = self._estimate(bucket.parameters(), gradient)
            buffer.copy_(estimate * (loss_scale / self._group.size()))
        work = dist.all_reduce(buffer, group=self._group, async_op=True)
        return work.get_future().then(lambda done: done.value()[0])

    def _estimate(self, params: list[torch.Tensor], gradient: torch.Tensor) -> torch.Tensor:
        """Return a bucket's estimate, and learn. One that is not finite passes unchanged."""
        shifts, figures = ([table[p] for p in params] for table in (self._shifts, self._figures))
        sizes, shift, old = [len(each) for each in shifts], torch.cat(shifts), torch.stack(figures)
        difference = gradient - shift
        norms = torch.stack(torch._foreach_norm(difference.split(sizes)))
        steps, *lengths, clipped = old.unbind(1)
        factors, seen = learned_clip(Lengths(*lengths), steps, norms, self._clip)
        new = steps + 1, *seen, clipped + (factors * norms < norms)

        ok = norms.isfinite().all()
        torch._foreach_copy_(figures, torch.where(ok, torch.stack(new, 1), old).unbind())
        factors = torch.cat([each.expand(n) for each, n in zip(factors, sizes, strict=True)])
        estimate, learned = shift_update(shift, difference, factors, self._shift_rate)
        torch._foreach_copy_(shifts, torch.where(ok, learned, shift).split(sizes))
        return torch.where(ok, estimate, gradient)
