"""How often confidence and prediction intervals hold, in simulation with unequal variances.

python benchmarks/table_coverage.py [--repeats 600]
"""

import argparse
import warnings

import numpy as np
import polars as pl
from scipy import stats

import surestep

NOISES = {"normal": stats.norm(), "t(3)": stats.t(3), "exponential": stats.expon(-1)}
QUANTILES = [0.1, 0.5, 0.9]
FORMULA = "y ~ x + z + d"


def table(rng, rows, noise, cluster_size=1):
    """y = 1 + 2 x - z + d / 2 + (1/2 + x + d / 2) noise. Clusters share x and half the noise."""
    cluster = np.arange(rows) // cluster_size
    x, z, d = rng.uniform(0, 2, rows)[cluster], rng.normal(size=rows), rng.random(rows) < 0.3
    normal = (rng.normal(size=rows)[cluster] + rng.normal(size=rows)) / 2**0.5
    y = 1 + 2 * x - z + d / 2 + (0.5 + x + d / 2) * noise.ppf(stats.norm.cdf(normal))
    return pl.DataFrame({"y": y, "x": x, "z": z, "d": 1.0 * d, "cluster": cluster})


def truth(noise, quantile=None):
    shift = 0 if quantile is None else noise.ppf(quantile)
    return np.array([1, 2, -1, 0.5]) + shift * np.array([0.5, 1, 0, 0.5])


def holds(model, true):
    terms = model.tidy()
    return (terms["lower"] <= true) & (true <= terms["upper"])


def held(model, new):
    (lower, upper), y = model.predict_interval(new, level=0.9).T, new["y"].to_numpy()
    return np.mean((lower <= y) & (y <= upper))


def trial(rng, rows, noise, cluster_size, predicts):
    data = table(rng, rows, noise, cluster_size)
    cluster = "cluster" if cluster_size > 1 else None
    mean = surestep.fit(FORMULA, data, cluster=cluster)
    quantiles = surestep.fit(FORMULA, data, quantile=QUANTILES, cluster=cluster)
    return np.r_[
        holds(mean, truth(noise)),
        holds(quantiles, np.concatenate([truth(noise, each) for each in QUANTILES])),
        held(quantiles, table(rng, 2000, noise)) if predicts else np.nan,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=600)
    repeats = parser.parse_args().repeats
    warnings.simplefilter("ignore")
    print("| noise | rows | mean | quantile 0.1 | median | quantile 0.9 | 90% prediction |")
    print("|---" * 7 + "|")
    cases = [(name, 500, 1) for name in NOISES] + [("normal", 3000, 1), ("normal", 2000, 10)]
    for name, rows, cluster_size in cases:
        rng = np.random.default_rng(0)
        trials = [trial(rng, rows, NOISES[name], cluster_size, k % 20 == 0) for k in range(repeats)]
        *terms, predicted = 100 * np.nanmean(trials, axis=0)
        cells = [f"{fit.min():.1f} to {fit.max():.1f}" for fit in np.reshape(terms, (4, 4))]
        name += f", clusters of {cluster_size}" * (cluster_size > 1)
        print(f"| {name} | {rows:,} | {' | '.join(cells)} | {predicted:.1f} |", flush=True)


if __name__ == "__main__":
    main()
