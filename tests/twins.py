"""surestep's own methods, written out plainly from their formulas in docs/.

A twin shares no code with the package. It branches freely, and its constants are literals.
"""

import numpy as np
from numpy.linalg import norm


def toward(mean, sample, weight):
    return (1 - weight) * mean + weight * sample


def moving_mean(samples):
    return np.average(samples, weights=0.99 ** np.arange(len(samples))[::-1], axis=0)


class SureStep:
    """docs/pytorch.md, "How SureStep works"."""

    def __init__(self, y, lower_bound=0.0, robust=True, lr=1.0, weight_decay=0.0, max_step=1e30):
        self.bound, self.robust, self.max_step = lower_bound, robust, max_step
        self.lr, self.weight_decay = lr, weight_decay
        self.x, self.y, self.z, self.square = y, y, y, np.zeros_like(y)
        self.mean_norm = self.peak = self.mean_power = self.power = self.lead = 0.0
        self.raw_losses, self.losses, self.leads, self.outliers = [], [], [], 0

    def step(self, loss, g):
        t = len(self.losses) + 1
        weight = 0.01 / (1 - 0.99**t)
        level = self._clip_level(norm(g), t, weight)
        divisor = max(norm(g), level) if self.robust else level
        u = g / divisor if g.any() else g
        if not self.mean_power and not self.power and g.any():
            self.power = abs(g).sum() / norm(g)
        self.mean_power = toward(self.mean_power or self.power, self.power, weight)
        self.leads.append(self.lead)
        self._record(loss, t)
        self.step_size = min(self._size(level, t), self.max_step)

        self.square = toward(np.where(self.square == 0, u**2, self.square), u**2, weight)
        direction = u / (np.sqrt(self.square) + 1e-8)
        self.power, self.lead = u @ direction, u @ (self.z - self.y)
        step = self.lr * self.step_size
        self.z = self.z - step * direction - min(step * self.weight_decay, 1) * self.y
        self.x = toward(self.x, self.z, 2 / (t + 1))
        self.y = 0.8 * self.x + 0.2 * self.z

    def _clip_level(self, length, t, weight):
        typical, peak = self.mean_norm or length, self.peak if t > 5 else 0.0
        if t <= 4:
            typical = min(typical, 10 * length)
        usual = 2 * max(typical, peak)
        self.outliers += self.robust and length > usual
        self.mean_norm = toward(typical, min(length, usual), weight)
        self.peak = min(max(peak, self.mean_norm), 1000 * self.mean_norm)
        return self.peak / 2

    def _jitter(self):
        return moving_mean(abs(np.diff(self.losses))) if len(self.losses) > 1 else 0.0

    def _record(self, loss, t):
        ceiling = np.inf
        if t > 4:
            ceiling = max(moving_mean(self.losses) + 4 * self._jitter(), self.raw_losses[-1])
        self.losses.append(min(loss, ceiling))
        self.raw_losses.append(loss)

    def _size(self, level, t):
        power, mean_power = level * self.power, level * self.mean_power
        if not max(power, mean_power):
            return 0.0
        excess = 0.6 * (moving_mean(self.losses) - self.bound) + level * self.lead
        if min(self.raw_losses) < self.bound:
            excess = np.inf
        limit = min(
            10 * self._jitter() + 1e-4 * mean_power, 0.025 * mean_power / (1 + t / 100) ** 0.5
        )
        limit += 3 * level * max(-moving_mean(self.leads), 0)
        return t / (t + 49) * max(min(excess, limit), 0) / max(power, mean_power)


def trust(square, error):
    return max(1 - error / square, 0) if square else 0.0


