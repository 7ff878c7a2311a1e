"""Seeded problems that others wrote down, most with lopsided gradients, for the battery.

x has one row. Each operator takes x or a stack of them, and draws a batch for each.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats
from synthetic_problems import relative_distance

from surestep import prox


@dataclass
class Problem:
    traits: dict[str, Any]
    operator: Any
    solution: np.ndarray
    prox: Any = None
    x0: Any = 0.0
    is_game: bool = False

    def __post_init__(self):
        self.solution = np.reshape(self.solution, (1, -1))
        self.x0 = self.x0 + np.zeros_like(self.solution)

    def draws(self, x, rng):
        batch = np.broadcast_to(x, (self.traits["batch"], *x.shape))
        return self.operator(batch, rng).mean(axis=0)[None]

    def oracles(self):
        def operator(x, rng):
            return self.draws(x, rng)[0]

        return operator if self.is_game else lambda x, rng: (None, operator(x, rng))

    def error(self, x):
        return relative_distance(self, x)

    def gradient_scale(self):
        return self._root_mean_square(self.x0)

    def clip_levels(self):
        return [np.inf, 3 * self._root_mean_square(self.solution)]

    def _root_mean_square(self, x):
        draws = self.draws(np.tile(x, (2000, 1, 1)), np.random.default_rng(0))
        return np.sqrt(np.sum(draws**2) / 2000)


def dot(a, x):
    return np.sum(a * x, axis=-1, keepdims=True)


def each(x):
    """The shape of one number for each point."""
    return (*x.shape[:-1], 1)


def features(x, rng):
    return np.where(np.arange(x.shape[-1]), rng.normal(size=x.shape), 1.0)


def inventory(rng):
    """The newsvendor of Arrow, Harris and Marschak, for one item or many."""
    size, service = rng.choice([1, 5, 20]), rng.choice([0.9, 0.95, 0.99])
    centre, spread = rng.uniform(0, 6) + rng.normal(size=size), rng.choice([0.25, 0.5, 1])
    costs = rng.lognormal(0, 0.5, size)

    def operator(x, rng):
        return costs * ((x > rng.lognormal(centre, spread, x.shape)) - service)

    return operator, np.exp(centre + spread * stats.norm.ppf(service)), prox.NonNegative()


def extreme_quantile(rng):
    """Koenker and Bassett's regression. With only an intercept, it is a value at risk."""
    size, level = rng.choice([1, 3, 10]), rng.choice([0.01, 0.05, 0.95, 0.99])
    unit, freedom = 10 ** rng.uniform(-2, 3), rng.choice([3, 30])
    slopes = unit * rng.normal(size=size) / size**0.5

    def operator(x, rng):
        a = features(x, rng)
        return a * ((dot(a, x - slopes) > unit * rng.standard_t(freedom, each(x))) - level)

    return operator, slopes + unit * stats.t.ppf(level, freedom) * (np.arange(size) == 0)


def rare_class(rng):
    """King and Zeng's logistic regression for rare events."""
    size = rng.choice([1, 3, 10])
    truth = rng.normal(size=size) / size**0.5
    truth[0] = special.logit(rng.choice([0.05, 0.01]))

    def operator(x, rng):
        a = features(x, rng)
        return a * (special.expit(dot(a, x)) - (rng.random(each(x)) < special.expit(dot(a, truth))))

    return operator, truth


def hinge(rng):
    """A support vector machine on classes so far apart that most gradients are zero."""
    from sklearn.svm import LinearSVC

    size, alpha = rng.choice([2, 5, 20]), rng.choice([1e-3, 1e-2])
    labels = rng.choice([-1.0, 1.0], (400, 1))
    X = rng.normal(size=(400, size)) + labels * rng.choice([1.5, 2.5]) / size**0.5
    exact = LinearSVC(loss="hinge", C=1 / (400 * alpha), fit_intercept=False, random_state=0)
    exact.set_params(tol=1e-7, max_iter=10**6).fit(X, labels.ravel())
    signed = labels * X

    def operator(x, rng):
        a = signed[rng.integers(400, size=x.shape[:-1])]
        return -a * (dot(a, x) < 1)

    return operator, exact.coef_, prox.L2(alpha)


def cournot(rng):
    """Firms choose outputs, and the demand curve's height and slope are random."""
    outputs = 10 ** rng.uniform(-1, 3) * rng.uniform(0.2, 2, rng.choice([2, 5, 10]))
    spread = rng.choice([0.1, 0.5, 1])

    def operator(x, rng):
        slope, height = (rng.lognormal(-(s**2) / 2, s, each(x)) for s in (0.3, spread))
        return slope * (x + dot(1, x)) - outputs - height * outputs.sum()

    return operator, outputs, prox.NonNegative(), 0.0, True


