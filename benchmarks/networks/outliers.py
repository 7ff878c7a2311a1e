"""How often SureStep misses the mean of skewed noise, and how often symmetric outliers derail it.

Usage: python benchmarks/networks/outliers.py [--seed N] [--steps N] [--offset X]

Each kind of noise is drawn for every model and table size, at a random strength. A run *misses* if
its mean residual is over a fifth of the way from the noise's mean to its median. It *derails* if
it is further from the true function than a constant is. The offset is added to every target.
"""

import argparse
import functools
import itertools
from collections import Counter

import jax
import numpy as np
import optax

from surestep.optax import eval_params, sure_step

# The widths of a model's layers, and its batch size.
MODELS = (
    ((3, 1), 8),
    ((30, 1), 32),
    ((100, 1), 64),
    ((1, 32, 1), 16),
    ((8, 32, 32, 1), 32),
    ((30, 24, 1), 32),
    ((5, 24, 4), 8),
)
ROWS = (2000, 10_000, 50_000)


class Draws:
    """Arrays of one shape. Rates are per batch, so that outliers are as frequent in any model."""

    def __init__(self, rng, shape, batch_size):
        self.rng, self.shape, self.batch_size = rng, shape, batch_size

    def between(self, low, high):
        return np.exp(self.rng.uniform(np.log(low), np.log(high)))

    def __call__(self, distribution, *parameters):
        return getattr(self.rng, distribution)(*parameters, size=self.shape)

    def events(self, rate):
        return self("random") < rate / (self.batch_size * self.shape[1])

    def spikes(self, rate, mean):
        return self.events(rate) * self("exponential", mean)


def unequal_spikes(draw):
    rate = draw.between(0.1, 0.5)
    signs = 1.0 * draw.events(draw.between(2, 4) * rate) - draw.events(rate)
    return draw("normal") + draw.between(20, 100) * signs


def gains_and_losses(draw):
    rate, gain, factor = draw.between(0.15, 0.6), draw.between(15, 50), draw.between(3, 10)
    return draw("normal") + draw.spikes(rate, gain) - draw.spikes(3 * rate / factor, factor * gain)


def gross_errors(draw):
    sizes = draw.between(20, 1000) * draw("choice", [-1, 1])
    return draw("normal", 0, 0.3) + draw.events(draw.between(0.03, 0.25)) * sizes


SKEWED = {
    "lognormal": lambda draw: draw("lognormal", -1, draw.between(1, 1.8)),
    "Pareto": lambda draw: draw("pareto", draw.between(1.6, 3)),
    "mostly 0": lambda draw: draw.spikes(draw.between(0.3, 4), 20),
    "rare spikes": lambda draw: (
        draw("normal") + draw.between(30, 300) * draw.events(draw.between(0.1, 1))
    ),
    "spikes of both signs, 2 to 4 times as many of one": unequal_spikes,
    "frequent gains, and rarer losses that outweigh them": gains_and_losses,
}
SYMMETRIC = {
    "Cauchy": lambda draw: draw.between(0.1, 1) * draw("standard_cauchy"),
    "Student t": lambda draw: draw.between(0.2, 1) * draw("standard_t", draw.between(1.3, 2.5)),
    "gross errors": gross_errors,
}


def optimizers(steps):
    """Map each name to a transformation, and to what gives the weights to evaluate."""
    rate = optax.warmup_cosine_decay_schedule(0, 1e-2, steps // 20, steps)
    clipped = optax.chain(optax.clip_by_global_norm(1), optax.adamw(rate))
    return {
        "SureStep": (sure_step(), eval_params),
        "`robust=False`": (sure_step(robust=False), eval_params),
        "clipped AdamW": (clipped, lambda state, params: params),
    }


def predict(params, x):
    """Each layer is a weight and a bias, which the last may lack."""
    *hidden, (last, *intercept) = params
    for weight, bias in hidden:
        x = jax.nn.relu(x @ weight + bias)
    return sum(intercept, x @ last)


def first_weights(rng, widths):
    return [
        (rng.uniform(-1, 1, shape) / shape[0] ** 0.5, np.zeros(shape[1]))
        for shape in itertools.pairwise(widths)
    ]


@functools.partial(jax.jit, static_argnames=("optimizer", "loss"))
def train(optimizer, params, x, y, batches, loss=optax.squared_error):
    transformation, recommended = optimizer

    def step(run, rows):
        state, params = run
        gradient = jax.grad(lambda p: loss(predict(p, x[rows]), y[rows]).mean())(params)
        updates, state = transformation.update(gradient, state, params)
        return (state, optax.apply_updates(params, updates)), None

    return recommended(*jax.lax.scan(step, (transformation.init(params), params), batches)[0])


def failures(noise_of, is_skewed, model, rows, rng, optimizers, steps, offset=0.0):
    """Return the names of the optimizers that fail on one problem."""
    widths, batch_size = model
    # Rows past the table's are held out, and give all tables one shape to compile for.
    x = rng.normal(size=(max(ROWS) + 2000, widths[0]))
    truth = offset + (np.sin(2 * x[:, :1]) if len(widths) > 2 else x[:, :1])
    noise = noise_of(Draws(rng, (len(x), widths[-1]), batch_size))
    start = first_weights(rng, widths)
    batches = rng.integers(rows, size=(steps, batch_size))

    def fails(optimizer):
        error = np.array(predict(train(optimizer, start, x, truth + noise, batches), x)) - truth
        if is_skewed:
            mean, median = np.mean(noise[:rows]), np.median(noise[:rows])
            return not abs(error[:rows].mean() - mean) < abs(mean - median) / 5
        return not np.mean(error[rows:] ** 2) < truth.var()

    return [name for name, optimizer in optimizers.items() if fails(optimizer)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--offset", type=float, default=0.0)
    options = parser.parse_args()
    rng, compared = np.random.default_rng(options.seed), optimizers(options.steps)
    print(f"| noise | fault | {' | '.join(compared)} |\n|---|---|{'--:|' * len(compared)}")
    for name, noise_of in (SKEWED | SYMMETRIC).items():
        counts = Counter()
        for model, rows in itertools.product(MODELS, ROWS):
            problem = noise_of, name in SKEWED, model, rows
            counts.update(failures(*problem, rng, compared, options.steps, options.offset))
        cells = " | ".join(str(counts[each]) for each in compared)
        print(f"| {name} | {'misses' if name in SKEWED else 'derails'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
