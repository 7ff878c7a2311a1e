"""The time of `sure_step` over that of `optax.adamw`, and its result beside PyTorch's SureStep.

Each time is the median of calls that take turns. The results need Debian's dataset-fashion-mnist.

Usage: python benchmarks/steps/optax_step.py [times | results]
"""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path
from statistics import mean, median, stdev

import jax
import jax.numpy as jnp
import numpy as np
import optax

from surestep.optax import eval_params, sure_step

CALLS, SEEDS = 20, 5
# A perceptron's widths, and the rows in a batch.
MODELS = [((784, 128, 128, 10), 64), ((512, 2048, 512, 2048, 512, 2048, 512, 10), 1024)]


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


def milliseconds(step, widths, inputs, donated):
    """Return the times under AdamW and under SureStep."""
    runs = []
    for tx in (optax.adamw(1e-3), sure_step()):
        params = random_layers(widths)
        jitted = jax.jit(partial(step, tx), donate_argnums=(0, 1) if donated else ())
        runs.append((jitted, [params, tx.init(params)], []))
    for _ in range(1 + CALLS):
        for jitted, carried, times in runs:
            start = time.perf_counter()
            carried[:] = jax.block_until_ready(jitted(*carried, *inputs))
            times.append(1e3 * (time.perf_counter() - start))
    return [median(times[1:]) for *_, times in runs]


def print_times():
    print("| weights | jitted function | `adamw`, ms | `sure_step`, ms | ratio |")
    print("|--:|---|--:|--:|--:|")
    for widths, rows in MODELS:
        params, rng = random_layers(widths), np.random.default_rng(0)
        batch = jnp.float32(rng.normal(size=(rows, widths[0]))), jnp.arange(rows) % 10
        gradient = jax.value_and_grad(loss_of)(params, *batch)
        for name, step, inputs, donated in [
            ("update", update, gradient, False),
            ("update, donated", update, gradient, True),
            (f"training step on {rows:,} rows, donated", train_step, batch, True),
        ]:
            theirs, ours = milliseconds(step, widths, inputs, donated)
            size = optax.tree.size(params)
            print(f"| {size:,} | {name} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.1f} |")


def result_in_jax(task, seed):
    """Train from PyTorch's first weights, on its batches."""
    import torch

    torch.manual_seed(seed)
    arrays = [jnp.array(each.detach().numpy().T) for each in task.model().parameters()]
    params, tx = list(zip(arrays[::2], arrays[1::2], strict=True)), sure_step()
    state, step = tx.init(params), jax.jit(partial(train_step, tx))
    batches = task.batches(torch.Generator().manual_seed(seed))
    for _ in range(task.steps):
        params, state = step(params, state, *(each.numpy() for each in next(batches)))
    test = (each[1::2].numpy() for each in task.held_out)
    return float(loss_of(eval_params(state, params), *test))


def print_results(fashion):
    import torch
    from network_tasks import TASKS, Sources
    from network_training import train

    torch.set_num_threads(1)
    task = TASKS["fashion_mlp"](Sources(Path(), fashion))
    print("| backend | test loss | each seed |\n|---|--:|---|")
    for name, run in [
        ("PyTorch", lambda seed: train(task, "SureStep", None, seed)[1]),
        ("JAX", partial(result_in_jax, task)),
    ]:
        losses = [run(seed) for seed in range(SEEDS)]
        each = ", ".join(f"{loss:.4f}" for loss in losses)
        print(f"| {name} | {mean(losses):.4f} ± {stdev(losses):.4f} | {each} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=["times", "results"])
    parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    options = parser.parse_args()
    if options.table != "results":
        print_times()
    if options.table != "times":
        print_results(options.fashion)
