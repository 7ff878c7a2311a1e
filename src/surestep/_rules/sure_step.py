"""SureStep's rule: Schedule-Free Adam, whose clip level, step and average set themselves.

It has the form of the Polyak paper's (IMA). An iterate z takes the steps, x is its average, and the
gradient g is taken at y, between them. With u the clipped gradient and d Adam's direction,

    z <- z - step d;   x <- x + c (z - x);   y = momentum x + (1 - momentum) z.

The *lead* <u, z - x> is the paper's <g, z - x>, and <u, d> is its |g|^2 in Adam's metric. Their
ratio, lead / (step <u, d>), tests for stationarity, as Pflug's statistic does: its mean is negative
while z descends, 0 while it diffuses, and 1/2 once it only oscillates about a minimum.

docs/pytorch.md, "How SureStep works", states what the rule keeps true.
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from surestep._core import Value
from surestep._rules.arithmetic import TINY, at_least, at_most, clamp, or_else, root, where
from surestep._rules.averaging import blend, recent_weight
from surestep._rules.polyak import bounded, polyak_step
from surestep._rules.updates import Outcome, descent

# It stands for a loss that was not given.
MISSING_LOSS = 0.0
# Adam's epsilon. It has no units, since u has none.
_EPSILON = 1e-8
# A step under this share of the weights' size would be lost in single precision's rounding.
_RESOLUTION = 1e-5
# Among more intercepts than this, one flips in most gradients, so that cannot veto the whole vote.
_FEW_INTERCEPTS = 32
# The squares modulo this prime are odd or even as if at random, so no cycle of batches keeps step.
_DITHER_PERIOD = 1009
# The statistics that outlast a restart.
_LASTING = ("pretrained", "fresh", "count", "highest_lr", "below_bound")


class Sums(NamedTuple):
    """Sums over the weights from the last step's move, so no batch sets its own step."""

    metric_norm: Value = 0.0
    lead: Value = 0.0
    squared_weights: Value = 0.0
    lag: Value = 0.0
    # The weights that have had a gradient.
    trained: Value = 0.0
    # The sum of d times the sign of each weight's last outlier, and the sums of |d| and d^2.
    agreement: Value = 0.0
    direction_norm: Value = 0.0
    squared_direction: Value = 0.0
    # The intercepts, and the sums of their |d| at outliers that kept their sign or flipped it.
    intercepts: Value = 0.0
    kept_norm: Value = 0.0
    flipped_norm: Value = 0.0


class Batch(NamedTuple):
    """This batch's loss, the sums of `Measure`, and the highest `lr` of any group."""

    loss: Value
    squared_norm: Value
    count: Value
    lr: Value
    # Whether some tensor that is being trained has no gradient.
    has_idle: bool = False


class Options(NamedTuple):
    lower_bound: Value | None = None
    robust: bool = True
    max_step: float | None = None


class Statistics(NamedTuple):
    """What the rule remembers. Each paragraph belongs to one of its methods."""

    # How many weights the run began with, of each kind.
    pretrained: Value = 0.0
    fresh: Value = 0.0

    # The number of steps before the last restart, and of weights that have had a gradient.
    start: Value = 0.0
    count: Value = 0.0

    evidence: Value = 0.0
    # These are means over the run, weighted by the evidence.
    repeats: Value = 0.0
    dissent: Value = 0.0
    tail: Value = 0.0

    mean_cosine: Value = 0.0
    # The `Tally` of all the weights, and that of the intercepts.
    mean_vote: Value = 0.0
    vote_variance: Value = 0.0
    intercept_vote: Value = 0.0
    intercept_variance: Value = 0.0

    mean_squared_norm: Value = 0.0
    usual_norm: Value = 0.0
    highest_usual_norm: Value = 0.0
    # The last norm over the root mean square, less 1. If corrupt, it counts as a usual outlier's.
    excess_norm: Value = 0.0
    corrupt: Value = 0.0

    age: Value = 0.0
    averaged_lead: Value = 0.0
    averaged_diffusion: Value = 0.0

    # The mean sign of the summed lag, and the staleness past which the average forgets.
    trend: Value = 0.0
    tolerance: Value = 0.0

    # The share by which y is further from x than the momentum puts it, now and a step before.
    dither: Value = 0.0
    last_dither: Value = 0.0
    # The `Tally` of how much higher the loss is at x than at y.
    excess_loss: Value = 0.0
    excess_variance: Value = 0.0

    highest_lr: Value = 0.0
    # The step before the gain and the noise shorten it.
    full_step: Value = 0.0

    gradient_norm: Value = 0.0
    mean_variation: Value = 0.0

    gain: Value = 1.0
    step_size: Value = 0.0

    mean_metric_norm: Value = 0.0
    mean_loss: Value = 0.0
    below_bound: Value = 0.0


