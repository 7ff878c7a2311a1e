"""The cost of a step of `minimize` beside the same method as a bare NumPy loop, at dimension 1,000.

Usage: python benchmarks/oracles/driver_overhead.py
"""

import timeit

import numpy as np

from surestep import methods, minimize, prox

STEPS, CENTRE = 5000, np.linspace(-3, 3, 1000)


def exact(x, rng):
    residual = x - CENTRE
    return residual @ residual / 2 + 1, residual


def noisy(x, rng):
    return exact(x + rng.standard_normal(len(x)), rng)


def polyak_loop(oracle):
    rng, x, total = np.random.default_rng(0), np.zeros(1000), np.zeros(1000)
    for _ in range(STEPS):
        loss, g = oracle(x, rng)
        total += x
        x = x - loss / max(g @ g, 1.0) * g
    return total / STEPS


def shift_loop(oracle):
    rng, x, h = np.random.default_rng(0), np.zeros(1000), np.zeros(1000)
    for _ in range(STEPS):
        difference = oracle(x, rng)[1] - h
        difference *= 5 / max(np.linalg.norm(difference), 5)
        x = x - 0.01 * (h + difference)
        x = np.sign(x) * np.maximum(abs(x) - 0.01, 0)
        h = h + 0.1 * difference
    return x


CASES = {
    "SPSSafe": (polyak_loop, methods.SPSSafe(), None),
    "ProxClippedSGDShift, L1": (shift_loop, methods.ProxClippedSGDShift(0.01, 5, 0.1), prox.L1(1)),
}


def compare(oracle, loop, method, penalty):
    calls = (lambda: minimize(oracle, np.zeros(1000), method, penalty, STEPS), lambda: loop(oracle))
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(7)]
    return np.min(rounds, axis=0) / STEPS * 1e6


if __name__ == "__main__":
    print("| method | oracle | minimize, microseconds | bare loop | ratio |\n|---|---|--:|--:|--:|")
    for name, case in CASES.items():
        for oracle in (noisy, exact):
            ours, bare = compare(oracle, *case)
            print(f"| {name} | {oracle.__name__} | {ours:.1f} | {bare:.1f} | {ours / bare:.1f} |")
    runs = timeit.repeat(lambda: minimize(noisy, np.zeros(1000), steps=STEPS), number=1, repeat=3)
    print(f"| the default | noisy | {min(runs) / STEPS * 1e6:.1f} | | |")
