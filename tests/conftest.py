import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def people():
    """Forty firms whose people share a shock, with a target of each kind."""
    rng, rows = np.random.default_rng(0), 800
    firm = rng.integers(40, size=rows)
    x, town = rng.uniform(1, 3, rows), rng.choice(["Bern", "Chur", "Zug"], rows)
    signal = 0.5 * x + 0.4 * (town == "Zug") + 0.3 * rng.normal(size=40)[firm]
    years = rng.uniform(0.5, 2, rows)
    visits = rng.poisson(years * np.exp(signal - 1))
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.normal(1e4, 1e3, rows),
            "town": town,
            "firm": firm,
            "years": years,
            "y": signal + x * rng.normal(size=rows),
            "wage": rng.gamma(3, np.exp(signal)),
            "visits": visits,
            "cost": rng.gamma(visits + 1e-9, 50) * (visits > 0),
            "owns": 1 * (signal + rng.logistic(size=rows) > 1),
            "mode": np.digitize(signal + rng.logistic(size=rows), [0.5, 2]),
        }
    )
