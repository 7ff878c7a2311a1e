"""Count false certificates over generated, awkward fits: `python linear_certificates.py`.

A certificate is false if a fit says `converged`, yet its stored model is further above the
reference solver's than `gap_` states. With `--results FILE`, an interrupted run resumes.
"""

import argparse
import json
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from linear_reference import CLASSES, POWERS, Task
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from surestep.linear_model import LinearClassifier, LinearRegressor

REGRESSIONS = (
    *("squared_error", "absolute_error", "quantile", "huber"),
    *("epsilon_insensitive", "squared_epsilon_insensitive"),
)
LOSSES = (*REGRESSIONS, "log_loss", "hinge", "squared_hinge", *POWERS, "multinomial")
# As documented, a gap below this share of the constant model's loss counts as zero.
EXACT_FIT = 1e-11
# The relative error allowed to the comparison itself.
SLACK = 1e-9


# Each design returns its columns, and well-conditioned ones of the same span that carry the signal.
def _powers(rng, n, low, high, most):
    x, degrees = rng.uniform(low, high, n), np.arange(1, rng.integers(2, most + 1) + 1)
    t = (2 * x - low - high) / (high - low)
    return x[:, None] ** degrees, np.cos(degrees * np.arccos(t)[:, None])


def years(rng, n):
    return _powers(rng, n, rng.choice([1800, 1950, 1990]), 2020, 8)


def timestamps(rng, n):
    return _powers(rng, n, 1.7e9 - 10 ** rng.uniform(5, 9), 1.7e9, 5)


def vandermonde(rng, n):
    return _powers(rng, n, 0, 1, 14)


def hilbert(rng, n):
    X = 1 / (rng.uniform(0, 10, (n, 1)) + np.arange(1, rng.integers(4, 11)))
    return X, np.linalg.qr(X)[0] * n**0.5


def near_duplicates(rng, n):
    Z = rng.normal(size=(n, rng.integers(2, 7)))
    Z[:, 1] *= rng.random(n) < rng.choice([0.05, 1])
    return np.c_[Z[:, 0], Z[:, 0] + 10 ** -rng.uniform(4, 14) * Z[:, 1], Z[:, 2:]], Z


def spectrum(rng, n):
    d = rng.integers(3, 10)
    Z, rotation = rng.normal(size=(n, d)), np.linalg.qr(rng.normal(size=(d, d)))[0]
    return Z * np.logspace(0, -rng.uniform(2, 12), d) @ rotation, Z


def offsets(rng, n):
    Z = rng.normal(size=(n, rng.integers(1, 7)))
    return Z + 10 ** rng.uniform(0, 11, Z.shape[1]), Z


def scales(rng, n):
    Z = rng.normal(size=(n, rng.integers(2, 9)))
    return Z * 10 ** rng.uniform(-12, 12, Z.shape[1]), Z


def heavy_tails(rng, n):
    Z = rng.normal(size=(n, rng.integers(2, 7)))
    return np.exp(rng.uniform(1, 5) * Z), Z


def dependent(rng, n):
    levels = rng.integers(2, 7)
    counts = rng.poisson(3, (n, 2))
    X = np.c_[np.eye(levels)[rng.integers(levels, size=n)], counts, counts.sum(1), counts[:, 0]]
    return X, (X - X.mean(0)) / X.std(0)


DESIGNS = (
    *(years, timestamps, vandermonde, hilbert, near_duplicates),
    *(spectrum, offsets, scales, heavy_tails, dependent),
)


class Outcome(NamedTuple):
    """The objectives are those of the stored model, the reference's, and a constant one."""

    seed: int
    design: str
    precision: str
    status: str
    widened: bool
    gap: float
    objective: float
    optimum: float
    constant: float

    @property
    def is_false(self):
        promised = (1 + self.gap + SLACK) * self.optimum + EXACT_FIT * self.constant
        return self.status == "converged" and self.objective > promised

    @property
    def beats_reference(self):
        return self.objective < (1 - 1e-6) * self.optimum - EXACT_FIT * self.constant


