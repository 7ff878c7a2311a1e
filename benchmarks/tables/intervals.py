"""How often 95% confidence intervals and 90% prediction intervals hold, in simulation.

Usage: python benchmarks/tables/intervals.py [--repeats 1000] [WORD ...]

Words choose the lines whose names have them.
"""

import argparse
import warnings
import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

import surestep

NORMAL, STUDENT, EXPONENTIAL = stats.norm(), stats.t(4), stats.expon(-1)
FORMULA = "y ~ x + z + d"
FIRM_SIZES = [8, 12, 15, 22, 30, 41, 55, 70, 97, 150]


def table(rng, rows, noise=NORMAL, group=None, shared=0.0):
    """y = 1 + 2 x - z + d / 2 + (1/2 + x + d / 2) noise. A group may share x and some noise."""
    group = np.arange(rows) if group is None else group
    x = rng.uniform(0, 2, rows)[group if shared else slice(None)]
    z, d = rng.normal(size=rows), 1.0 * (rng.random(rows) < 0.3)
    own, common = rng.normal(size=(2, rows))
    normal = (1 - shared) ** 0.5 * own + shared**0.5 * common[group]
    y = 1 + 2 * x - z + d / 2 + (0.5 + x + d / 2) * noise.ppf(special.ndtr(normal))
    return pd.DataFrame({"y": y, "x": x, "z": z, "d": d, "group": group})


def truth(noise=NORMAL, quantile=None):
    shift = 0 if quantile is None else noise.ppf(quantile)
    return {"x": 2 + shift, "z": -1, "d": 0.5 + shift / 2}


def plain(rows, noise, quantile, rng):
    model = surestep.fit(FORMULA, table(rng, rows, noise), quantile=quantile)
    return model, truth(noise, quantile)


def survey(quantile, rng):
    """Rows with a large target are sampled four times as often."""
    data = table(rng, 2000)
    data["w"] = np.where(data["y"] > 5, 1.25, 5.0)
    sample = data[rng.random(len(data)) < 1 / data["w"]]
    return surestep.fit(FORMULA, sample, quantile=quantile, weights="w"), truth(NORMAL, quantile)


def high_leverage(rng):
    """One column is Pareto's, and another is 0 in all but five rows."""
    data = table(rng, 80).assign(size=rng.pareto(3, 80), rare=1.0 * (np.arange(80) < 5))
    return surestep.fit(f"{FORMULA} + size + rare", data), truth() | {"size": 0, "rare": 0}


def tariff(rng):
    age, zone, car = np.indices((5, 3, 4)).reshape(3, -1)
    cells = pd.DataFrame({"age": age, "zone": zone, "car": car})
    cells["years"] = 9000 * 0.5 ** (abs(age - 1.5) + zone + car)
    cells["claims"] = rng.poisson(0.1 * cells["years"] * np.exp(0.2 * zone - 0.1 * age))
    model = surestep.fit("claims ~ age + zone + C(car)", cells, "poisson", exposure="years")
    return model, {"age": -0.1, "zone": 0.2, "C(car)[T.3]": 0}


def classes(rng):
    data = table(rng, 300)
    data["y"] = 1 * (rng.logistic(size=300) < data["x"] - data["z"] / 2 - 1)
    return surestep.fit(FORMULA, data), {"x": 1, "z": -0.5, "d": 0}


def panel(effects, quantile, rng):
    person = np.repeat(np.arange(90), np.tile([3, 5, 8], 30))
    data = table(rng, len(person), group=person)
    data["y"] += 3 * rng.normal(size=90)[person]
    model = surestep.fit(f"{FORMULA} {effects}", data, quantile=quantile, cluster="group")
    return model, truth(NORMAL, quantile)


def firms(rng):
    return table(rng, sum(FIRM_SIZES), group=np.repeat(np.arange(10), FIRM_SIZES), shared=0.2)


def ten_clusters(quantile, rng):
    model = surestep.fit(FORMULA, firms(rng), quantile=quantile, cluster="group")
    return model, truth(NORMAL, quantile)


