"""scikit-learn's ``GaussianMixture``."""

from __future__ import annotations

import warnings

import numpy as np

import h4m_fast as h4m
from bench.peers.base import Peer, as_model, require


class Sklearn(Peer):
    """One column only, where "diag", "spherical" and "full" are three codes for one model."""

    def __init__(self, model: h4m.Model, z: np.ndarray, covariance_type: str = "diag") -> None:
        super().__init__(model, z, covariance_type)
        self.name = f"scikit-learn ({covariance_type})"

    def em(self, passes: int) -> h4m.Model:
        """Return the model after some passes of plain, unpenalised EM."""
        precisions = 1 / self.covariances
        mixture = require("sklearn.mixture").GaussianMixture(
            len(self.means),
            covariance_type=self.covariance_type,
            tol=0,
            reg_covar=0,
            max_iter=passes,
            init_params="random_from_data",  # the cheapest; its result is not used
            weights_init=self.transition[0],
            means_init=self.means,
            precisions_init=precisions[:, 0] if self.covariance_type == "spherical" else precisions,
        )
        with warnings.catch_warnings(action="ignore"):
            mixture.fit(self.z)
        rows = np.tile(mixture.weights_, (len(self.means), 1))
        return as_model(mixture.weights_, rows, mixture.means_, mixture.covariances_)
