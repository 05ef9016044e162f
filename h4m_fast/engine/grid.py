"""The recursion of a model with a source that is known only by quadrature."""

import warnings
from typing import Any

import numpy as np

from h4m_fast.checks import Floats, Ints
from h4m_fast.engine.recursion import BEGIN, END, Recursion
from h4m_fast.engine.spec import Spec
from h4m_fast.errors import AccuracyWarning
from h4m_fast.numerics.quadrature import FORGOTTEN, Quadrature
from h4m_fast.series import Series
from h4m_fast.sources import Source, link_table


def quadratures(sources: tuple[Source, ...], series: Series, every: bool) -> dict[int, Quadrature]:
    """Return a quadrature for each source with no closed form; with `every`, each with memory.

    Their nodes are extended to the samples that are far in the tails of all the sources.
    """
    z = series.steps.values[:, 0]
    far = np.ones(len(z), bool)
    for source in sources:
        low, high = source._core
        far &= (z < low) | (z > high)
    chosen = {
        s: each._quadrature
        for s, each in enumerate(sources)
        if (every and each.order) or not each.closed_form
    }
    if not far.any():
        return chosen
    chosen = {s: each.covering(z[far].min(), z[far].max()) for s, each in chosen.items()}
    for each in chosen.values():
        far &= (z < each.edges[0]) | (z > each.edges[-1])
    if far.any():
        warnings.warn(
            f"sample {series.times[far.argmax()]} is beyond the reach of every source's quadrature, "
            "so the likelihood may be too low",
            AccuracyWarning,
            stacklevel=2,
        )
    return chosen


class GridRecursion(Recursion):
    """Two sides, as in `H4MRecursion`. The careful kernel does all of the work."""

    careful_only = True

    def __init__(self, spec: Spec, series: Series, mode: str) -> None:
        super().__init__(spec.transition[None], spec.initial[None], series, mode, FORGOTTEN / 100)
        self.spec, self.grids = spec, quadratures(spec.sources, series, every=True)
        self.side = (spec.shows != next(iter(self.grids))).astype(np.int64)
        self.n_sums, self.job_size = self.n_regimes**2, 8192
        self.reaches = [min(grid.memory, series.longest) for grid in self.grids.values()]

    def _forgetting_time(self, model: int) -> int:
        return 48 + max(self.reaches)

    def run_careful(self, stretch: Ints, totals: Floats, seams: Floats) -> None:
        """Fill `totals` and `seams` for one stretch."""
        begin, end = stretch[[BEGIN, END]]
        z, gaps = self.steps.values[begin:end, 0], np.ones(end - begin, np.int64)
        inside = slice(*np.searchsorted(self.steps.breaks, [begin, end]))
        gaps[self.steps.breaks[inside] - begin] = self.steps.gaps[self.steps.kinds[inside]]
        gaps[0] = 0
        own = np.zeros((len(z), self.n_regimes))
        for regime, source in enumerate(self.spec.shows.tolist()):
            if source not in self.grids:
                own[:, regime] = self.spec.sources[source]._log_link(z, z, 0)
        remembered = [
            (source, 1, 1.0, link_table(0.0, np.zeros(reach + 2, np.int64)), np.zeros(1))
            for source, reach in zip(self.grids, self.reaches, strict=True)
        ]
        tables = [_tables(grid, z, gaps) for grid in self.grids.values()]
        self._careful(stretch, self.side, own, remembered, totals, seams, tables)


def _tables(grid: Quadrature, z: Floats, gaps: Ints) -> tuple[Any, ...]:
    """Return what careful_grid.pxi calls a Grid. A gap of 0 means that nothing came before."""
    before = np.append(z[0], z[:-1])
    opening, (closing, log_scale) = grid.opening(before), grid.closing(z)
    staying = grid.dynamics.log_density(before, z)
    for gap in np.unique(gaps[gaps != 1]).tolist():
        at = np.flatnonzero(gaps == gap)
        if gap:
            staying[at] = grid.log_bridge(before[at], z[at], gap)
            between = grid.power(gap - 1)
            opening[at], closing[at] = opening[at] @ between, closing[at] @ between.T
        else:
            staying[at] = log_scale[at] = grid.log_density(z[at])
            opening[at], closing[at] = grid.stationary, 1
    backward = np.ascontiguousarray(grid.transition.T)
    return grid.transition, backward, grid.stationary, opening, closing, log_scale, staying
