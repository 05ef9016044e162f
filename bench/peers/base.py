"""What the adapters of other libraries have in common."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from types import ModuleType

import numpy as np

import h4m_fast as h4m
from bench.harness import UnavailableError


class Peer(ABC):
    """Another library's version of a model with Normal sources, and a series (n, columns).

    An HMM's adapter also has `loglik`, `smooth` and `decode`. Every method starts from the raw
    series, so its time includes the densities.
    """

    name: str

    def __init__(self, model: h4m.Model, z: np.ndarray, covariance_type: str = "diag") -> None:
        self.z, self.covariance_type = z, covariance_type
        self.initial, self.transition = np.array(model.initial), np.array(model.transition)
        self.means = np.array([np.atleast_1d(source.mean) for source in model.sources])
        matrices = np.array([np.atleast_2d(source.variance) for source in model.sources])
        # (K, columns, columns) if they are full, and otherwise (K, columns).
        self.covariances = (
            matrices if covariance_type == "full" else matrices.diagonal(0, 1, 2).copy()
        )

    @abstractmethod
    def em(self, passes: int) -> h4m.Model:
        """Return the model after some passes of plain, unpenalised EM."""


def as_model(
    initial: np.ndarray, transition: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> h4m.Model:
    """Turn a peer's parameters into a model, to compare them."""
    return h4m.Model(list(map(h4m.Normal, means, covariances)), transition, initial=initial)


def require(module: str) -> ModuleType:
    """Import a peer, or skip the case: racing only the other peers could flatter us."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UnavailableError(f'needs {error.name}: pip install ".[bench]"') from None
