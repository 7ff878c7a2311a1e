"""Time whole fits with absorbed factors beside pyfixest, and compare their estimates and errors."""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pyfixest

import surestep

TERMS = ["x1", "x2", "x3"]


def panel(rows, with_workers):
    """20,000 firms over 15 years, or 50,000 workers who move among 5,000 firms."""
    rng, ids = np.random.default_rng(0), np.arange(rows)
    if with_workers:
        has_moved = (ids % 6 == 0) | (rng.random(rows) < 0.15)
        firms = rng.integers(rows // 60, size=rows)[np.maximum.accumulate(ids * has_moved)]
        factors = {"worker": ids // 6, "firm": firms}
    else:
        factors = {"firm": ids // 15, "year": 2010 + ids % 15}
    effects = sum(rng.normal(size=each.max() + 1)[each] for each in factors.values()) / 2
    terms = rng.normal(size=(rows, 3)) + effects[:, None] / 2
    linear = effects + terms @ [0.3, -0.2, 0.1]
    targets = {"y": linear + rng.standard_t(3, rows), "count": rng.poisson(np.exp(linear))}
    data = pd.DataFrame(terms, columns=TERMS).assign(**factors, **targets)
    return data, f"~ {' + '.join(TERMS)} | {' + '.join(factors)}"


def timed(fit, repeats):
    """Return the result, and the least time after a first run."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = fit()
        times.append(time.perf_counter() - start)
    return result, min(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workers", action="store_true", help="workers and firms, not years")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    data, right = panel(options.rows, options.workers)
    run = partial(timed, repeats=options.repeats)
    ours = partial(surestep.fit, data=data, cluster="firm")

    print("| fit | surestep | pyfixest | estimates differ by | errors differ by |")
    print("|---|---|---|---|---|")
    for target, loss, peer in ("y", "squared_error", "feols"), ("count", "poisson", "fepois"):
        formula = f"{target} {right}"
        model, seconds = run(partial(ours, formula, loss=loss))
        other, theirs = run(partial(getattr(pyfixest, peer), formula, data, {"CRV1": "firm"}))
        found = pd.DataFrame(model.tidy()).set_index("term").loc[TERMS]
        pairs = (found.estimate, other.coef()), (found.std_error, other.se())
        apart = " | ".join(f"{abs(a / b - 1).max():.0e}" for a, b in pairs)
        print(f"| {loss} | {seconds:.2f} s | {theirs:.2f} s | {apart} |", flush=True)
    print(f"| median | {run(partial(ours, f'y {right}', quantile=0.5))[1]:.2f} s | | | |")


if __name__ == "__main__":
    main()
