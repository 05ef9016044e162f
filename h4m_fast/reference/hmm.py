"""The forward algorithm for i.i.d. sources, in log space: O(n K^2) time and memory.

With a sum over merging paths it filters, and with a maximum it is Viterbi's algorithm.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .enumeration import stationary_log_densities
from .logspace import AlongAxis, Floats, leader, log

if TYPE_CHECKING:
    from ..model import Model


class HMMRecursion:
    """The log weights of one sequence, with `merge` to combine those of paths that meet."""

    def __init__(self, model: Model, z: Floats, merge: AlongAxis) -> None:
        self.merge, self.initial, self.transition = merge, log(model.initial), log(model.transition)
        self.densities = stationary_log_densities(model, z)

    def forward(self) -> Iterator[tuple[Floats, float]]:
        """Yield each time's (K,) log weights, and the constant taken out to keep them near 0."""
        predicted = self.initial
        for density in self.densities:
            # Far out, a log density near -1e12 would round away the weights that it is added to.
            best = leader(predicted + density)
            weights = (predicted - predicted[best]) + (density - density[best])
            yield weights, predicted[best] + density[best]
            predicted = self.merge(weights[:, None] + self.transition, 0)

    def backward(self, share: AlongAxis) -> Floats:
        """Undo each merge, handing probability back by `share`; return (n, K) regime totals."""
        return self.regimes_and_moves(share)[0]

    def regimes_and_moves(self, share: AlongAxis) -> tuple[Floats, Floats]:
        """Return what `backward` does, and the (K, K) expected number of each transition."""
        weights = np.array([row for row, _ in self.forward()])
        # origins[t, i, j] is P(regime i at t | regime j at t + 1, z).
        origins = share(weights[:-1, :, None] + self.transition, 1)
        regimes = share(weights, 1)
        for t in reversed(range(len(origins))):
            regimes[t] = origins[t] @ regimes[t + 1]
        return regimes, np.einsum("tij,tj->ij", origins, regimes[1:])

    def by_regime(self, mass: Floats) -> Floats:
        """Return `mass`, which already has one number for each regime."""
        return mass