def cvar_portfolio(rng):
    """Rockafellar and Uryasev's program, over the weights and then the value at risk."""
    size, level = rng.choice([3, 10]), rng.choice([0.9, 0.95, 0.99])
    unit = rng.choice([0.02, 0.2])
    loadings = unit * (np.diag(rng.uniform(0.5, 2, size)) + 0.2 * rng.normal(size=(size, size)))
    means, z = unit * rng.uniform(0, 0.5, size), stats.norm.ppf(level)
    even = np.full(size, 1 / size)

    def risk(weights, multiple=stats.norm.pdf(z) / (1 - level)):  # noqa: B008
        return multiple * np.linalg.norm(weights @ loadings) - means @ weights

    budget = optimize.LinearConstraint(np.ones(size), 1, 1)
    best = optimize.minimize(risk, even, bounds=[(0, 1)] * size, constraints=budget, tol=1e-14).x

    def operator(x, rng):
        returns = means + rng.normal(size=x[..., 1:].shape) @ loadings.T
        tail = (-dot(returns, x[..., :-1]) > x[..., -1:]) / (1 - level)
        return np.concatenate([-tail * returns, 1 - tail], axis=-1)

    sets = prox.Product([(size, prox.Simplex()), (1, None)])
    return operator, np.append(best, risk(best, z)), sets, np.append(even, 0)


def poisson(rng):
    """A Poisson likelihood whose features are Student's t with 3 degrees of freedom."""
    size = rng.choice([2, 5, 20])
    X = np.c_[np.ones(500), rng.standard_t(3, (500, size - 1))]
    counts = rng.poisson(np.exp(rng.uniform(-2, 2) + X @ rng.normal(0, 0.3 / size**0.5, size)))
    best = optimize.minimize(
        lambda w: np.mean(np.exp(X @ w) - counts * (X @ w)),
        np.zeros(size),
        jac=lambda w: (np.exp(X @ w) - counts) @ X / 500,
        tol=1e-10,
    ).x

    def operator(x, rng):
        rows = rng.integers(500, size=x.shape[:-1])
        return X[rows] * (np.exp(dot(X[rows], x)) - counts[rows, None])

    return operator, best


def traffic(rng):
    """Wardrop's equilibrium on parallel roads, with the Bureau of Public Roads' delays."""
    size, spread = rng.choice([3, 10, 30]), rng.choice([0.3, 1.0])
    free, capacity = rng.uniform(10, 30, size), rng.uniform(500, 3000, size)
    demand = rng.uniform(0.8, 2) * capacity.sum()

    def flows(time):
        return capacity * (np.maximum(time / free - 1, 0) / 0.15) ** 0.25

    def operator(x, rng):
        incidents = rng.lognormal(-(spread**2) / 2, spread, x.shape)
        return free * (1 + 0.15 * incidents * (x / capacity) ** 4)

    time = optimize.brentq(lambda time: flows(time).sum() - demand, 0, 1e4)
    return operator, flows(time), prox.Simplex(demand), demand / size, True


def matrix_game(rng):
    """A zero-sum game in which each player sees one sampled move of the other."""
    size = rng.choice([3, 5, 10])
    payoffs = rng.normal(size=(size, size))

    def strategy(costs):
        # Once the costs are positive, the value is one over the largest total.
        scaled = optimize.linprog(-np.ones(size), costs.T - costs.min() + 1, np.ones(size)).x
        return scaled / scaled.sum()

    def sampled(mixed, rng):
        return np.sum(np.cumsum(mixed[..., :-1], axis=-1) < rng.random(each(mixed)), axis=-1)

    def operator(x, rng):
        row, column = (sampled(mixed, rng) for mixed in np.split(x, 2, axis=-1))
        return np.concatenate([payoffs.T[column], -payoffs[row]], axis=-1)

    solution = np.r_[strategy(payoffs), strategy(-payoffs.T)]
    return operator, solution, prox.Product([(size, prox.Simplex())] * 2), 1 / size, True


def spare_parts(rng):
    """Base stocks for Poisson demands, where a shortage costs far more than a part on the shelf."""
    size, shortage = rng.choice([1, 5, 20]), rng.choice([20, 100])
    rates, prices = 10 ** rng.uniform(-1, 1, size), rng.lognormal(0, 1, size)

    def operator(x, rng):
        return prices * np.where(rng.poisson(rates, x.shape) > x, -shortage, 1)

    return operator, stats.poisson.ppf(shortage / (shortage + 1), rates), prox.NonNegative()


