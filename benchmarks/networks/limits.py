"""The generated problems on which SureStep is known to fail, and what each remedy is worth.

Usage: python benchmarks/networks/limits.py [--seed N] [--runs N]

A run's score is ideally 1. It is the predicted mean over the table's, or a held-out loss over that
of the true model. A cell has the median score, and the number of runs that end outside 0.5 to 2.
"""

import argparse
import functools
from dataclasses import dataclass, replace

import numpy as np
import optax
from outliers import first_weights, optimizers, predict, train

ROWS = 20_000


@dataclass
class Problem:
    """A table whose mean is to be found, over the rows that are `judged`."""

    start: list
    x: np.ndarray
    y: np.ndarray
    steps: int = 6000
    batch_size: int = 32
    judged: object = ...
    loss: object = optax.squared_error

    def score(self, params):
        return predict(params, self.x[self.judged]).mean() / self.y[self.judged].mean()


@dataclass(kw_only=True)
class Prediction(Problem):
    """A table whose rows past the first `ROWS` are held out, and have a known least loss."""

    least_loss: float

    def score(self, params):
        return self.loss(predict(params, self.x[ROWS:]), self.y[ROWS:]).mean() / self.least_loss


def claims(rng, shape, rate, mean):
    return (rng.random(shape) < rate) * rng.exponential(mean, shape)


def rare_segment(rng):
    inside = rng.random((ROWS, 1)) < 0.005
    x = np.c_[inside, rng.normal(size=(ROWS, 5))]
    y = rng.normal(size=(ROWS, 1)) + inside * rng.exponential(50, (ROWS, 1))
    return Problem(first_weights(rng, (6, 1)), x, y, judged=inside[:, 0])


def column_of_ones(rng):
    x, y = np.c_[np.ones(ROWS), rng.normal(size=(ROWS, 199))], claims(rng, (ROWS, 1), 0.01, 100)
    [(weight, _)] = first_weights(rng, (200, 1))
    return Problem([(weight,)], x, y, steps=3000)


def spikes_in_a_short_run(rng):
    x, spikes = rng.normal(size=(ROWS, 5)), 500.0 * (rng.random((ROWS, 1)) < 0.02 / 32)
    return Problem(first_weights(rng, (5, 1)), x, spikes + rng.normal(size=(ROWS, 1)), steps=3000)


def rare_huge_claims(rng):
    x, y = 1.0 * (rng.random((ROWS, 50)) < 0.1), claims(rng, (ROWS, 1), 0.002, 5000)
    return Problem(first_weights(rng, (50, 32, 1)), x, y)


def huge_claims_on_many_inputs(rng):
    x, y = rng.normal(size=(ROWS, 200)), claims(rng, (ROWS, 1), 0.01, 5000)
    return Problem(first_weights(rng, (200, 1)), x, y)


def distant_start(rng, gross_share=0.0):
    x = rng.normal(size=(2 * ROWS, 30))
    y = 50 + np.sin(2 * x[:, :1]) + rng.normal(0, 0.3, (2 * ROWS, 1))
    y[:ROWS] += (rng.random((ROWS, 1)) < gross_share) * rng.choice([-300, 300], (ROWS, 1))
    return Prediction(first_weights(rng, (30, 24, 1)), x, y, least_loss=0.3**2)


def rare_class(rng):
    share, loss = 0.002, optax.sigmoid_binary_cross_entropy
    y, shift = np.float32(rng.random((10 * ROWS, 1)) < share), rng.normal(0, 0.7, (20, 1))
    x = rng.normal(size=(len(y), 20)) + y * shift.T
    prior = np.log([share / (1 - share)])
    # For two normal classes, the true log odds are linear.
    log_odds = np.float32(prior + x[ROWS:] @ shift - np.sum(shift**2) / 2)
    least = loss(log_odds, y[ROWS:]).mean()
    hidden, (weight, _) = first_weights(rng, (20, 64, 1))
    return Prediction([hidden, (weight, prior)], x, y, steps=2000, loss=loss, least_loss=least)


def with_larger_batches(problem):
    return replace(problem, batch_size=8 * problem.batch_size)


def with_a_mean_of_1(problem):
    return replace(problem, y=problem.y / problem.y.mean())


def with_a_centred_target(problem):
    return replace(problem, y=problem.y - np.median(problem.y))


def with_a_bias(problem):
    [(weight,)] = problem.start
    return replace(problem, start=[(weight[1:], weight[0])], x=problem.x[:, 1:])


def with_biases_at_0(problem):
    return replace(problem, start=[(weight, 0 * bias) for weight, bias in problem.start])


CASES = {
    "rare segment": (rare_segment, with_larger_batches),
    "column of ones": (column_of_ones, with_a_bias),
    "spikes in a short run": (spikes_in_a_short_run, with_larger_batches),
    "rare, huge claims": (rare_huge_claims, with_larger_batches),
    "huge claims, many inputs": (huge_claims_on_many_inputs, with_a_mean_of_1),
    "distant start": (distant_start, with_a_centred_target),
    "distant start, gross errors": (
        functools.partial(distant_start, gross_share=0.003),
        with_a_centred_target,
    ),
    "rare class": (rare_class, with_biases_at_0),
}
# JAX compiles once for each optimizer that it has not seen.
optimizers_for = functools.cache(optimizers)


def scores(problem, remedy, seed):
    """Return each optimizer's score, and SureStep's with the remedy."""

    def score(optimizer, problem):
        shape = problem.steps, problem.batch_size
        batches = np.random.default_rng(seed).integers(ROWS, size=shape)
        params = train(optimizer, problem.start, problem.x, problem.y, batches, problem.loss)
        return float(problem.score(params))

    compared = optimizers_for(problem.steps)
    found = {name: score(optimizer, problem) for name, optimizer in compared.items()}
    return found | {"remedied": score(compared["SureStep"], remedy(problem))}


def cell(scores):
    failures = sum(not 0.5 <= score <= 2 for score in scores)
    return f"{np.median(scores):.2f} ({failures})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    rng, columns = np.random.default_rng(options.seed), [*optimizers(Problem.steps), "remedied"]
    print(f"| problem | {' | '.join(columns)} | how |\n|---|{'--:|' * len(columns)}---|")
    for name, (generate, remedy) in CASES.items():
        runs = [scores(generate(rng), remedy, rng.integers(2**32)) for _ in range(options.runs)]
        cells = " | ".join(cell([run[column] for run in runs]) for column in columns)
        print(f"| {name} | {cells} | {remedy.__name__.replace('_', ' ')} |", flush=True)


if __name__ == "__main__":
    main()
