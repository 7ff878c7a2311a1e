"""A Flax NNX classifier of points on three spirals."""

import numpy as np
import optax
from flax import nnx

import surestep.optax

rng = np.random.default_rng(0)


def spirals(count):
    labels, radius = rng.integers(3, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * (labels / 3 + radius) + rng.normal(0, 0.2, count)
    return 3 * radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1), labels


rngs = nnx.Rngs(0)
model = nnx.Sequential(nnx.Linear(2, 64, rngs=rngs), nnx.relu, nnx.Linear(64, 3, rngs=rngs))
optimizer = nnx.Optimizer(model, surestep.optax.sure_step(), wrt=nnx.Param)


@nnx.jit
def train_step(model, optimizer, x, labels):
    def loss_of(model):
        return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()

    loss, grads = nnx.value_and_grad(loss_of)(model)
    optimizer.update(model, grads, value=loss)


for _ in range(400):
    train_step(model, optimizer, *spirals(128))

# A new model with the averaged weights. Training could go on with the old one.
averaged = surestep.optax.eval_params(optimizer.opt_state, model)
x, labels = spirals(2000)
accuracy = (averaged(x).argmax(1) == labels).mean()
print(f"accuracy: {accuracy:.3f}")
