"""The likelihood, the regime probabilities and the best path.

They take linear time where every source is i.i.d. Otherwise they take O(n^2) time, and `smooth`
and `decode` O(n^2) memory too.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .enumeration import Integers, sequences
from .hmm import HMMRecursion
from .laws import coefficient
from .logspace import AlongAxis, Floats, Impossible, hardmax, log_max, log_sum, softmax
from .recursion import Recursion

if TYPE_CHECKING:
    from ..model import Model


def loglik(model: Model, z: ArrayLike, lengths: ArrayLike | None = None) -> float:
    """Compute the exact log-likelihood.

    Parameters
    ----------
    model : Model
        Two AR(1) sources, or at most one among any Normal, StudentT, LogNormal and Gamma ones.
    z : array_like of shape (n,) or (n, columns)
        The series. NaN is an unobserved sample, and time still passes.
    lengths : array_like of int, optional
        Lengths of the independent sequences that make up `z`.

    Returns
    -------
    float
        log p(z), which is -inf for an impossible series.
    """
    terms = []
    for series in sequences(z, lengths):
        try:
            for table, shift in _recursion(model, series, log_sum).forward():
                terms.append(shift)
                last = table
        except Impossible:
            return -math.inf
        terms.append(float(log_sum(last.ravel(), 0)))
    return math.fsum(terms)


def filter(model: Model, z: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
    """Compute the regime probabilities given the past and present.

    Parameters
    ----------
    model, z, lengths
        As in `loglik`.

    Returns
    -------
    ndarray of shape (n, K)
        P(regime at t | z[:t + 1]), in gaps too.
    """
    rows = []
    for series in sequences(z, lengths):
        recursion = _recursion(model, series, log_sum)
        for table, _ in recursion.forward():
            weights = recursion.by_regime(np.exp(table))
            rows.append(weights / weights.sum())
    return np.array(rows)


def smooth(model: Model, z: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
    """Compute the regime probabilities given the whole sequence.

    Parameters
    ----------
    model, z, lengths
        As in `loglik`.

    Returns
    -------
    ndarray of shape (n, K)
        P(regime at t | z), in gaps too.
    """
    parts = sequences(z, lengths)
    return np.vstack([_recursion(model, part, log_sum).backward(softmax) for part in parts])


def decode(model: Model, z: ArrayLike, lengths: ArrayLike | None = None) -> Integers:
    """Find the jointly most likely regime path.

    Parameters
    ----------
    model, z, lengths
        As in `loglik`.

    Returns
    -------
    ndarray of shape (n,)
        A path that maximises p(path, z) over all n times, gaps included.
    """
    parts = sequences(z, lengths)
    rows = np.vstack([_recursion(model, part, log_max).backward(hardmax) for part in parts])
    return rows.argmax(axis=1)


def _recursion(model: Model, z: Floats, merge: AlongAxis) -> Recursion | HMMRecursion:
    has_memory = np.any([coefficient(source) for source in model.sources])
    return (Recursion if has_memory else HMMRecursion)(model, z, merge)