def facility(rng):
    """The point of Fermat and Weber, nearest in sum to weighted customers in a few towns."""
    size, unit = rng.choice([2, 3, 10]), 10 ** rng.uniform(-1, 4)
    towns = 3 * rng.normal(size=(4, size))
    homes = unit * (towns[rng.integers(4, size=500)] + rng.standard_t(2, (500, size)))
    orders, best = rng.lognormal(0, 1, (500, 1)), homes.mean(axis=0)
    for _ in range(2000):  # Weiszfeld's iteration
        weights = orders / np.linalg.norm(homes - best, axis=1, keepdims=True)
        best = (weights * homes).sum(axis=0) / weights.sum()

    def operator(x, rng):
        rows = rng.integers(500, size=x.shape[:-1])
        return orders[rows] * (x - homes[rows]) / dot(x - homes[rows], x - homes[rows]) ** 0.5

    return operator, best


def log_optimal(rng):
    """Kelly's and Cover's portfolio, of the greatest mean log return."""
    size, spread = rng.choice([3, 10]), rng.choice([0.3, 0.8])
    returns = rng.lognormal(spread**2 * rng.uniform(-0.5, 0.5, size), spread, (500, size))
    best = np.full(size, 1 / size)
    for _ in range(20_000):  # Cover's iteration
        best *= (1 / (returns @ best)) @ returns / 500

    def operator(x, rng):
        drawn = returns[rng.integers(500, size=x.shape[:-1])]
        return -drawn / dot(drawn, x)

    return operator, best, prox.Simplex(), 1 / size


def choice(rng):
    """McFadden's conditional logit, among four offers whose traits have unlike units."""
    units = 10 ** rng.uniform(-1, 1, rng.choice([2, 5, 10]))
    tastes = rng.normal(size=units.size) / units / units.size**0.5

    def operator(x, rng):
        offers = units * rng.normal(size=(4, *x.shape))
        utility = dot(offers, tastes) + rng.gumbel(size=(4, *each(x)))
        surprise = special.softmax(dot(offers, x), axis=0) - (utility == utility.max(axis=0))
        return np.sum(surprise * offers, axis=0)

    return operator, tastes


def temporal_difference(rng):
    """Sutton's TD(0) for a Markov chain's values, whose rewards are lognormal."""
    size, discount = rng.choice([3, 10, 30]), rng.choice([0.5, 0.9])
    moves = np.array([rng.permutation(size) for _ in range(3)])
    rewards, states = 10 ** rng.uniform(-1, 2) * rng.random(size), np.eye(size)

    def operator(x, rng):
        now = rng.integers(size, size=x.shape[:-1])
        after = moves[rng.integers(3, size=now.shape), now]
        reward = rewards[now, None] * rng.lognormal(-0.5, 1, each(x))
        return states[now] * (dot(states[now] - discount * states[after], x) - reward)

    values = np.linalg.solve(states - discount * states[moves].mean(axis=0), rewards)
    return operator, values, None, 0.0, True


def transport(rng):
    """The semi-dual of entropic optimal transport, as Genevay, Cuturi, Peyre and Bach solve it."""
    size, blur = rng.choice([3, 10, 30]), rng.choice([0.1, 1.0])
    costs = np.sum((rng.normal(size=(500, 1, 2)) - rng.normal(size=(size, 2))) ** 2, axis=-1)
    masses, best = rng.dirichlet(np.full(size, 3.0)), np.zeros(size)

    def plan(x, costs):
        return special.softmax((x - costs) / blur + np.log(masses), axis=-1)

    for _ in range(2000):  # Sinkhorn's iteration
        best += blur * np.log(masses / plan(best, costs).mean(axis=0))

    def operator(x, rng):
        return plan(x, costs[rng.integers(500, size=x.shape[:-1])]) - masses

    return operator, best - best.mean(), prox.Hyperplane(np.ones((1, size)), 0.0)


# Problems like these helped to choose the defaults. The unseen ones were first run afterwards.
SEEN = [inventory, extreme_quantile, rare_class, hinge, cournot]
SEEN += [cvar_portfolio, poisson, traffic, matrix_game, spare_parts]
UNSEEN = [facility, log_optimal, choice, temporal_difference, transport]


def generate(seed, families=SEEN):
    rng = np.random.default_rng([2027, seed])
    family = families[seed % len(families)]
    traits = {"kind": family.__name__, "batch": int(rng.choice([1, 8, 32])), "noise": "sampling"}
    return Problem(traits, *family(rng))
