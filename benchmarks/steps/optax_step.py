"""The time of a jitted Optax update, over that of `optax.adamw` with `clip_by_global_norm`.

Usage: python benchmarks/steps/optax_step.py

Each figure is a ratio of medians, over calls that take turns. An update includes `apply_updates`.
"""

import itertools
import time
from functools import partial
from statistics import median

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surestep.optax import ima_sps_safe, sure_step

# A perceptron's widths, the rows in a batch, and the calls to time.
MODELS = [((784, 128, 128, 10), 64, 100), ((512, 2048, 512, 2048, 512, 2048, 512, 10), 256, 7)]
BASELINE = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3))
OURS = {"`ima_sps_safe`": ima_sps_safe(), "`sure_step`": sure_step()}


def loss_of(layers, x, labels):
    for kernel, bias in layers[:-1]:
        x = jax.nn.relu(x @ kernel + bias)
    kernel, bias = layers[-1]
    return optax.softmax_cross_entropy_with_integer_labels(x @ kernel + bias, labels).mean()


def update(tx, params, state, loss, grads):
    updates, state = tx.update(grads, state, params, value=loss)
    return optax.apply_updates(params, updates), state


def train_step(tx, params, state, x, labels):
    return update(tx, params, state, *jax.value_and_grad(loss_of)(params, x, labels))


def random_layers(widths):
    rng, shapes = np.random.default_rng(0), itertools.pairwise(widths)
    return [(jnp.float32(rng.normal(0, m**-0.5, (m, n))), jnp.zeros(n)) for m, n in shapes]


def milliseconds(step, widths, inputs, donated, calls):
    """Return the baseline's time, and then each of ours."""
    runs = []
    for tx in (BASELINE, *OURS.values()):
        params = random_layers(widths)
        jitted = jax.jit(partial(step, tx), donate_argnums=(0, 1) if donated else ())
        runs.append((jitted, [params, tx.init(params)], []))
    for _ in range(2 + calls):
        for jitted, carried, times in runs:
            start = time.perf_counter()
            carried[:] = jax.block_until_ready(jitted(*carried, *inputs))
            times.append(1e3 * (time.perf_counter() - start))
    return [median(times[2:]) for *_, times in runs]


def main():
    print("| weights | jitted function | AdamW, ms |", " | ".join(OURS), "|")
    print("|--:|---|" + "--:|" * (1 + len(OURS)))
    for widths, rows, calls in MODELS:
        params, rng = random_layers(widths), np.random.default_rng(0)
        batch = jnp.float32(rng.normal(size=(rows, widths[0]))), jnp.arange(rows) % 10
        gradient = jax.jit(jax.value_and_grad(loss_of))(params, *batch)
        for name, step, inputs, donated in [
            ("update", update, gradient, False),
            ("update, donated", update, gradient, True),
            (f"training step on {rows} rows, donated", train_step, batch, True),
        ]:
            theirs, *ours = milliseconds(step, widths, inputs, donated, calls)
            ratios = " | ".join(f"{each / theirs:.1f}" for each in ours)
            size = optax.tree.size(params) / 1e6
            print(f"| {size:.1f}M | {name} | {theirs:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
