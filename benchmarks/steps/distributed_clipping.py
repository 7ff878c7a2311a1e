"""The communication hook beside other ways to clip, with unlike ranks and one heavy-tailed rank.

Usage: torchrun --standalone --nproc-per-node 4 benchmarks/steps/distributed_clipping.py

Rank i has the loss |x - c_i|^2 / 2 in 10 dimensions, so the solution is the mean of the c_i. Rank 0
has 1.5-stable gradient noise, and the others Gaussian. Each seed is one parameter tensor.
"""

import numpy as np
import torch
import torch.distributed as dist

from surestep._experiments import noise
from surestep.torch import ShiftedClipping

SEEDS, STEPS, LEVELS = 40, 300, (1.0, 4.0, 16.0, 64.0)
OPTIMIZERS = {
    "SGD": lambda params: torch.optim.SGD(params, 0.05, foreach=True),
    "AdamW": lambda params: torch.optim.AdamW(params, 0.1, weight_decay=0, fused=True),
}


class Points(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.points = torch.nn.ParameterList(torch.zeros(10) for _ in range(SEEDS))

    def forward(self, centres):
        return (torch.stack(tuple(self.points)) - centres).square().sum() / 2


def errors(make, samples, solution, hook=None, after=None):
    """Return the median and the 95th percentile over seeds of the distance to the solution."""
    model = torch.nn.parallel.DistributedDataParallel(Points())
    if hook is not None:
        ShiftedClipping(model, **hook)
    points = list(model.parameters())
    optimizer = make(points)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for centres in samples:
        optimizer.zero_grad()
        model(centres).backward()
        if after:
            grads = [point.grad for point in points]
            torch._foreach_mul_(
                grads, (after / torch.stack(grads).norm(dim=1)).clamp(max=1).tolist()
            )
        optimizer.step()
        schedule.step()
    return np.quantile((torch.stack(points).detach() - solution).norm(dim=1), [0.5, 0.95]).tolist()


def main():
    dist.init_process_group("gloo")
    rank, centres = (
        dist.get_rank(),
        np.random.default_rng(0).normal(2, 5, (dist.get_world_size(), 10)),
    )
    draw = noise.gaussian if rank else noise.stable
    samples = centres[rank] + draw(np.random.default_rng(rank + 1), (STEPS, SEEDS, 10))
    problem = torch.tensor(samples).float(), torch.tensor(centres.mean(0))
    settings = {
        "no clipping": [{}],
        "clipping after averaging, best level": [{"after": level} for level in LEVELS],
        "per-rank clipping, best level": [{"hook": {"clip": c, "shift_rate": 0}} for c in LEVELS],
        "ShiftedClipping, untuned": [{"hook": {}}],
    }
    lines = [f"| | {' | '.join(OPTIMIZERS)} |", "|---|--:|--:|"]
    for name, choices in settings.items():
        best = (
            min(errors(make, *problem, **each) for each in choices) for make in OPTIMIZERS.values()
        )
        lines.append(f"| {name} | {' | '.join(f'{a:.3f} / {b:.3f}' for a, b in best)} |")
    if rank == 0:
        print(*lines, sep="\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
