"""The optimizers that the network benchmarks compare."""

import functools
import math
from unittest import mock

import torch

from surestep.torch import SureStep

# SureStep, and any with another rule that a benchmark adds.
VARIANTS = {
    "SureStep": SureStep,
    "SureStep, muon": functools.partial(SureStep, direction="muon"),
}


class Scheduled:
    """Optimizers that step together, with a linear warm-up and cosine decay."""

    def __init__(self, optimizers, steps, warm_up, clipped=()):
        def factor(k):
            return min((k + 1) / max(warm_up, 1), (1 + math.cos(math.pi * k / steps)) / 2)

        schedulers = [torch.optim.lr_scheduler.LambdaLR(each, factor) for each in optimizers]
        self._parts, self._clipped = [*optimizers, *schedulers], clipped

    def step(self, closure):
        if self._clipped:
            torch.nn.utils.clip_grad_norm_(self._clipped, 1.0)
        for part in self._parts:
            part.step()

    def eval(self):
        pass

    def state_dict(self):
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states):
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)


class Muon(torch.optim.Muon):
    def step(self):
        """PyTorch orthogonalizes in bfloat16, which is slow on many CPUs."""
        if not self.param_groups[0]["params"][0].is_cpu:
            return super().step()
        with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
            return super().step()


def schedule_free_plus(params, steps):
    """It is in the schedule_free repository, and not in that project's package on PyPI."""
    from schedulefree.adamc_schedulefree_plus_paper import AdamCScheduleFreePlusPaper

    class Stepping(AdamCScheduleFreePlusPaper):
        def step(self, closure):
            self.param_groups[0]["lr"] = min((self.param_groups[0]["k"] + 1) / warm_up, 1)
            self.step_func(float(closure()))

    warm_up = max(steps // 20, 1)
    optimizer = Stepping(params, c_warmup=2 * warm_up)
    optimizer.train()
    return optimizer


def make_optimizer(name, model, steps, rate):
    """All but AdamW and Muon are at their authors' defaults."""
    params = [param for param in model.parameters() if param.requires_grad]
    if name == "AdamW":
        return Scheduled([torch.optim.AdamW(params, rate, fused=True)], steps, steps // 20, params)
    if name == "Muon":
        hidden = dict.fromkeys(param for param in model.layers.parameters() if param.ndim == 2)
        optimizers = [
            Muon(list(hidden), rate, weight_decay=0.01, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW([param for param in params if param not in hidden], rate, fused=True),
        ]
        return Scheduled(optimizers, steps, steps // 20, params)
    if name == "Prodigy":
        from prodigyopt import Prodigy

        return Scheduled([Prodigy(params)], steps, 0)
    if name == "ScheduleFree+":
        return schedule_free_plus(params, steps)
    if name == "Schedule-Free":
        from schedulefree import AdamWScheduleFree

        optimizer = AdamWScheduleFree(params, warmup_steps=steps // 20)
        optimizer.train()
        return optimizer
    return VARIANTS[name](params)
