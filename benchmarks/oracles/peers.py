"""The battery's rivals, written out here: grid-tuned SGD and extragradient, and DoG."""

import itertools

import numpy as np

from surestep import prox

# Relative to the starting distance over the starting gradient. A 1 would be exact in one dimension.
STEP_GRID = np.logspace(-4.3, 2.2, 14)
# An iterate this far out loses its start to rounding, and may then come back to the origin by luck.
BLOWN_UP = 1e6


def mean_draw(problem, x, rng, levels=np.inf):
    """The workers' mean at a stack of points, each worker's clipped to the point's level."""
    draws = problem.draws(x, rng)
    norms = np.linalg.norm(draws, axis=(-2, -1), keepdims=True)
    return np.mean(draws * np.minimum(1, levels / (norms + 1e-300)), axis=0)


def apply_prox(problem, x, steps):
    if problem.prox is None:
        return x
    if isinstance(problem.prox, prox.ElasticNet | prox.Box | prox.Simplex | prox.Product):
        return problem.prox(x, steps)
    pairs = zip(x, steps.flat, strict=True)
    return np.array([problem.prox(u, step) if np.isfinite(u.sum()) else u for u, step in pairs])


def fixed_settings(problem, settings, steps, seed):
    """Return the errors of the last iterate and of the second half's mean, for each setting."""
    sizes, decays, levels = np.array(settings).T[..., None, None]
    rng, x, total = np.random.default_rng(seed), np.tile(problem.x0, (len(settings), 1, 1)), 0.0
    for k in range(steps):
        size = sizes * (1 + k) ** -decays
        term = apply_prox(problem, x - size * mean_draw(problem, x, rng, levels), size)
        if problem.is_game:
            x = apply_prox(problem, x - size * mean_draw(problem, term, rng, levels), size)
        else:
            x = term
        x = np.where(problem.error(x)[:, None, None] < BLOWN_UP, x, np.nan)
        total = total + (k >= steps // 2) * term
    return problem.error(np.array([x, total / (steps - steps // 2)]))


def tuned(problem, steps):
    """Tune on one draw of the noise. The three best settings then run on three new draws.

    A sampled problem's winner runs once more, which shows how much of its score was luck.
    """
    unit = np.linalg.norm(problem.x0 - problem.solution) / problem.gradient_scale()
    grid = list(itertools.product(unit * STEP_GRID, [0.0, 0.5], problem.clip_levels()))
    errors = fixed_settings(problem, grid, steps, seed=1).min(axis=0)
    if problem.traits["noise"] == "none":
        return {"tuned": errors.min()}
    finalists = [grid[k] for k in np.argsort(errors)[:3]]
    means = fixed_settings(problem, 3 * finalists, steps, seed=2).reshape(2, 3, 3).mean(axis=1)
    if problem.traits["noise"] != "sampling":
        return {"tuned": means.min()}
    again = fixed_settings(problem, finalists, steps, seed=3)
    return {"tuned": means.min(), "tuned again": again.flat[means.argmin()]}


def dog(problem, steps):
    """Ivgi, Hinder and Carmon, "DoG is SGD's Best Friend", with its polynomial-decay averaging."""
    rng, x = np.random.default_rng(0), problem.x0[None]
    mean, radius, squares = x, 1e-4 * (1 + np.linalg.norm(x)), 1e-300
    for k in range(steps):
        g = mean_draw(problem, x, rng)
        radius, squares = max(radius, np.linalg.norm(x - problem.x0)), squares + np.sum(g * g)
        size = np.full((1, 1, 1), radius / squares**0.5)
        x = apply_prox(problem, x - size * g, size)
        mean = mean + 9 / (k + 9) * (x - mean)
    return problem.error(mean[0])
