"""Run by three ranks. Prints the name of each check that passes."""

import os
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist

from surestep import methods, minimize, prox, solve_vi
from surestep.torch import ShiftedClipping

dist.init_process_group("gloo")
RANK, GROUP = dist.get_rank(), {"process_group": dist.group.WORLD}
CENTRE = (0.0, 0.0, 9.0)[RANK]
BY_HAND = [17 / 6, 31 / 12, 9 / 4, 23 / 12]


def worked_example():
    seen, oracle = [], lambda x, rng: (None, x - CENTRE)
    shifted, naive = methods.ProxClippedSGDShift(0.5, 1, 0.5), methods.ProxClippedSGD(0.5, 1)
    result = minimize(oracle, [3], shifted, steps=150, callback=seen.append, **GROUP)
    assert [step.x[0] for step in seen[:4]] == pytest.approx(BY_HAND)
    assert result.x == pytest.approx([3])
    assert minimize(oracle, [3], naive, steps=150, **GROUP).x == pytest.approx([0.5])


def worked_example_by_hook():
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, 3)
    model, optimizer = (
        torch.nn.parallel.DistributedDataParallel(layer),
        torch.optim.SGD([layer.weight], 0.5),
    )
    ShiftedClipping(model, clip=1, shift_rate=0.5)
    for expected in BY_HAND:
        optimizer.zero_grad()
        ((model(torch.ones(1)) - CENTRE).square().sum() / 2).backward()
        optimizer.step()
        assert layer.weight.item() == pytest.approx(expected)


def operator_of(worker):
    def operator(x, rng):
        value = np.array([x[0] + x[1], x[1] - x[0]]) - worker + rng.standard_t(1.5, 2)
        return value * (np.nan if rng.random() < 0.02 else 1)

    return operator


def same_as_in_process():
    operators = [operator_of(worker) for worker in range(4)]
    oracles = [lambda x, rng, F=F: (1 + x @ x, F(x, rng)) for F in operators]
    own = (slice(1), slice(1, 3), slice(3, 4))[RANK]
    for solve, workers, method in [
        (minimize, oracles, None),
        (minimize, oracles, methods.IMASPSSafe()),
        (minimize, oracles, methods.ProxClippedSGDShift(0.1, 1, 0.1)),
        (minimize, oracles, methods.ProxClippedSSTMShift(0.01, 1, 0.1)),
        (solve_vi, operators, None),
        (solve_vi, operators, methods.ProxClippedSGDAShift(0.1, 1, 0.1)),
        (solve_vi, operators, methods.ProxClippedSEGShift(0.1, 1, 0.1)),
    ]:
        spread = solve(workers[own], [1, 1], method, prox.L1(0.1), 30, **GROUP).resume(20)
        local = solve(workers, [1, 1], method, prox.L1(0.1), 50)
        np.testing.assert_allclose(spread.x, local.x, atol=1e-11)
        np.testing.assert_allclose(spread.history.gradient_norm, local.history.gradient_norm)
        assert spread.history.skipped == local.history.skipped > 0


def ranks_that_disagree():
    def oracle(x, rng):
        return None, x

    stop = (lambda step: step.steps_taken == 3) if RANK == 1 else None
    assert len(minimize(oracle, [1], callback=stop, **GROUP).history) == 3
    with pytest.raises(ValueError, match="same x0"):
        minimize(oracle, [RANK], **GROUP)
    with pytest.raises(ValueError, match="same steps"):
        minimize(oracle, [1], steps=5 + RANK, **GROUP)


for check in sys.argv[1:]:
    globals()[check]()
    if RANK == 0:
        print(check, flush=True)
# Gloo's threads, which live while the group has a reference, can abort Python's shutdown.
os._exit(0)
