"""Keep the means and covariances within a distance of a centre, as in Alexandrovich's stage 2."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from h4m_fast.checks import Bools, Floats


class Ball(NamedTuple):
    """A Euclidean ball of flattened means and covariances, in the data's units."""

    centre: Floats
    radius: float
    basis: Floats  # orthonormal rows that span the moves which the constraints allow

    def holds(self, points: Floats) -> Bools:
        """Return whether each point is inside."""
        return np.linalg.norm(points - self.centre, axis=1) <= self.radius

    def confine(
        self, points: Floats, moves: Floats, inform: Callable[..., Floats], *arguments: Floats
    ) -> None:
        """Change `moves` so that they end at the nearest point inside.

        Nearness is by the information, which `inform` applies, so that a point which stays put
        is the constrained optimum.
        """
        from scipy.optimize import brentq

        for model in np.flatnonzero(~self.holds(points + moves)):
            informed = inform(self.basis, *(argument[model, None] for argument in arguments))
            scales, axes = np.linalg.eigh(informed @ self.basis.T)
            scales = np.maximum(scales, 1e-30 * scales[-1])
            wanted = axes.T @ (self.basis @ (points[model] + moves[model] - self.centre))

            def shrunk(log_pull: float, scales: Floats = scales, wanted: Floats = wanted) -> Floats:
                return wanted / (1 + np.exp(log_pull) / scales)

            def excess(log_pull: float) -> float:
                return float(np.linalg.norm(shrunk(log_pull))) - self.radius * (1 - 1e-9)

            bracket = np.log(scales[0]) - 50, np.log(scales[-1]) + 200
            offset = shrunk(brentq(excess, *bracket, xtol=1e-13))
            moves[model] = self.centre + axes @ offset @ self.basis - points[model]