class Worker:
    def __init__(self, oracle, rng):
        self.oracle, self.rng = oracle, rng
        self.shift = self.remainder = self.variance = 0.0
        self.scale = self.record = self.latest = self.repeated = 0.0

    def draw(self, x, n):
        g = self.oracle(x, self.rng)
        shift, difference = self.shift, g - self.shift
        length = norm(difference)
        if g.any() and not self.scale:
            self.scale = min(length, self.latest)
        level = 1.2 * max(self.scale, self.repeated)
        tight, loose = (min(length, each) for each in (level, max(level, 1.5 * self.record)))
        unit = difference / (length or 1)
        weight = 2 / (n + 2)
        self.remainder = toward(self.remainder, (loose - tight) * unit, weight)
        self.variance = (1 - weight) ** 2 * self.variance + (weight * (loose - tight)) ** 2
        self.shift = shift + 0.2 * tight * unit
        self.record = max(self.record * n / (n + 1.5), loose)
        if g.any():
            self.scale = toward(self.scale, tight, 4 / (n + 4))
            self.latest, self.repeated = length, min(length, self.latest)
        return shift + tight * unit, tight * unit, self.remainder, self.variance


def default(oracles, x, prox, steps, extragradient):
    """docs/methods.md, "The defaults". Yields the iterate and the recommended point."""
    workers = [Worker(each, np.random.default_rng([0, i])) for i, each in enumerate(oracles)]
    slow, fast, radius, squares, spread, draws = x, x, 1e-4 * (1 + norm(x)), 0.0, 0.0, 0

    def estimate(at):
        nonlocal squares, draws
        columns = zip(*(worker.draw(at, draws) for worker in workers), strict=True)
        gradient, difference, remainder, variance = (np.mean(each, axis=0) for each in columns)
        variance /= len(workers)
        share = trust(remainder @ remainder, 1.2 * variance)
        squares += difference @ difference + share**2 * draws * variance
        draws += 1
        return gradient + share * remainder, min(1 + k / 50, 4) * radius / (squares or 1) ** 0.5

    for k in range(steps):
        squares *= 1 - 3 / (k + 4)
        gradient, step = estimate(x)
        if extragradient:
            term = prox(x - 4 * step * gradient, 4 * step)
            gradient, step = estimate(term)
            x = prox(x - step / 2 * gradient, step / 2)
        else:
            x = term = prox(x - step * gradient, step)
        faded = radius * (1 - 3 / (k + 13)) if squares else radius
        radius = max(faded, min(norm(x - slow), radius * (1 + (k + 1) ** -0.5)))
        slow, fast = toward(slow, term, 2 / (k + 2)), toward(fast, term, 30 / (k + 30))
        spread = toward(spread, norm(term - fast) ** 2, 30 / (k + 30))
        yield x, toward(slow, fast, trust(norm(fast - slow) ** 2, 3 * spread))


def batches(name):
    """Yield functions from the weights to a loss and a gradient, which stress one ingredient."""
    rng = np.random.default_rng(0)
    for k in range(850 if name == "wild spell" else 150):
        noise = rng.standard_t(1.5, 3)

        def batch(y, k=k, noise=noise):
            residual = y - [3.0, -1.0, 0.5]
            loss, g = residual @ residual / 2, residual + noise
            return {
                "noisy": (g @ g / 2, g),
                "near its bound": (1e-4 * abs(noise[0]), g),
                "steady descent": (1e3 + loss, residual),
                "constant loss": (1.0, noise),
                "jittering loss": (1 + 1e-4 * noise[0], noise),
                "freak opening": (g @ g * 100.0 ** (k % 6 in (0, 3, 4)), g * 30.0 ** -min(k, 6)),
                "rare class": (g @ g, g * 0.9**k * (100 if k % 40 == 39 else 1)),
                "wild spell": (g @ g, g * (1e6 if k < 8 else 1)),
                "zeros": (loss, g * (k > 2) * (k % 7 != 0) * [1, 1e-8, k > 20]),
                "tiny units": (1e-12 * g @ g, 1e-12 * g),
            }[name]

        yield batch


STRESSES = [
    *("noisy", "near its bound", "steady descent", "constant loss", "jittering loss"),
    *("freak opening", "rare class", "wild spell", "zeros", "tiny units"),
]
