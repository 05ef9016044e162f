"""Keep the means and covariances within a distance of a centre, as in Alexandrovich's stage 2."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from h4m_fast.checks import Bools, Floats


def join(*parts: Floats) -> Floats:
    """Flatten each model's parts into one row."""
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


class Ball(NamedTuple):
    """A Euclidean ball of flattened means and covariances, in the data's units."""

    centre: Floats
    radius: float
    basis: Floats  # orthonormal rows that span the moves which the constraints allow

    def holds(self, means: Floats, stored: Floats) -> Bools:
        """Return whether each model is inside."""
        return np.linalg.norm(join(means, stored) - self.centre, axis=1) <= self.radius

    def confine(
        self,
        parts: Sequence[Floats],
        moves: Sequence[Floats],
        inform: Callable[..., Sequence[Floats]],
        *arguments: Floats,
    ) -> list[Floats]:
        """Return moves of the means and covariances that end at the nearest point inside.

        Nearness is by the information, which `inform` applies, so that a point which stays put
        is the constrained optimum.
        """

        def split(rows: Floats) -> list[Floats]:
            halves = np.split(rows, [parts[0][0].size], axis=1)
            return [
                half.reshape(-1, *part.shape[1:]) for half, part in zip(halves, parts, strict=True)
            ]

        points, flat = join(*parts), join(*moves)
        for model in np.flatnonzero(~self.holds(*split(points + flat))):
            informed = inform(*split(self.basis), *(each[model, None] for each in arguments))
            scales, axes = np.linalg.eigh(join(*informed) @ self.basis.T)
            wanted = axes.T @ (self.basis @ (points[model] + flat[model] - self.centre))
            offset = self._shrink(wanted, np.maximum(scales, 1e-30 * scales[-1]))
            flat[model] = self.centre + axes @ offset @ self.basis - points[model]
        return split(flat)

    def _shrink(self, wanted: Floats, scales: Floats) -> Floats:
        """Find the Lagrange multiplier that pulls `wanted` just inside."""
        from scipy.optimize import brentq

        def shrunk(log_pull: float) -> Floats:
            return wanted / (1 + np.exp(log_pull) / scales)

        def excess(log_pull: float) -> float:
            return float(np.linalg.norm(shrunk(log_pull))) - self.radius * (1 - 1e-9)

        bracket = np.log(scales[0]) - 50, np.log(scales[-1]) + 200
        return shrunk(brentq(excess, *bracket, xtol=1e-13))
