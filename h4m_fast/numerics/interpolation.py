"""Replace a costly function by piecewise Chebyshev series, wherever it is smooth."""

from collections.abc import Callable
from functools import cache

import numpy as np

import _h4m_kernels
from h4m_fast.checks import Floats

TERMS = 16  # as in ergodic.pxi
FEW = 4 * TERMS  # points that are cheaper to evaluate than to interpolate
NEGLIGIBLE = 90.0  # nats


@cache
def lobatto(count: int) -> tuple[Floats, Floats]:
    """Return Chebyshev points with both ends, and the map from values there to coefficients."""
    nodes = -np.cos(np.linspace(0, np.pi, count))
    terms = np.polynomial.chebyshev.chebvander(nodes, count - 1)
    return nodes, np.linalg.inv(terms).T.astype(np.float64)


@cache
def _to_powers() -> Floats:
    """Return the map from a Chebyshev series to a power series, which is quicker to evaluate."""
    rows = [np.polynomial.chebyshev.cheb2poly(row) for row in np.eye(TERMS)]
    return np.array([np.pad(row, (0, TERMS - len(row))) for row in rows])


class Interpolant:
    """Several log-densities at fixed points. `function` maps m points to (functions, m) values.

    A panel is halved until the first function is resolved. One with few points is evaluated as is.
    """

    def __init__(
        self, function: Callable[[Floats], Floats], points: Floats, tolerance: float
    ) -> None:
        self.points = np.ascontiguousarray(points)
        self.edges = np.array([points.min(), points.max()])
        self.coefficients: Floats | None = None
        self.loose: slice | np.ndarray = slice(None)
        if len(points) > 8 * FEW and self.edges[0] < self.edges[1]:
            self._fit(function, tolerance)
        self.values = function(self.points[self.loose])

    def _fit(self, function: Callable[[Floats], Floats], tolerance: float) -> None:
        stride = len(self.points) // 16_384 + 1
        sample, (nodes, transform) = np.sort(self.points[::stride]), lobatto(TERMS)
        # Quantiles too, lest one far point leave all the others between two nodes.
        bulk = np.linspace(sample[len(sample) // 200], sample[-len(sample) // 200], 7)
        cuts = np.union1d(self.edges, bulk)
        lows, highs, settled, peak = cuts[:-1], cuts[1:], [], -np.inf
        while len(lows):
            at = lows[:, None] + (highs - lows)[:, None] * (1 + nodes) / 2
            values = function(at.ravel()).reshape(-1, *at.shape)
            finite = np.isfinite(values.sum(axis=(0, 2)))
            series = np.where(finite[:, None], values, 0) @ transform
            peak, tails = max(peak, values[0].max()), np.abs(series[0, :, -3:]).max(axis=1)
            faint = values[0].max(axis=1) < min(peak, 0) - NEGLIGIBLE
            smooth = finite & (tails < np.where(faint, 1e-3, tolerance))
            counts = stride * (sample.searchsorted(highs) - sample.searchsorted(lows))
            final = smooth | (counts <= FEW) | (highs - lows < 1e-9 * np.ptp(self.edges))
            settled.append((lows[final], np.where(smooth[:, None], series, np.nan)[:, final]))
            middles = (lows + highs)[~final] / 2
            lows, highs = np.append(lows[~final], middles), np.append(middles, highs[~final])
        starts = np.concatenate([each[0] for each in settled])
        self.edges = np.append(np.sort(starts), self.edges[1])
        coefficients = np.concatenate([each[1] for each in settled], axis=1)
        self.coefficients = coefficients.take(starts.argsort(), axis=1) @ _to_powers()
        if np.isnan(coefficients[0, :, 0]).any():
            self.loose = np.flatnonzero(np.isnan(self._evaluate(0)))
        else:
            self.loose = slice(0)

    def _evaluate(self, which: int) -> Floats:
        values = np.empty(len(self.points))
        if self.coefficients is not None:
            _h4m_kernels.active().evaluate_pieces(
                self.edges, self.coefficients[which], self.points, values
            )
        return values

    def __call__(self, which: int = 0) -> Floats:
        """Return one of the functions at every point."""
        values = self._evaluate(which)
        values[self.loose] = self.values[which]
        return values
