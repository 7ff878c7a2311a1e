"""The papers' optimizers against the authors' package, and against the NumPy methods."""

import numpy as np
import pytest
import sps_safe
import torch

from surestep import methods, minimize, prox, solve_vi
from surestep import torch as st

RNG = np.random.default_rng(0)
A, B = torch.tensor(RNG.normal(size=(80, 6, 5))), torch.tensor(RNG.normal(size=(80, 6)))


def loss_at(x, k):
    return (A[k] @ x - B[k]).abs().mean()


def run(make, steps=40, pieces=(2, 3)):
    params = [torch.ones(size, dtype=torch.float64, requires_grad=True) for size in pieces]
    optimizer = make(params)
    for k in range(steps):
        optimizer.zero_grad()
        loss = loss_at(torch.cat(params), k)
        loss.backward()
        optimizer.step(loss=loss)
    getattr(optimizer, "eval", int)()
    return torch.cat(params).detach().numpy()


def numpy_run(method, penalty=None):
    calls = iter(range(80))

    def oracle(x, rng):
        gradient, loss = torch.func.grad_and_value(loss_at)(torch.tensor(x), next(calls))
        return loss.item(), gradient.numpy()

    return minimize(oracle, np.ones(5), method, penalty, steps=40).x_last


@pytest.mark.parametrize("M", [0.1, 1.0, 10.0])
def test_the_authors_package(M):
    ours = run(lambda params: st.SPSSafe(params, M, -0.1, weight_decay=0.01))
    theirs = run(lambda params: sps_safe.SPS_safe(params, ell_star=-0.1, M=M, weight_decay=0.01))
    np.testing.assert_allclose(ours, theirs, atol=1e-8, rtol=0)
    ours = run(lambda params: st.IMASPSSafe(params, M, -2.0, averaging=9))
    theirs = run(lambda params: sps_safe.IMA_SPS_safe(params, ell_star=-2.0, lambd=9, M=M))
    np.testing.assert_allclose(ours, theirs, atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SPSSafe", {"safeguard": "smooth"}),
        ("IMASPSSafe", {"safeguard": "smooth", "lower_bound": -1}),
        ("IMASPSSafe", {"averaging": "growing"}),
        ("SPSMax", {"c": 0.4}),
        ("SPSMax", {"batches_per_epoch": 4}),
    ],
)
def test_polyak_methods(name, options):
    ours = run(lambda params: getattr(st, name)(params, **options))
    np.testing.assert_allclose(ours, numpy_run(getattr(methods, name)(**options)), atol=1e-10)


@pytest.mark.parametrize("name", ["SGD", "SSTM", "SEG"])
@pytest.mark.parametrize(
    "penalty", [None, prox.L1(0.1), prox.L2Ball(0.5), prox.Simplex(), prox.Box(0, np.arange(5))]
)
def test_shift_methods(name, penalty):
    name, options = f"ProxClipped{name}Shift", (0.02, 0.5, lambda k: 1 / (k + 2))
    calls = 80 if "SEG" in name else 40
    ours = run(lambda params: getattr(st, name)(params, *options, prox=penalty), calls, [5])
    np.testing.assert_allclose(
        ours, numpy_run(getattr(methods, name)(*options), penalty), atol=1e-10
    )


def test_a_min_max_game_with_a_prox_for_each_player():
    u, v = (torch.ones((), dtype=torch.float64, requires_grad=True) for _ in range(2))
    players = [
        {"params": [u], "prox": prox.Box(-1, 1)},
        {"params": [v], "prox": lambda x, step: x.clamp(-1, 1), "maximize": True},
    ]
    optimizer = st.ProxClippedSEGShift(players, 0.5, 1.0, 0.5)
    for _ in range(20):
        optimizer.zero_grad()
        ((u - 0.5) * (v + 0.25)).backward()
        optimizer.step()
    method = methods.ProxClippedSEGShift(0.5, 1.0, 0.5)
    result = solve_vi(lambda x, rng: [x[1] + 0.25, 0.5 - x[0]], [1, 1], method, prox.Box(-1, 1), 10)
    np.testing.assert_allclose([u.item(), v.item()], result.x_last, atol=1e-12)
