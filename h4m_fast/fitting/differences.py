"""The objective of a model with sources that users wrote, differentiated numerically.

The differences are wide, about half a standard error. A threshold makes the likelihood rough on
any smaller scale, and even so the slope at the optimum is right to a small part of that error.
"""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from h4m_fast.checks import Floats
from h4m_fast.engine import exact
from h4m_fast.engine.tabulated import SplitEvaluator
from h4m_fast.errors import AccuracyWarning, SourceError
from h4m_fast.fitting.objective import Evaluation, Objective, innovation_variances
from h4m_fast.fitting.penalty import Penalty
from h4m_fast.fitting.structure import Structure
from h4m_fast.markov import UserSource
from h4m_fast.model import Model, full_name
from h4m_fast.series import Series
from h4m_fast.sources import Source

DROP = 0.1  # nats lost by one difference's step from an optimum
ROUGH_BLOCK = 3  # the full likelihood is screened by this split one, which is far cheaper
MOST_STEPS = 20  # of a difference, or half of its size: how far a parameter moves in one round


class NumericalObjective(Objective):
    """After the coordinates of `Objective` come the users' own parameters, as they are.

    Those get no penalty, but keep to their bounds. With `draws`, every evaluation that is not
    rough simulates with the same random numbers.
    """

    least_tolerance, noise = 1e-4, 0.25

    def __init__(
        self,
        structure: Structure,
        orders: Sequence[int],
        penalty: Penalty,
        block: int | None,
        written: Mapping[int, UserSource],
        draws: int | None,
        seed: int,
    ) -> None:
        super().__init__(structure, orders, penalty, block, skipped=tuple(written))
        self.written, self.draws, self.seed = written, draws, seed
        self.keys = [(index, key) for index, source in written.items() for key in source.params]
        self.own = structure.constraints.slots([full_name(key, index) for index, key in self.keys])
        self.first, self.n_free = self.parts[-1].stop, self.n_free + self.own.size
        limits = np.array(
            [written[s].bounds.get(key, (-np.inf, np.inf)) for s, key in self.keys]
        ).reshape(-1, 2)
        tied = self.own.basis > 0
        self.lowest = np.where(tied, limits[:, 0], -np.inf).max(axis=1, initial=-np.inf)
        self.highest = np.where(tied, limits[:, 1], np.inf).min(axis=1, initial=np.inf)
        self.steps = self.widest = np.zeros(0)
        self._source = lru_cache(16)(self._make_source)  # which keeps its quadrature
        self._evaluator = lru_cache(2)(self._make_evaluator)

    def encode(self, sources: Sequence[Source], rows: Floats) -> Floats:
        values = np.array([sources[index].params[key] for index, key in self.keys])
        own = self.own.gather(values) / self.own.gather(np.ones(len(values)))
        return np.append(super().encode(sources, rows), own.clip(self.lowest, self.highest))

    def _sources(self, point: Floats) -> dict[int, Source]:
        own = self.own.scatter(point[self.first :].clip(self.lowest, self.highest))
        values = dict(zip(self.keys, own.tolist(), strict=True))
        return super()._sources(point) | {
            index: self._source(index, tuple(values[index, key] for key in source.params))
            for index, source in self.written.items()
        }

    def _make_source(self, index: int, values: tuple[float, ...]) -> Source:
        return self.written[index].replace(
            dict(zip(self.written[index].params, values, strict=True))
        )

    def _make_evaluator(self, series: Series, simulated: bool) -> SplitEvaluator:
        draws = self.draws if simulated else None
        return SplitEvaluator(series, self.block or ROUGH_BLOCK, draws, self.seed, 8)

    def bounds(self, point: Floats, rough: bool) -> tuple[Floats, Floats]:
        lower, upper = super().bounds(point, rough)
        own = point[self.first :]
        reach = np.maximum(np.abs(own) / 2, MOST_STEPS * self._steps(point)[self.first :])
        lower[self.first :] = np.maximum(own - reach, self.lowest)
        upper[self.first :] = np.minimum(own + reach, self.highest)
        return lower, upper

    def revivals(self, at: Evaluation) -> list[Floats]:
        """Also try long moves of each user's parameter, as a threshold has many local optima."""
        points = super().revivals(at)
        for own in range(self.own.size):
            here, widest = at.point[self.first + own], self.widest[self.first + own]
            moves = np.outer([-2, 2], widest * 0.6 ** np.arange(10)).ravel()
            for value in np.unique((here + moves).clip(self.lowest[own], self.highest[own])):
                points.append(at.point.copy())
                points[-1][self.first + own] = value
        return points

    def value(self, point: Floats, series: Series, rough: bool) -> tuple[float, float]:
        """Return the objective and the log-likelihood."""
        model = self.decode(point)
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):  # only a trial
            if self.block is None and not rough:
                loglik = exact.loglik(model._spec, series)
            else:
                loglik = self._evaluator(series, not rough).loglik(model._spec)
        return loglik + self._penalty_at(model), loglik

    def _penalty_at(self, model: Model) -> float:
        variance = innovation_variances([model.sources[index] for index in self.built_in])
        return self.penalty.value(1 / variance[:, None], np.log(variance)).sum()

    def _steps(self, point: Floats) -> Floats:
        """Return the differences' steps, which are first guessed and then adapted."""
        if not len(self.steps):
            own = np.abs(point[self.first :])
            sizes = np.minimum(
                np.maximum(own, np.sqrt(self.penalty.scale)), self.highest - self.lowest
            )
            self.widest = np.append(
                (super().bounds(point, True)[1] - point)[: self.first] / 6, sizes / 4
            )
            self.widest[self.parts[0]] = self.widest[self.parts[2]] = 0.5
            self.steps = self.widest / 20
            self.steps[self.first :] = np.where(own > 0, np.minimum(own, sizes), sizes) / 100
        return self.steps

    def evaluate(
        self, point: Floats, series: Series, rough: bool = False, floor: float = -np.inf
    ) -> Evaluation:
        value, loglik = self.value(point, series, rough)
        if not value > floor:  # the point will be refused, so its gradient is not worth the cost
            blank = np.zeros(len(point))
            return Evaluation(point, value, loglik, blank, blank + 1, blank, np.inf, 0.0, ())
        gradient, information = np.zeros(len(point)), np.ones(len(point))
        for at in range(len(point)):
            gradient[at], information[at] = self._difference(point, at, value, series, rough)
        gains, blocked = self._gains(point, gradient, information, rough)
        own, slopes = point[self.first :], gradient[self.first :]
        room = np.where(slopes > 0, self.highest - own, own - self.lowest).clip(0, 1e300)
        with np.errstate(over="ignore"):  # an optimum may lie on a bound
            gains[self.first :] = np.minimum(gains[self.first :], np.abs(slopes) * room)
        counts = information[self.parts[0]].copy()
        information[self.parts[0]] += 1
        return Evaluation(
            point, value, loglik, gradient, information, counts, gains.sum(), blocked, ()
        )

    def _difference(
        self, point: Floats, at: int, value: float, series: Series, rough: bool
    ) -> tuple[float, float]:
        """Return the slope and the curvature along one coordinate, and adapt its step."""
        steps, own = self._steps(point), at - self.first
        low, high = (self.lowest[own], self.highest[own]) if own >= 0 else (-np.inf, np.inf)
        slope = curvature = 0.0
        for _ in range(8):
            step = steps[at] = min(steps[at], self.widest[at])
            # Beside a bound, both differences are taken inward.
            inward = int(point[at] - step < low) - int(point[at] + step > high)
            offsets = step * np.array([inward, 2 * inward] if inward else [-1, 1])
            rises = (
                np.array([self._shifted(point, at, each, series, rough) for each in offsets])
                - value
            )
            if not np.isfinite(rises).all():
                steps[at] /= 8
                continue
            secants = rises / offsets
            curvature = -2 * (secants[1] - secants[0]) / (offsets[1] - offsets[0])
            slope = secants[0] + curvature * offsets[0] / 2
            drop = max(abs(curvature) * step**2 / 2, abs(slope) * step / 100, DROP / 100)
            if not DROP / 2 < drop < 2 * DROP:
                steps[at] *= np.sqrt(DROP / drop)
            if DROP / 20 < drop < 20 * DROP or (step == self.widest[at] and drop < DROP):
                break
        return slope, max(abs(curvature), DROP / 100 / step**2)

    def _shifted(self, point: Floats, at: int, offset: float, series: Series, rough: bool) -> float:
        moved = point.copy()
        moved[at] += offset
        try:
            return self.value(moved, series, rough)[0]
        except SourceError:
            return -np.inf