class Tally(NamedTuple):
    """The run's mean vote, and the square of its standard error."""

    vote: Value
    variance: Value

    def with_vote(self, vote: Value, share: Value) -> "Tally":
        variance = (1 - share) ** 2 * self.variance + (share * vote) ** 2
        return Tally(blend(self.vote, vote, share), variance)

    def z_score(self, doubtful: Value) -> Value:
        """The doubtful share of the votes is taken off the mean, and adds to its standard error."""
        return _ratio(self.vote - doubtful, root(self.variance) + doubtful)


class Skew(NamedTuple):
    """What the signs of the outliers show."""

    # From 0 to 1, how steadily large gradients agree with the outliers before them.
    strength: Value
    # Whether small ones only pull against the outliers, as rows of zeros do against rare claims.
    is_opposed: Value


class Ceiling(NamedTuple):
    """The full step of weights of some size is at most length + slope size."""

    length: Value
    slope: Value


class Plan(NamedTuple):
    """What a step does, before any group's `lr` and decay. Its size is among the statistics."""

    statistics: Statistics
    # Whether an outlier was clipped.
    clipped: Value
    # This takes the lag y - x to z - x, and that takes the new z - x to the new lag.
    reach: Value
    z_share: Value
    # This takes g to u.
    scale: Value
    # This takes an outlier's direction over 1. Its sign is stored if the gradient is in the tail.
    outlier_scale: Value
    in_tail: Value
    # This takes the mean square of u to this step's unit.
    square_scale: Value
    square_weight: Value
    average_weight: Value
    # A weight at 0 takes this share of the step, and more by that slope as it is larger.
    least_share: Value
    share_slope: Value