def generate(seed, losses=LOSSES):
    """Return a task, its design's name, and an estimator with the arguments of its fit.

    Twenty consecutive seeds for each loss have every design with it, in both precisions.
    """
    rng, design = np.random.default_rng(seed), DESIGNS[seed % 10]
    loss = losses[seed % len(losses)]
    n = int(rng.choice([60, 150, 300]))
    X, signals = design(rng, n)
    # Single precision cannot hold the eighth power of a year, or the square of its products.
    single = seed // (10 * len(losses)) % 2
    X = (X / np.maximum(abs(X).max(0) / 1e15, 1)).astype(np.float32) if single else X
    d = X.shape[1]
    y = signals @ (rng.normal(size=signals.shape[1]) * (rng.random(signals.shape[1]) < 0.7))
    if loss in REGRESSIONS:
        y = y + 10 ** rng.uniform(-2, 0) * rng.standard_t(3, n)
    elif loss in POWERS:
        means = np.exp(y / (1 + y.std()) + rng.uniform(-1, 6))
        y = rng.gamma(2, means / 2) if loss == "gamma" else 1.0 * rng.poisson(means)
    elif loss == "multinomial":
        y = y + (0.3 + y.std()) * rng.logistic(size=n)
        y = np.argsort(np.argsort(y)) * CLASSES // n
    else:
        y = y + (0.3 + y.std()) * rng.logistic(size=n)
        y = np.where(y > np.median(y), 1.0, -1.0)
    weights = rng.lognormal(0, 2, n) if rng.random() < 0.25 else np.ones(n)
    alpha = 10 ** -rng.uniform(2, 20) if rng.random() < 0.5 else 0.0
    l1_ratio = rng.choice([0, 0.5, 1]) if alpha else 0.0
    lower = np.full(d, -np.inf)
    if rng.random() < 0.2 and loss != "multinomial":
        lower[rng.integers(d, size=2)] = 0.0
    fit_intercept = bool(rng.random() < 0.8)
    task = Task(X, y, weights, loss, alpha * l1_ratio, alpha * (1 - l1_ratio), lower, fit_intercept)

    kind = LinearRegressor if loss in (*REGRESSIONS, *POWERS) else LinearClassifier
    model = kind(loss, random_state=0)
    model.set_params(alpha=alpha, l1_ratio=l1_ratio, fit_intercept=fit_intercept)
    model.set_params(bounds=(lower.tolist(), None), warm_start=bool(rng.random() < 0.1))
    if loss == "quantile":
        model.set_params(quantile=task.quantile)
    matrix = sparse.csr_array(X) if rng.random() < 0.25 else X
    return task, design.__name__, model, (matrix, y, weights)


def run(seed, losses=LOSSES):
    task, design, model, (X, y, weights) = generate(seed, losses)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        if model.warm_start:
            model.fit(X[::2], y[::2], weights[::2])
        model.fit(X, y, weights)
    level = np.median(y) if task.fit_intercept and task.loss in REGRESSIONS else 0.0
    level = np.log(y.mean()) if task.fit_intercept and task.loss in POWERS else level
    return Outcome(
        seed,
        design,
        precision=X.dtype.name,
        status=model.status_,
        widened=model.coef_.dtype != X.dtype,
        gap=float(model.gap_),
        objective=float(task.objective(model.coef_, model.intercept_)),
        optimum=float(task.optimum()),
        constant=float(task.objective(0 * model.coef_, level)),
    )


def run_all(seeds, results):
    """Yield each seed's outcome. Those in the file are read from it, and the others are added."""
    lines = results.read_text().splitlines() if results and results.exists() else []
    known = {each.seed: each for each in (Outcome(*json.loads(line)) for line in lines)}
    for seed in seeds:
        outcome = known.get(seed) or run(seed)
        if results and seed not in known:
            with results.open("a") as file:
                print(json.dumps(outcome), file=file)
        yield outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=3_000_000)
    parser.add_argument("--fits", type=int, default=1560)
    parser.add_argument("--results", type=Path)
    options = parser.parse_args()
    seeds, groups = range(options.first_seed, options.first_seed + options.fits), defaultdict(list)
    for outcome in run_all(seeds, options.results):
        if outcome.is_false:
            print(f"False: {outcome}", flush=True)
        for group in (outcome.design, outcome.precision, "all"):
            groups[group].append(outcome)

    statuses = ("converged", "imprecise", "separated", "max_iter")
    print("| design | fits | false |", " | ".join(statuses), "|")
    for group in (*(design.__name__ for design in DESIGNS), "float64", "float32", "all"):
        outcomes, counts = groups[group], Counter(each.status for each in groups[group])
        false = sum(each.is_false for each in outcomes)
        cells = group.replace("_", " "), len(outcomes), false, *(counts[each] for each in statuses)
        print("|", " | ".join(map(str, cells)), "|")
    print(f"{sum(each.widened for each in groups['all'])} float32 fits were kept in float64.")
    beaten = sum(each.status == "converged" and each.beats_reference for each in groups["all"])
    print(f"The reference was over 1e-6 worse than a converged fit {beaten} times.")


if __name__ == "__main__":
    main()