def two_ways(rng):
    firm, year = np.indices((40, 12)).reshape(2, -1)
    x, z, y = rng.normal(size=(3, 480)) + rng.normal(size=(3, 40))[:, firm]
    x, y = [x, y] + rng.normal(size=(2, 12))[:, year] / 2
    data = pd.DataFrame({"y": y, "x": x, "z": z, "firm": firm, "year": year})
    return surestep.fit("y ~ x + z", data, cluster=["firm", "year"]), {"x": 0, "z": 0}


def zeros(rng):
    data = table(rng, 1000, EXPONENTIAL)
    return data.assign(y=np.exp(data["y"] / 3) * (rng.random(1000) < 0.3))


def schools(rng):
    return table(rng, 900, group=np.arange(900) // 30, shared=0.5)


CONFIDENCE = {
    "mean, t(4) noise, 500 rows": partial(plain, 500, STUDENT, None),
    "median, normal noise, 150 rows": partial(plain, 150, NORMAL, 0.5),
    "quantile 0.1, t(4) noise, 500 rows": partial(plain, 500, STUDENT, 0.1),
    "quantile 0.9, exponential noise, 500 rows": partial(plain, 500, EXPONENTIAL, 0.9),
    "quantile 0.99, normal noise, 2,000 rows": partial(plain, 2000, NORMAL, 0.99),
    "quantile 0.99, normal noise, 300 rows": partial(plain, 300, NORMAL, 0.99),
    "mean, sampled by the target, with weights": partial(survey, None),
    "quantile 0.75, sampled by the target, with weights": partial(survey, 0.75),
    "mean, 80 rows with high leverage": high_leverage,
    "Poisson, a tariff's 60 cells": tariff,
    "logistic, 300 rows": classes,
    "mean, 90 effects nested in the clusters": partial(panel, "+ C(group)", None),
    "median, 90 absorbed effects nested in the clusters": partial(panel, "| group", 0.5),
    "mean, 10 clusters of 8 to 150 rows": partial(ten_clusters, None),
    "median, 10 clusters of 8 to 150 rows": partial(ten_clusters, 0.5),
    "mean, 40 firms by 12 years, clustered both ways": two_ways,
}
PREDICTION = {
    "prediction, 70% zeros": (zeros, None),
    "prediction for new clusters, from 30": (schools, "group"),
}


def confidence(draw, rng, repeats):
    held = []
    for _ in range(repeats):
        model, true = draw(rng)
        terms, values = model.tidy().set_index("term").loc[list(true)], list(true.values())
        is_held = (terms["lower"] <= values) & (values <= terms["upper"])
        held.append(is_held.where(terms["std_error"].notna()).to_numpy(float))
    if (missing := np.isnan(held).mean()) == 1:
        return "no errors: few rows" if "few rows" in model.summary() else "no errors"
    shares = 100 * np.nanmean(held, axis=0)
    return f"{shares.min():.1f} to {shares.max():.1f}" + f" ({missing:.1%} have none)" * bool(
        missing
    )


def prediction(draw, cluster, rng, repeats):
    held = []
    for _ in range(max(repeats // 20, 1)):
        model = surestep.fit(FORMULA, draw(rng), quantile=[0.1, 0.9], cluster=cluster)
        new = pd.concat([draw(rng) for _ in range(5)])
        lower, upper = model.predict_interval(new, level=0.9).T
        held.append(new["y"].between(lower, upper).mean())
    return f"{100 * np.mean(held):.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--repeats", type=int, default=1000)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    lines = {name: partial(confidence, draw) for name, draw in CONFIDENCE.items()}
    lines |= {name: partial(prediction, *each) for name, each in PREDICTION.items()}
    print("| fit and table | % that hold |\n|---|---|")
    for name, measure in lines.items():
        if any(word in name for word in options.words):
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            print(f"| {name} | {measure(rng, options.repeats)} |", flush=True)


if __name__ == "__main__":
    main()
