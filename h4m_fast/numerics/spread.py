"""Stand in for many draws by weights on a few nodes.

Within a narrow panel Q(x, z) is a polynomial in x, so a sum over the draws there needs only their
moments. Weights on Chebyshev nodes have the same moments.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

import _h4m_kernels
from h4m_fast.checks import Floats
from h4m_fast.numerics.dynamics import VALUES_AT_ONCE, Dynamics, scaled_rows
from h4m_fast.numerics.interpolation import lobatto

POWERS = 12  # as in ergodic.pxi
ROW = 16  # of moments: room for whole vectors
NO_PANELS = np.empty(0, np.int32)


@cache
def _moments_to_weights() -> Floats:
    return np.linalg.inv(np.vander(lobatto(POWERS)[0], increasing=True)).astype(np.float64)


class Panels:
    """Each interval of `edges`, cut into `parts` equal panels."""

    def __init__(self, edges: Floats, parts: int) -> None:
        self.edges, self.parts, self.count = edges, parts, parts * (len(edges) - 1)
        self._densities = parts / np.diff(edges)

    def spread(self, draws: Floats, moments: Floats, panels: np.ndarray = NO_PANELS) -> None:
        """Add the draws to `moments`, (panels, ROW), and note the panel of each if asked."""
        _h4m_kernels.active().spread_draws(
            draws, self.edges, self._densities, self.parts, moments, panels
        )

    def nodes(self, chosen: np.ndarray, inset: float = 0.0) -> Floats:
        """Return the nodes of some panels, (chosen, POWERS), drawn in by a fraction `inset`."""
        interval, part = np.divmod(chosen, self.parts)
        places = part[:, None] + (1 + lobatto(POWERS)[0] * (1 - inset)) / 2
        return self.edges[interval, None] + places / self._densities[interval, None]


def weights_of(moments: Floats) -> Floats:
    """Return the weights on the nodes that have these moments, on the last axis."""
    return moments[..., :POWERS] @ _moments_to_weights()


def densities_by_piece(
    dynamics: Dynamics, nodes: Floats, points: Floats
) -> Iterator[tuple[slice, Floats, Floats]]:
    """Yield a few points at a time, with Q(node, point) as scaled rows and their log scales."""
    size = max(1, 2 * VALUES_AT_ONCE // nodes.size)
    for lo in range(0, len(points), size):
        part = slice(lo, lo + size)
        yield part, *scaled_rows(dynamics.log_density(nodes.ravel(), points[part, None]))


def positive_sum(polynomial: Floats, crude: Floats) -> Floats:
    """Far beyond every draw the polynomials fail, and equal weights within a panel are better."""
    return np.where(polynomial > 1e-3 * crude, polynomial, crude)