class SureStepRule(NamedTuple):
    """The constants, each of which has a row in benchmarks/networks/ablation.py."""

    # Step t enters a moving mean, Adam's among them, with the weight t^-forgetting.
    forgetting: float = 2 / 3
    # Gradients are clipped to this many usual norms. They, and z-scores, are outliers beyond that.
    clip: float = 0.3
    outlier: float = 3.0
    # The margin that wins the vote, as a share of a unanimous one.
    majority: float = 0.25
    # A gradient whose cosine with the outliers before it is this near 1 may be the same row again.
    repeat: float = 0.1
    # Small gradients only pull against the outliers once the mean cosine is minus this.
    opposition: float = 0.2
    # The average weights step t like t^(recency - 1).
    recency: float = 3.0
    # The tolerance is at most t / patience, or a GAN's first turns would pass for noise.
    patience: float = 200.0
    # A large network's mean weight can creep one way with no drift, so its trend counts this much.
    least_trust: float = 0.4
    # The momentum, until oscillation raises it.
    momentum: float = 0.8
    # The full step grows to length / (count + extra_count)^size_exponent.
    length: float = 0.22
    extra_count: float = 300.0
    size_exponent: float = 1 / 3
    # When the gradient's norm varies by this much, the step falls like 1 / sqrt(1 + t).
    high_variation: float = 0.7
    # Under steady descent, the step may grow past that length like t^degree.
    degree: float = 3.0
    # A weight's ceiling goes by at most this many times its size, or one runaway would shake all.
    leeway: float = 10.0
    # The warm-up's first share of that length, and its least growth under descent.
    first_warm_up: float = 0.02
    growth: float = 0.1
    # A step far under this share of pretrained weights' size is taken for fine-tuning.
    fine_step: float = 0.01
    # How near 1/2 the ratio is when oscillation begins, unless there is noise.
    band: float = 0.1

    def census(self, tensors: Iterable[tuple[float, Value, Value]]) -> dict[str, Value]:
        """Count the weights before the first step, from each tensor's size and sums of y^2 and y^4.

        Random initializers have tails no heavier than a normal's, and training makes them heavier.
        """
        pretrained = total = 0.0
        for size, squares, fourth_powers in tensors:
            # A normal sample's kurtosis has a mean of 3 and a variance of 24 / size.
            kurtosis = 3 + 2 * self.outlier * root(_ratio(24, size))
            pretrained = pretrained + size * (size * fourth_powers > kurtosis * squares**2)
            total += size
        return {"pretrained": pretrained, "fresh": total - pretrained}

    def plan(
        self, old: Statistics, steps: Value, batch: Batch, sums: Sums, options: Options
    ) -> Plan:
        old, sums = self._restarted(old, steps, batch, sums)
        t, norm = steps + 1 - old.start, root(batch.squared_norm)
        weight = t**-self.forgetting
        new, skew = self._skew(old, t, weight, sums)
        new = self._settle(new, weight, norm, skew)
        new, limit = self._clip(new, t, norm, skew, options.robust)
        # The cap is for the second step, which may show that the first was an outlier.
        old_unit = at_most(_ratio(old.usual_norm, new.usual_norm), t - 1)
        new = _discounted(new, old_unit, skew)
        new, ratio = self._compare(new, sums, skew)
        new = self._forget(new, t, weight, ratio, sums.lag, skew)
        size, growth = root(sums.squared_weights / old.count), self.growth + _drift(ratio) ** 2
        ceiling = self._ceiling(new, t)
        new = self._lengthen(new, t, ratio, growth, size, batch.lr, ceiling)
        new, noise = self._vary(new, t, weight, norm)
        new = self._shorten(new, weight, ratio, growth, size, noise)
        new = self._dither(new, t, batch.has_idle)
        level, z_share = self.clip * new.usual_norm, self.z_share(old)
        if options.lower_bound is not None:
            from_y = sums._replace(lead=(1 - z_share) * sums.lead)
            new = _capped(new, weight, batch, from_y, level, options.lower_bound)
        shrinkage = at_least(_ratio(norm, limit) * options.robust, 1.0)
        # The direction shows an outlier's size, except for what clipping took from it.
        hidden_size = at_most(_ratio(norm, root(new.mean_squared_norm)), shrinkage)
        step = bounded(new.step_size, options.max_step)
        # `max_step` shortens only the steps that would pass it.
        per_full_step = at_least(_ratio(new.step_size, step), 1.0) / new.full_step
        return Plan(
            new._replace(step_size=step),
            clipped=options.robust & (norm > at_least(limit, self.outlier * new.usual_norm)),
            # A run restarts from its average.
            reach=(t > 1) / z_share,
            z_share=self.z_share(new),
            # XLA squares the scale apart from a gradient that it knows is 0, so 1 / TINY gives NaN.
            scale=_ratio(norm > 0, level * shrinkage),
            outlier_scale=hidden_size / (self.outlier - 1),
            in_tail=self._is_in_tail(new),
            square_scale=old_unit**2,
            # In a short memory each rare gradient would shorten its own step, which is a bias too.
            square_weight=blend(weight, 1 / t, skew.strength),
            average_weight=recent_weight(new.age - 1, self.recency),
            least_share=ceiling.length * per_full_step,
            # A weight of -inf may mask a class, and 0 times its size would be NaN.
            share_slope=at_least(self.leeway * ceiling.slope * per_full_step, TINY),
        )

    def _restarted(
        self, old: Statistics, steps: Value, batch: Batch, sums: Sums
    ) -> tuple[Statistics, Sums]:
        """Forget the run if many weights join it, as when layers thaw: it is another model.

        Its warm-up goes on from steps that add up, over the weights, to what they did before.
        """
        count = at_least(at_least(old.count, 1.0), at_least(batch.count, sums.trained))
        joined = count > (1 + self.growth) * old.count
        # On a device, each literal 0 would cost a kernel of its own.
        zero, full_step = 0 * count, old.step_size * old.count / count
        first = Statistics(*len(old) * [zero])._replace(start=steps, full_step=full_step, gain=1.0)
        pairs = zip(Statistics._fields, first, old, strict=True)
        new = {name: where(joined, *pair) for name, *pair in pairs if name not in _LASTING}
        return old._replace(count=count, **new), Sums(*(where(joined, zero, s) for s in sums))

    def _skew(
        self, old: Statistics, t: Value, weight: Value, sums: Sums
    ) -> tuple[Statistics, Skew]:
        """Clipping biases the mean only if what it cuts off has a steady direction.

        So each large gradient votes, by its size and its cosine with the signs of the outliers
        before it, and a z-test counts the votes. Many centred inputs would drown an intercept, so
        intercepts also vote alone. A table has no more evidence in it for being read twice, so a
        row that comes again is in doubt.
        """
        cosine, excess = _ratio(sums.agreement, sums.direction_norm), old.excess_norm
        # The root mean square is known to within 1 / sqrt(t), so an early excess shows little.
        evidence = root(t) * excess
        share = _ratio(evidence, old.evidence + evidence)
        vote, own_vote = self._votes(old, cosine, sums)
        whole = Tally(old.mean_vote, old.vote_variance).with_vote(vote, share)
        own = Tally(old.intercept_vote, old.intercept_variance).with_vote(own_vote, share)
        chance = old.count**-0.5
        parallel = 1 - self.repeat + chance**2
        dissents = (-parallel < cosine) & (cosine < chance)
        new = old._replace(
            evidence=old.evidence + evidence,
            repeats=blend(old.repeats, 1.0 * (cosine > parallel), share),
            dissent=blend(old.dissent, 1.0 * dissents, share),
            tail=blend(old.tail, excess, share),
            mean_cosine=blend(old.mean_cosine, cosine, weight),
            mean_vote=whole.vote,
            vote_variance=whole.variance,
            intercept_vote=own.vote,
            intercept_variance=own.variance,
        )
        # With one input all rows are parallel, so repeats are in doubt only as others dissent.
        doubtful = new.repeats * at_most(5 * new.dissent, 1.0) ** 2
        z_score = at_least(whole.z_score(doubtful), own.z_score(doubtful))
        strength = clamp(z_score - (self.outlier - 0.5), 0.0, 1.0)
        return new, Skew(strength, new.mean_cosine < -self.opposition)

    def _votes(self, old: Statistics, cosine: Value, sums: Sums) -> tuple[Value, Value]:
        """Return the vote of all the weights, and that of the intercepts.

        Errors of both signs all raise a log-variance, by their square. That is no skew, and it
        shows as an intercept that dwarfs the other weights, or dwarfs a mean's that has flipped.
        """
        kept, flipped = sums.kept_norm, sums.flipped_norm
        # A plain mean of |d| would be near 0 with sparse inputs, so each counts by its size.
        expected = sums.intercepts * _ratio(sums.squared_direction, sums.direction_norm)
        is_split = (flipped > 0) & (kept > self.outlier * flipped)
        is_scale = is_split | (kept > self.outlier * expected)
        own = where(is_scale, -1.0, _ratio(kept - flipped, kept + flipped))
        whole = where(is_split & (sums.intercepts <= _FEW_INTERCEPTS), -abs(cosine), cosine)
        # Under descent all gradients agree, which is no skew.
        vote = self._less_margin(whole, old.count) - at_least(old.mean_cosine, 0.0)
        return vote, self._less_margin(own, sums.intercepts)

    def _less_margin(self, cosine: Value, count: Value) -> Value:
        """If all outliers fall on one side, the mean cosine is about its mean square, of which
        chance gives 1 / count.
        """
        return cosine - self.majority * at_least(cosine**2 - _ratio(1.0, count), 0.0)

    def _is_in_tail(self, statistics: Statistics) -> Value:
        """Only the longest tail sets the signs, or frequent smaller outliers would overwrite it."""
        return self.outlier * statistics.excess_norm > statistics.tail

    def _settle(self, old: Statistics, weight: Value, norm: Value, skew: Skew) -> Statistics:
        """Forget the norms of a distant start, once the ratio is nearer 1/2 than 0.

        Under descent, opposition or skew the usual norm holds, or a rare class would be clipped
        ever harder as the rest is learned. Two gradients in a row that pass it raise it again.
        """
        usual, highest, last = old.usual_norm, old.highest_usual_norm, old.gradient_norm
        has_settled = (4 * old.averaged_lead > old.averaged_diffusion) & (norm > 0)
        # Under a low gain, small gradients show only that the step is small.
        fall = has_settled * weight * where(skew.is_opposed, 0.0, 1 - skew.strength) * old.gain**2
        rises = at_most(norm, last) > usual
        target = self.outlier**2 * at_most(at_least(norm, last), usual)
        # The floor keeps the square of u finite, if an exact fit ends in outliers.
        target = clamp(target, _RESOLUTION * highest, where(rises, highest, usual))
        usual = blend(usual, target, where(rises, weight, fall))
        square = old.mean_squared_norm * _ratio(usual, old.usual_norm) ** 2
        return old._replace(mean_squared_norm=square, usual_norm=usual)

    def _clip(
        self, old: Statistics, t: Value, norm: Value, skew: Skew, robust: bool
    ) -> tuple[Statistics, Value]:
        """Return also the norm to clip to, which grows with t, and fastest under skew.

        A gradient that outweighs the whole run so far is taken for corrupt. But where such
        gradients are all there is to learn, they raise the usual norm until they pass.
        """
        # The first batch may be an outlier itself, which only the second can show.
        sample, is_nonzero = norm**2, norm > 0
        square, second = or_else(old.mean_squared_norm, sample), (t == 2) & is_nonzero
        square = where(second, at_most(square, sample), square)
        usual = at_least(where(second, 0.0, old.usual_norm), root(square))
        # Rare claims must stay credible while the gradients between them vanish.
        highest = at_least(where(second, 0.0, old.highest_usual_norm), usual)
        level, most_credible = self.clip * usual, self.outlier * root(t) * highest
        credible = norm <= most_credible
        limit = level * _ratio(most_credible, level) ** (skew.strength * credible)
        # An outlier counts as 2 usual norms, so it takes one batch in four to inflate that. A
        # corrupt one counts as 1, but several in a row are a lasting rise of the gradient.
        again = old.gradient_norm > most_credible
        norms = where(credible, 2.0, where(again, self.outlier, 1.0))
        is_all_there_is = (skew.strength == 1) & skew.is_opposed
        most = at_least(limit, where(is_all_there_is, self.outlier * t * highest, norms * usual))
        square = blend(square, (at_most(norm, most) if robust else norm) ** 2, is_nonzero / t)
        # A rise is no reason to warn, so each that follows any outlier takes one off the count.
        lone = where(credible, 0.0, 1 - 2.0 * (old.gradient_norm > self.outlier * usual))
        excess = at_least(_ratio(norm, root(square)) - 1, 0.0)
        limit = where(norm <= self._unclipped(t, old.count) * usual, at_least(limit, norm), limit)
        new = old._replace(
            mean_squared_norm=square,
            usual_norm=usual if robust else at_least(usual, root(square)),
            highest_usual_norm=highest,
            excess_norm=where(credible, excess, at_most(excess, at_least(old.tail, self.outlier))),
            corrupt=at_least(old.corrupt + robust * lone, 0.0),
        )
        return new, limit

    def _unclipped(self, t: Value, count: Value) -> Value:
        """Gradients within this many usual norms pass whatever the vote, so no bias lasts for ever.

        Larger ones gain nothing by it. A large model would fit outliers one by one, so it waits.
        """
        return 0.1 * root(t) * self._smallness(count)

    def _smallness(self, count: Value) -> Value:
        return 1 / (1 + (count / self.extra_count) ** 2)

    def _compare(self, old: Statistics, sums: Sums, skew: Skew) -> tuple[Statistics, Value]:
        """Test in two ways whether the average is stale. Return also the ratio.

        Over the average's own window, the ratio is negative just when z is further from x than a
        random walk of the same steps would be. Skew lengthens the window, as the lull between two
        rare gradients would pass for drift.

        A slow drift stays within that walk, so a z-test also asks if x has a higher loss than y.
        The loss at x less that at y goes with minus the lead halfway between them, and the lead's
        response to the dither gives its slope on the way there.
        """
        share = recent_weight(old.age, blend(2 * self.recency, 2, skew.strength))
        step, dither = old.step_size, old.last_dither
        lead = blend(old.averaged_lead, step * sums.lead, share)
        diffusion = blend(old.averaged_diffusion, step**2 * sums.metric_norm, share)
        excess = Tally(old.excess_loss, old.excess_variance)
        excess = excess.with_vote(step * sums.lead * dither * (0.5 - dither), share)
        new = old._replace(
            averaged_lead=lead,
            averaged_diffusion=diffusion,
            excess_loss=excess.vote,
            excess_variance=excess.variance,
        )
        return new, _ratio(lead, diffusion)

    def _forget(
        self, old: Statistics, t: Value, weight: Value, ratio: Value, lag: Value, skew: Skew
    ) -> Statistics:
        """Shorten the average while either test finds it staler than the tolerance.

        Unshuffled groups of rows also leave x stale, but they pull it to and fro, and only a long
        average fits them all. So, as in Kesten's rule, forgetting raises the tolerance unless the
        lag keeps its direction.
        """
        tolerance = at_least(at_most(old.tolerance, t / self.patience), 1.0)
        excess = Tally(old.excess_loss, old.excess_variance).z_score(0.0) / self.outlier
        forgotten = weight * clamp(at_least(1 - 2 * ratio, excess) / tolerance - 1, 0.0, 1.0)
        trend = blend(old.trend, where(lag > 0, 1.0, -1.0), at_most(1 / t + forgotten, 1.0))
        steadiness = abs(trend) * at_least(self._smallness(old.count), self.least_trust)
        # Rare, large targets also pull x to and fro, on its way to their mean.
        margin = 2 * (1 - at_least(steadiness, skew.strength * old.mean_variation))
        # Even a constant excess has a growing z-score, which the tolerance must keep ahead of.
        tolerance = blend(tolerance, at_least(margin * at_most(excess, tolerance), 1.0), 1 / t)
        return old._replace(
            age=old.age / (1 + 2 * self.recency * forgotten) + 1,
            trend=trend,
            tolerance=tolerance * (1 + (margin - 1) * forgotten),
        )

    def _ceiling(self, old: Statistics, t: Value) -> Ceiling:
        """Drift keeps the average young, and then the step may gain DoG's, size / sqrt(t)."""
        length = self.length / (old.count + self.extra_count) ** self.size_exponent
        return Ceiling(length, (1 - old.age / t) ** 2 / root(t))

    def _lengthen(
        self,
        old: Statistics,
        t: Value,
        ratio: Value,
        growth: Value,
        size: Value,
        lr: Value,
        ceiling: Ceiling,
    ) -> Statistics:
        """Warm up: the full step grows exponentially under descent, and otherwise linearly.

        For pretrained weights descent ends at a fine step, and there the warm-up all but stops.
        Past the ceiling's length it grows by at most degree / t, so no weight grows exponentially.
        """
        # Descent says little of the full step if only a part of it was taken.
        exponential = growth * _ratio(old.step_size, old.full_step) ** 2
        # Layers that thaw later are taken for pretrained.
        pretrained = clamp(old.count - old.fresh, old.pretrained, old.count) / old.count
        linear = at_most(_ratio(old.step_size, self.fine_step * size * pretrained), 1.0) ** 2 / t
        step = old.full_step * (1 + where(ratio <= 0, exponential, linear))
        # What the model bore under a lower lr says nothing of a higher one.
        lr = at_least(old.highest_lr, lr)
        step = step * _ratio(old.highest_lr, lr)
        highest = ceiling.length + ceiling.slope * size
        polynomial = at_least(old.full_step, ceiling.length) * (1 + self.degree / t)
        step = clamp(step, self.first_warm_up * ceiling.length, at_most(highest, polynomial))
        return old._replace(highest_lr=lr, full_step=step)

    def _vary(
        self, old: Statistics, t: Value, weight: Value, norm: Value
    ) -> tuple[Statistics, Value]:
        """The norm varies little between large batches, and much under heavy tails. Return also
        the noise, to which, as in Kesten's rule, steps of drift do not add.
        """
        change = _ratio(abs(norm - old.gradient_norm), norm + old.gradient_norm)
        variation = blend(old.mean_variation, change, weight)
        new = old._replace(gradient_norm=norm, mean_variation=variation)
        return new, self.noise(variation, old.age**2 / t)

    def noise(self, variation: Value, steps: Value) -> Value:
        return steps * (variation / self.high_variation) ** 4

    def _shorten(
        self, old: Statistics, weight: Value, ratio: Value, growth: Value, size: Value, noise: Value
    ) -> Statistics:
        """Lower the gain under oscillation, and raise it again under descent.

        It scales both the step and 1 - momentum, so it damps steep directions more than flat ones.
        Noise in steep directions also takes the ratio toward 1/2, like 1 / t, while flat ones may
        be far from done. So noise narrows the band as fast. What the wide band took is then
        given back, but ever more slowly, since under heavy tails a lower gain is safer.
        """
        narrowing = at_least(noise, 1.0)
        in_band = (0.5 - ratio) * narrowing < self.band
        oscillates = in_band & (old.step_size > _RESOLUTION * size)
        rate = where(oscillates, -1.0, (noise > 1) / narrowing)
        change = where(ratio <= 0, growth, 0.25 * weight * rate)
        gain = clamp(old.gain * (1 + change), _EPSILON, 1.0)
        return old._replace(gain=gain, step_size=gain * old.full_step / shortening(noise))

    def _dither(self, old: Statistics, t: Value, has_idle: bool) -> Statistics:
        """Move y a little toward x or away from it, unless a tensor is idle and cannot follow."""
        if has_idle:
            return old._replace(last_dither=0.0)
        sign = 2 * ((t % _DITHER_PERIOD) ** 2 % _DITHER_PERIOD % 2) - 1
        return old._replace(dither=sign * self._steady_share(old), last_dither=old.dither)

    def z_share(self, statistics: Statistics) -> Value:
        """Return how far y is from x, as a share of the way to z."""
        return self._steady_share(statistics) * (1 + statistics.dither)

    def _steady_share(self, statistics: Statistics) -> Value:
        """Return 1 - momentum. Noise holds it up, as x would resonate with noise at y = x."""
        return (1 - self.momentum) * at_least(statistics.gain, statistics.mean_variation)

    def move(self, plan: Plan, lr: Value, step: Value, decay: Value, moving: Value) -> "AdamMove":
        """Return a group's update. Unless it is `moving`, even its averages stand still."""
        scale, outlier_scale, square_weight, average_weight = (
            moving * (1.0 * c)
            for c in (plan.scale, plan.outlier_scale, plan.square_weight, plan.average_weight)
        )
        reach, z_share, square_scale = (
            moving * c + (1 - 1.0 * moving) for c in (plan.reach, plan.z_share, plan.square_scale)
        )
        shares = plan.least_share, plan.share_slope
        move = Move(lr, step, decay, scale, average_weight, reach, z_share, *shares)
        return AdamMove(move, square_scale, square_weight, outlier_scale, 1.0 * plan.in_tail)


