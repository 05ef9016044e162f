"""deeptime's compiled HMM routines.

They are called directly, because its estimator also decodes and analyses the fitted chain.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import h4m_fast as h4m
from bench.peers.base import Peer, as_model, require


class Deeptime(Peer):
    """One column only."""

    name = "deeptime"

    def loglik(self) -> float:
        """Return the log-likelihood."""
        densities = self._densities(self._outputs())
        return _routines().forward(
            self.transition, densities, self.initial, np.empty_like(densities)
        )

    def smooth(self) -> np.ndarray:
        """Return the (n, K) regime probabilities."""
        densities = self._densities(self._outputs())
        alpha, beta, regimes = np.empty((3, *densities.shape))
        _routines().forward(self.transition, densities, self.initial, alpha)
        _routines().backward(self.transition, densities, beta)
        _routines().state_probabilities(alpha, beta, regimes)
        return regimes

    def decode(self) -> np.ndarray:
        """Return the (n,) best path."""
        return _routines().viterbi(self.transition, self._densities(self._outputs()), self.initial)

    def em(self, passes: int) -> h4m.Model:
        """Return the model after some passes of plain, unpenalised EM."""
        outputs, initial, transition = self._outputs(), self.initial, self.transition
        alpha, beta, regimes = np.empty((3, len(self.z), len(initial)))
        for _ in range(passes):
            densities, counts = self._densities(outputs), np.zeros_like(transition)
            _routines().forward_backward(
                transition, densities, initial, alpha, beta, regimes, counts, len(self.z)
            )
            initial, transition = regimes[0].copy(), counts / counts.sum(axis=1, keepdims=True)
            outputs.fit([self.z[:, 0]], [regimes])
        return as_model(initial, transition, outputs.means, outputs.sigmas**2)

    def _outputs(self) -> Any:
        return require("deeptime.markov.hmm").GaussianOutputModel(
            len(self.means), self.means, np.sqrt(self.covariances), ignore_outliers=False
        )

    def _densities(self, outputs: Any) -> np.ndarray:
        return outputs.to_state_probability_trajectory(self.z[:, 0])


def _routines() -> Any:
    return require("deeptime.markov.hmm._hmm_bindings").util
