"""The exact recursion on one series, set up for the scaled and the careful kernel."""

import math
from functools import cached_property
from typing import Any

import numpy as np

import _h4m_kernels
from h4m_fast import chain
from h4m_fast.checks import Floats, Ints
from h4m_fast.engine.spec import Moves, Spec, source_table
from h4m_fast.engine.walk import BEGIN, END, FIRST_SUM, HI, LO
from h4m_fast.errors import ImpossibleDataError, LimitError
from h4m_fast.series import Series
from h4m_fast.sources import first_coef, link_table, memory_of

ACCURACY = 1e-13
MOMENTS_PER_LINK = 2.2  # an explicit link costs as much as this many terms of Mehler's series
LONGEST_MEMORY = 3e7  # samples; just past |coef| = 0.999999


class H4MRecursion:
    """Two sides of regimes: each an AR(1) source, or any number of i.i.d. ones.

    `mode` names the kernels' Mode. After the walk, `rows` holds what it asked for at each observed
    sample, and `break_pairs` the joint posterior of the regimes across each break.
    """

    def __init__(self, spec: Spec, series: Series, mode: str, accuracy: float = ACCURACY) -> None:
        self.spec, self.series, self.steps = spec, series, series.steps
        self.kernels = _h4m_kernels.active()
        self.mode, self.accuracy = mode, accuracy
        self.goes_back = mode not in ("LOGLIK", "FILTER")
        self.careful_only = mode == "DECODE"
        self.n, self.n_regimes = len(self.steps.values), len(spec.shows)
        self.table, self.offset = source_table(spec.sources)
        self.n_sums = self.n_regimes**2 + 3 * len(spec.sources)
        self._divide_sides()
        self._tabulate_moves()
        self._allocate()

    def _divide_sides(self) -> None:
        sources = self.spec.sources
        remembered = [index for index, source in enumerate(sources) if source.order]
        self.side_sources = [*remembered, -1, -1][:2]
        self.side = (self.spec.shows != self.side_sources[0]).astype(np.int64)
        self.coefs = [
            first_coef(sources[index]) if index >= 0 else 0.0 for index in self.side_sources
        ]
        self.memories = [
            (index, *_window_and_moments(coef, self.accuracy, self.series.longest))
            if index >= 0
            else (index, 1, 1)
            for index, coef in zip(self.side_sources, self.coefs, strict=True)
        ]
        work = sum(self.memories[1 - side][2] + 5 for side in self.side.tolist())
        self.job_size = 10_000_000 // work
        self.margin = 48 + max(memory_of(coef, 100 * self.accuracy) for coef in self.coefs)
        if not chain.reachable(self.spec.transition > 0).all():  # it may never forget
            self.margin = max(self.margin, self.series.longest)

    def _tabulate_moves(self) -> None:
        starts = np.empty((len(self.steps.opens), self.n_regimes))
        starts[:], starts[1] = self.spec.initial, 1 / self.n_regimes
        self.moves = Moves(self.spec.transition, starts, self.steps.opens, self.steps.skipped)
        self.log_moves = self.moves.logs(hard=self.mode == "DECODE")

    def _allocate(self) -> None:
        size = self.n_regimes
        self.rows = np.empty((self.n if self.mode in ("FILTER", "SMOOTH") else 0, size))
        self.path = np.empty(self.n if self.mode == "DECODE" else 0, np.int64)
        breaks = len(self.steps.breaks) if self.mode in ("SMOOTH", "SCORE") else 0
        self.break_pairs = np.empty((breaks, size, size))

    @cached_property
    def _fast_arguments(self) -> tuple[Any, Any, Any]:
        links = np.array([link_table(coef, self.steps.gaps) for coef in self.coefs])
        return (
            (*self.steps[:3], np.exp(self.log_moves)),
            (self.kernels.Mode[self.mode], self.accuracy, self.rows, self.break_pairs),
            (self.table, links, self.spec.shows, self.side, self.memories),
        )

    def run_fast(self, stretches: Ints, totals: Floats, seams: Floats) -> None:
        """Run the scaled kernel on several stretches."""
        steps, task, sides = self._fast_arguments
        self.kernels.H4MLanes(steps, task).run(sides, stretches, totals, seams)

    def run_careful(self, stretch: Ints, totals: Floats, seams: Floats) -> None:
        """Run the log-space kernel on one stretch."""
        begin, lo, hi, end = stretch[[BEGIN, LO, HI, END]]
        with np.errstate(over="ignore"):
            x = (self.steps.values[begin:end, 0] - self.table[:, :1]) * self.table[:, 1:2]
            own = self._own_densities(x, begin)
        careful = self.kernels.Careful(self.log_moves, self.side, own, self.mode == "DECODE")
        for side, (source, window, _) in enumerate(self.memories):
            links = self._links_in_reach(side, x[source])
            careful.set_side(side, source, window, self.table[source, 2], links, x[source])
        rows = self.rows[lo:hi] if len(self.rows) else np.empty((hi - lo, self.n_regimes))
        self.break_pairs[slice(*np.searchsorted(self.steps.breaks, [lo, hi]))] = 0
        steps = self.steps.breaks, self.steps.kinds, self.steps.gaps
        mode = self.kernels.Mode[self.mode]
        impossible = careful.run(
            steps,
            stretch,
            mode,
            self.accuracy,
            totals,
            seams,
            rows,
            self.path[lo:hi],
            self.break_pairs,
        )
        if impossible >= 0:
            raise ImpossibleDataError(
                f"sample {self.series.times[impossible]} has a density of zero under the model"
            )
        if self.mode == "SCORE":
            scores = totals[FIRST_SUM + self.n_regimes**2 :].reshape(-1, 3)
            self._add_own_scores(x[:, lo - begin : hi - begin], rows, scores)

    def _iid_regimes(self) -> list[tuple[int, int]]:
        shown = enumerate(self.spec.shows.tolist())
        return [(regime, source) for regime, source in shown if not self.spec.sources[source].order]

    def _own_densities(self, x: Floats, begin: int) -> Floats:
        own = np.zeros((x.shape[1], self.n_regimes))
        for regime, source in self._iid_regimes():
            own[:, regime] = math.log(self.table[source, 2]) - 0.5 * x[source] ** 2
        if self.mode == "DECODE" and self.series.missing is not None:
            ends, best_routes = self._unobserved_endings
            inside = slice(*np.searchsorted(ends, [begin, begin + len(own)]))
            own[ends[inside] - begin] += best_routes[inside]
        return own

    @cached_property
    def _unobserved_endings(self) -> tuple[Ints, Floats]:
        """The best path runs on through NaN at a sequence's end, which bears on its last sample."""
        times, bounds = self.series.times, self.series.bounds
        stops = np.searchsorted(times, bounds)
        seen = np.diff(stops) > 0
        ends = stops[1:][seen] - 1
        lengths, kinds = np.unique(bounds[1:][seen] - 1 - times[ends], return_inverse=True)
        first = np.zeros((len(lengths), 1, self.n_regimes))
        backward = chain.log_of(self.spec.transition.T)
        return ends, chain.log_advance(first, backward, lengths, hard=True)[kinds, 0]

    def _add_own_scores(self, x: Floats, posterior: Floats, scores: Floats) -> None:
        for regime, source in self._iid_regimes():
            pull = posterior[:, regime] * x[source]
            scores[source, 0] += pull.sum()
            scores[source, 1] += (pull * x[source] - posterior[:, regime]).sum()

    def _links_in_reach(self, side: int, x: Floats) -> Floats:
        """Tabulate links by age for as long as they matter; far samples are remembered longer."""
        reach = 0
        if self.side_sources[side] >= 0:
            farthest = min(max(x.max(), -x.min(), 1), 1e100)
            reach = memory_of(self.coefs[side], 10 * self.accuracy / farthest**2)
            reach = min(max(reach, self.memories[side][1]), self.series.longest)
        return link_table(self.coefs[side], np.append(np.arange(reach + 1), 0))


def _window_and_moments(coef: float, accuracy: float, longest: int) -> tuple[int, int]:
    """Balance explicit links against moments, whose error goes as |coef|^((window + 1) moments)."""
    memory = memory_of(coef, 10 * accuracy)  # few links are as young as the window's edge
    window = max(2, round(math.sqrt(memory / MOMENTS_PER_LINK)) - 1)
    if longest <= min(2 * window, 10_000):  # every link fits in the window
        return max(2, longest), 1
    if memory > LONGEST_MEMORY:
        raise LimitError(
            f"coef = {coef!r} is too near a unit root for the exact likelihood of a long series; "
            "|coef| can be at most 0.999999"
        )
    return window, math.ceil(memory / (window + 1))
