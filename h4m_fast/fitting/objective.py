"""The penalised likelihood of an H4M as a function of free coordinates, with its gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from h4m_fast import chain
from h4m_fast.checks import Floats
from h4m_fast.engine import exact, split
from h4m_fast.engine.recursion import ACCURACY
from h4m_fast.engine.spec import Score
from h4m_fast.errors import ModelError
from h4m_fast.fitting.chain_coordinates import SMALLEST_PROBABILITY
from h4m_fast.fitting.constraints import Slots
from h4m_fast.fitting.penalty import Penalty
from h4m_fast.fitting.structure import Structure
from h4m_fast.model import Model
from h4m_fast.series import Series
from h4m_fast.sources import AR, Normal, Source, first_coef

ROUGH_ACCURACY = 1e-7
# The cost grows without bound near a unit root, which is where poor starts tend to go.
LARGEST_COEF, LARGEST_ROUGH_COEF = 0.99999, 0.998
STRIDE = 3.0  # how far one round of the optimiser may move a logarithm, or a mean in widths


def source_names(order: int) -> list[str]:
    """Name what can be fixed or shared in a source; for an AR, that includes its mean."""
    return ["coef[1]", "intercept", "mean", "variance"] if order else ["mean", "variance"]


class Evaluation(NamedTuple):
    """The objective at one point."""

    point: Floats
    value: float
    loglik: float
    gradient: Floats
    information: Floats  # of each coordinate if the regimes were known
    counts: Floats  # of the chain's coordinates
    remaining: float  # the gain from a Newton step on each coordinate that can move
    blocked: float  # the same for the coefs that press on their limit
    collapsed: tuple[int, ...]


class Objective:
    """A point holds the chain's coordinates, then the sources' locations, coefs and variances.

    A location is the mean, or the intercept where that is constrained. A coef goes by its inverse
    hyperbolic tangent and a variance by its logarithm. `block` None means the full likelihood.
    The sources in `skipped` are left to a subclass.
    """

    least_tolerance = 0.0  # nats
    noise = 0.0  # a promised gain that can be an artefact, if no step realises it

    def __init__(
        self,
        structure: Structure,
        orders: Sequence[int],
        penalty: Penalty,
        block: int | None,
        skipped: tuple[int, ...] = (),
    ) -> None:
        self.structure, self.orders, self.penalty, self.block = structure, orders, penalty, block
        constraints = structure.constraints
        self.built_in = sources = [s for s in range(len(orders)) if s not in skipped]
        named = [s for s in sources if constraints.mentions(f"intercept[{s}]")]
        self.by_intercept = np.isin(sources, named)
        for s in named:
            if constraints.mentions(f"mean[{s}]"):
                raise ModelError(f"fix or share either mean[{s}] or intercept[{s}], not both")
        locations = [f"{'intercept' if s in named else 'mean'}[{s}]" for s in sources]
        memoryless = {f"coef[{s},1]": 0.0 for s in sources if not orders[s]}
        self.slots = (
            constraints.slots(locations),
            constraints.slots([f"coef[{s},1]" for s in sources], memoryless),
            constraints.slots([f"variance[{s}]" for s in sources]),
        )
        for coef, variance in zip(self.slots[1].fixed, self.slots[2].fixed, strict=True):
            AR(np.nan_to_num(coef), 0.0, np.nan_to_num(variance, nan=1.0))  # checks their ranges
        ends = np.cumsum([0, structure.chain.size, *(slots.size for slots in self.slots)])
        self.parts = [slice(*ends[part : part + 2]) for part in range(4)]
        self.n_free = int(structure.chain.n_free + ends[-1] - ends[1])

    def encode(self, sources: Sequence[Source], rows: Floats) -> Floats:
        """Return the point nearest to a model that need not obey the constraints."""
        locations, coefs, variances = self.slots
        sources = [sources[index] for index in self.built_in]
        means, coef, variance = _numbers(sources)
        coef = np.clip(coef, -LARGEST_COEF, LARGEST_COEF)
        ones = np.ones(len(sources))
        coef_point = coefs.gather(np.arctanh(coef)) / coefs.gather(ones)
        location = np.where(
            self.by_intercept, means * (1 - coefs.scatter(np.tanh(coef_point))), means
        )
        return np.concatenate(
            [
                self.structure.chain.encode(rows),
                locations.gather(location) / locations.gather(ones),
                coef_point,
                variances.gather(np.log(variance)) / variances.gather(ones),
            ]
        )

    def decode(self, point: Floats) -> Model:
        """Return the model at a point."""
        sources = [source for _, source in sorted(self._sources(point).items())]
        return self.structure.model(sources, self.structure.chain.decode(point[self.parts[0]]))

    def _sources(self, point: Floats) -> dict[int, Source]:
        _, location, coef, variance = (point[part] for part in self.parts)
        location = self.slots[0].scatter(location)
        coef, variance = (
            self.slots[1].scatter(np.tanh(coef)),
            self.slots[2].scatter(np.exp(variance)),
        )
        intercept = np.where(self.by_intercept, location, location * (1 - coef))
        return {
            s: AR(coef[at], intercept[at], variance[at])
            if self.orders[s]
            else Normal(location[at], variance[at])
            for at, s in enumerate(self.built_in)
        }

    def bounds(self, point: Floats, rough: bool) -> tuple[Floats, Floats]:
        """Return a box around a point, inside which models are valid and not absurd."""
        sources, locations = self._sources(point), self.slots[0]
        widths = np.sqrt([sources[index].stationary_variance for index in self.built_in])
        reach = np.full(len(point), STRIDE)
        reach[self.parts[1]] *= locations.gather(widths) / locations.gather(np.ones(len(widths)))
        reach[self.parts[2]] /= 2
        lower, upper = point - reach, point + reach
        limit = np.maximum(_coef_limit(rough), np.abs(point[self.parts[2]]))
        for bound in (lower, upper):
            bound[self.parts[2]] = bound[self.parts[2]].clip(-limit, limit)
            bound[self.parts[0]] = bound[self.parts[0]].clip(np.log(SMALLEST_PROBABILITY), 200)
        return lower, upper

    def revivals(self, at: Evaluation) -> list[Floats]:
        """Return points at which the chain's nearly unused probabilities get about one use.

        The gradient in a logarithm vanishes with its probability, so it cannot tell of them.
        """
        part = self.parts[0]
        counts = at.counts
        unused = counts < 0.1
        lifts = -np.log(counts + SMALLEST_PROBABILITY) * unused
        rising = at.gradient[part] > 0.01 * counts
        points = []
        # Those that are growing; and all together, which keeps the stationary shares.
        for lift in (rising * np.maximum(lifts - 2, 0), unused * lifts[unused].min(initial=200)):
            if lift.any():
                points.append(at.point.copy())
                points[-1][part] += lift
        return points

    def value(self, point: Floats, series: Series, rough: bool) -> tuple[float, float]:
        """Return the objective and the log-likelihood."""
        return self.evaluate(point, series, rough)[1:3]

    def evaluate(
        self, point: Floats, series: Series, rough: bool = False, floor: float = -np.inf
    ) -> Evaluation:
        """Return the objective and its gradient, which may be left out below `floor`."""
        model = self.decode(point)
        if self.block is None:
            score = exact.score(model._spec, series, ROUGH_ACCURACY if rough else ACCURACY)
        else:
            score = split.score(model._spec, series, self.block)
        rows = self.structure.rows_of(model)
        by_chain, chain_information = self.structure.chain.slopes(rows, self._counts(model, score))
        shown, entered = _occupancy(model, score)
        slopes, information = self._source_slopes(model, score, shown, entered)
        variance = innovation_variances(model.sources)
        collapsed = self.penalty.holds_up(1 / variance[:, None], shown, entered)
        gradient = np.concatenate([by_chain, *map(Slots.gather, self.slots, slopes)])
        scales = np.concatenate(
            [chain_information + 1, *map(Slots.gather, self.slots, information)]
        )
        gains, blocked = self._gains(point, gradient, scales, rough)
        return Evaluation(
            point,
            score.loglik + self.penalty.value(1 / variance[:, None], np.log(variance)).sum(),
            score.loglik,
            gradient,
            scales,
            chain_information,
            gains.sum(),
            blocked,
            tuple(np.flatnonzero(collapsed).tolist()),
        )

    def _gains(
        self, point: Floats, gradient: Floats, information: Floats, rough: bool
    ) -> tuple[Floats, float]:
        """Return each coordinate's promised gain, and apart, that of coefs at their limit."""
        gains, coefs = gradient**2 / information / 2, self.parts[2]
        pressing = point[coefs] * np.sign(gradient[coefs]) > _coef_limit(rough) - 1e-9
        blocked = gains[coefs][pressing].sum()
        gains[coefs][pressing] = 0
        return gains, blocked

    def _counts(self, model: Model, score: Score) -> Floats:
        own = self.structure.own_initial
        shares = score.stationary if own else score.stationary + score.initial
        counts = score.transition
        if shares.any():
            counts = counts + chain.counts_through_stationary(
                model.transition, model.stationary, shares
            )
        return np.vstack([counts, score.initial]) if own else counts

    def _source_slopes(
        self, model: Model, score: Score, shown: Floats, entered: Floats
    ) -> tuple[list[Floats], list[Floats]]:
        """Return each source's gradient and information in its location, coef and variance."""
        mean, coef, variance = _numbers(model.sources)
        forgetting = (1 - coef) * (1 + coef)
        width = np.sqrt(variance / forgetting)
        by_mean, by_log_width, by_coef = score.sources.T
        per_location = np.where(self.by_intercept, 1 / (1 - coef), 1.0) / width
        mean_per_coef = self.by_intercept * mean * (1 + coef) / width
        pull = self.penalty.weight * self.penalty.scale / variance
        on_mean = shown * (1 - coef) / (1 + coef) + entered / 2 + 1
        slopes = [
            by_mean * per_location,
            by_coef * forgetting + by_log_width * coef + by_mean * mean_per_coef,
            by_log_width / 2 + pull - self.penalty.log_weight,
        ]
        information = [
            on_mean * per_location**2,
            shown * forgetting + entered * coef**2 + 1 + on_mean * mean_per_coef**2,
            shown / 2 + pull + 1,
        ]
        return slopes, information


def _coef_limit(rough: bool) -> float:
    return np.arctanh(LARGEST_ROUGH_COEF if rough else LARGEST_COEF)


def innovation_variances(sources: Sequence[Source]) -> Floats:
    """Return the variances that the penalty acts on."""
    return _numbers(sources)[2]


def _numbers(sources: Sequence[Source]) -> Floats:
    """Return the means, coefs and innovation variances, as three rows."""
    return (
        np.array([(s.mean, first_coef(s), s.params["variance"]) for s in sources]).reshape(-1, 3).T
    )


def _occupancy(model: Model, score: Score) -> tuple[Floats, Floats]:
    """Return how often each source is shown, and how often the chain changes to it."""
    shows, starts = model.shows, score.initial + score.stationary
    shown = score.transition.sum(axis=0) + starts
    entered = (score.transition * (shows[:, None] != shows)).sum(axis=0) + starts
    members = np.arange(len(model.sources))[:, None] == shows
    return members @ shown, members @ entered