def _discounted(old: Statistics, old_unit: Value, skew: Skew) -> Statistics:
    """Keep the evidence in usual norms, so that the outliers which a vote lets in, and which
    inflate that norm, can still overturn it. Where small gradients oppose them, it stands.
    """
    discount = where(skew.is_opposed, 1.0, at_most(old_unit, 1.0))
    return old._replace(evidence=discount * old.evidence)


def _capped(
    old: Statistics, weight: Value, batch: Batch, sums: Sums, level: Value, bound: float
) -> Statistics:
    """Cap the step at (IMA-SPS_safe), with the mean metric norm as the safeguard.

    It takes the mean loss, since a step in proportion to the batch's own would be biased.
    """
    loss = blend(old.mean_loss, batch.loss, weight)
    # At a true bound the gradient would vanish. GRPO's loss is always at 0.
    broken = old.below_bound + ((batch.loss < bound) | ((loss == bound) & (batch.squared_norm > 0)))
    # The first direction is the gradient's sign, whose metric norm is at most this.
    metric_norm = or_else(sums.metric_norm, batch.lr * root(old.count))
    excess = loss - bound + level * sums.lead
    mean = blend(old.mean_metric_norm, sums.metric_norm, weight)
    cap = polyak_step(excess, level * metric_norm, level * mean)
    # A bound that has been broken tells nothing.
    step = where(broken > 0, old.step_size, at_most(old.step_size, cap))
    return old._replace(mean_metric_norm=mean, mean_loss=loss, below_bound=broken, step_size=step)


