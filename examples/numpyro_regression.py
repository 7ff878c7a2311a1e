"""A variational fit in NumPyro. Its loss, the negative ELBO, has no known floor."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

import surestep.optax

rng = np.random.default_rng(0)
x = rng.normal(size=(500, 3))
y = x @ [2.0, -1.0, 0.5] + rng.normal(0, 0.1, 500)


def model(x, y):
    slopes = numpyro.sample("slopes", dist.Normal(0, 10).expand([3]).to_event())
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    numpyro.sample("y", dist.Normal(x @ slopes, noise), obs=y)


guide = AutoNormal(model)
svi = SVI(model, guide, surestep.optax.sure_step(lower_bound=None), Trace_ELBO())
result = svi.run(jax.random.key(0), 5000, x, y, progress_bar=False)

# result.params are the training weights. The optimizer's are unconstrained, so average those.
_, (unconstrained, state) = result.state.optim_state
params = svi.constrain_fn(surestep.optax.eval_params(state, unconstrained))

slopes, errors = params["slopes_auto_loc"], params["slopes_auto_scale"]
print(f"loss: {result.losses[-100:].mean():.0f}")
for slope, error in zip(slopes, errors, strict=True):
    print(f"slope: {slope:.3f} ± {error:.4f}")
