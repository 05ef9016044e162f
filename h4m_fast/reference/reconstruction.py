"""Each source's value, hidden or not, by averaging its conditional moments over every path."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .enumeration import enumerate_paths, observed, sequences
from .laws import coefficients, covariance
from .logspace import Floats, leader, softmax

if TYPE_CHECKING:
    from ..model import Model


def reconstruct(
    model: Model, z: ArrayLike, lengths: ArrayLike | None = None
) -> tuple[Floats, Floats]:
    """Compute each source's mean and standard deviation given the whole sequence, at O(K**n).

    Parameters
    ----------
    model : Model
        K regimes, with any number of Normal, AR, StudentT, LogNormal and Gamma sources.
    z : array_like of shape (n,)
        The series. NaN is an unobserved sample.
    lengths : array_like of int, optional
        Lengths of the short, independent sequences that make up `z`.

    Returns
    -------
    mean, sd : ndarray of shape (n, sources)
    """
    parts = []
    for series in sequences(z, lengths):
        paths, logprob = enumerate_paths(model, series)
        weights = softmax(logprob - logprob[leader(logprob)], 0)
        shown = np.where(observed(series), np.asarray(model.shows)[paths[weights > 0]], -1)
        moments = [
            _averaged(source, series, shown == index, weights[weights > 0])
            for index, source in enumerate(model.sources)
        ]
        parts.append(np.stack(moments, axis=2))
    mean, variance = np.concatenate(parts, axis=1)
    return mean, np.sqrt(variance)


def _averaged(source: Any, z: Floats, seen: NDArray[np.bool_], weights: Floats) -> Floats:
    """Return the mean and variance (2, n), given when each path sees the source (paths, n)."""
    patterns, pattern_of = np.unique(seen, axis=0, return_inverse=True)
    shares = np.bincount(pattern_of.ravel(), weights)
    means, variances = np.stack([_conditional(source, z, each) for each in patterns], axis=1)
    mean = shares @ means
    return np.array([mean, shares @ (variances + (means - mean) ** 2)])


def _conditional(source: Any, z: Floats, seen: NDArray[np.bool_]) -> Floats:
    """Return the mean and variance (2, n) of a source that equals z (n,) where it is `seen`."""
    mean, variance = source.mean, source.stationary_variance
    if coefficients(source).any():
        joint = covariance(source, len(z))
        gain = np.linalg.solve(joint[seen][:, seen], joint[seen])
        mean = mean + (z[seen] - mean) @ gain
        variance = joint.diagonal() - (gain * joint[seen]).sum(axis=0)
    return np.array([np.where(seen, z, mean), np.where(seen, 0.0, variance)])