def intercept_size(shapes: Sequence[Sequence[int]]) -> int | None:
    """Return the size of the tensors that hold the intercepts, as an output layer's bias does.

    They are the smallest that are vectors or have few values, unless no tensor is larger.
    """
    largest = max(map(prod, shapes), default=0)
    sizes = (prod(shape) for shape in shapes if prod(shape) <= max((_FEW_INTERCEPTS, *shape)))
    return min((size for size in sizes if 0 < size < largest), default=None)


def shortening(noise: Value) -> Value:
    """Return what divides the step. Noise adds up under the root, as in AdaGrad."""
    return root(1 + noise)


def _drift(ratio: Value) -> Value:
    return clamp(-ratio, 0.0, 1.0)


def _ratio(value: Value, divisor: Value) -> Value:
    return value / at_least(divisor, TINY)


class Measure(NamedTuple):
    """Sums |g|^2, and counts the weights that have a gradient, if they are `moving`."""

    moving: Value

    def apply(self, g: Value, y: Value) -> Outcome:
        return (), (g * g, where(g != 0, self.moving, 0.0))


class Move(NamedTuple):
    """The move of z along a direction, and of x and y after it. It keeps the lag y - x."""

    lr: Value
    step: Value
    decay: Value
    scale: Value
    average_weight: Value
    reach: Value
    z_share: Value
    least_share: Value
    share_slope: Value

    def apply(
        self, g: Value, y: Value, lag: Value, square: Value, edited: Value, direction: Value
    ) -> Outcome:
        """A weight that was edited from outside starts again at x = y = z, and is left out of the
        ratio.
        """
        u = self.scale * g
        lag = where(edited, 0.0, lag)
        ahead = self.reach * lag
        share = at_most(self.least_share + self.share_slope * abs(y), 1.0)
        moved = ahead - share * descent(y, direction, self.step, self.decay)
        new_lag = (self.z_share * (1 - self.average_weight)) * moved
        new_y = y + ((new_lag - lag) + self.average_weight * moved)
        metric_norm = where(edited, 0.0, self.lr * share * u * direction)
        used = (where(u != 0, term, 0.0) for term in (y * y, new_lag))
        return (new_y, new_lag, square), (metric_norm, u * ahead, *used, square != 0)


class AdamMove(NamedTuple):
    """That move along Adam's direction.

    A mean square has no use for its sign, so that holds the sign of the weight's last outlier.
    """

    move: Move
    square_scale: Value
    square_weight: Value
    outlier_scale: Value
    in_tail: Value

    def apply(self, g: Value, y: Value, lag: Value, square: Value, edited: Value) -> Outcome:
        u = self.move.scale * g
        size = blend(self.square_scale * abs(square), u * u, self.square_weight)
        direction = u / (root(size) + _EPSILON)
        is_outlier = self.in_tail * self.outlier_scale * abs(direction) > 1
        signed = where(where(is_outlier, u, square) < 0, -size, size)
        new, terms = self.move.apply(g, y, lag, signed, edited, direction)
        agreement = where(square < 0, -direction, direction)
        return new, (*terms, agreement, abs(direction), direction * direction)


class InterceptMove(AdamMove):
    """That move for the intercepts. It also sums their outliers."""

    def apply(self, g: Value, y: Value, lag: Value, square: Value, edited: Value) -> Outcome:
        new, terms = super().apply(g, y, lag, square, edited)
        trained, agreement, size, _ = terms[-4:]
        outlier = self.outlier_scale * agreement
        return new, (*terms, trained, where(outlier > 1, size, 0.0), where(outlier < -1, size, 0.0))


class IdleMove(AdamMove):
    """What is left of that move for a tensor that the batch did not use: y stays, and x nears it.

    If its averages stood still, a rarely used layer's x would be stale, and its old z - x would
    push y on for ever.
    """

    def apply(self, g: Value, y: Value, lag: Value, square: Value, edited: Value) -> Outcome:
        move = self.move
        # Neither y - x nor z - x may grow when the momentum changes.
        kept = at_most(move.reach * move.z_share, 1.0) * (1 - move.average_weight)
        square = self.square_scale * (1 - self.square_weight) * square
        return (y, where(edited, 0.0, kept * lag), square), ()
