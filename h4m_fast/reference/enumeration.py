"""The likelihood as a sum over every regime path: equation (8) of Vandekerkhove (2005).

Along one path, each sample has the density of its source given that source's last observed
value. For an AR(1) source with mean m, coefficient a and stationary variance s, last seen at x,
the law `lag` steps later is N(m + a^lag (x - m), s (1 - a^(2 lag))). A Normal source has a = 0,
and a source that has not been seen yet has an infinite lag.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .logspace import Floats, log

if TYPE_CHECKING:
    from ..model import Model

Integers = NDArray[np.intp]
# A source's log density (B,) of B columns of its values (k, B), given the (k,) lag before each row.
Law = Callable[[Floats, Floats], Floats]


def enumerate_paths(model: Model, z: ArrayLike) -> tuple[Integers, Floats]:
    """List every regime path of one short sequence, with its joint density with the data.

    Parameters
    ----------
    model : Model
        K regimes, with any number of Normal and AR(1) sources.
    z : array_like of shape (n,) or (n, columns)
        One sequence. NaN is an unobserved sample.

    Returns
    -------
    paths : ndarray of shape (K**n, n)
        The paths, in lexicographic order.
    logprob : ndarray of shape (K**n,)
        log p(path, z), which is -inf for a forbidden path.
    """
    (series,) = sequences(z, None)
    regimes = range(len(model.transition))
    paths = np.array(list(itertools.product(regimes, repeat=len(series))), dtype=np.intp)
    return paths, np.array([path_logprob(model, series, path) for path in paths])


def path_logprob(
    model: Model, z: ArrayLike, path: ArrayLike, lengths: ArrayLike | None = None
) -> float:
    """Compute log p(path, z) for one regime path, in linear time.

    Parameters
    ----------
    model : Model
        Any number of Normal and AR(1) sources.
    z : array_like of shape (n,) or (n, columns)
        The series. NaN is an unobserved sample.
    path : array_like of shape (n,)
        The regime at each time, observed or not.
    lengths : array_like of int, optional
        Lengths of the independent sequences that make up `z`.

    Returns
    -------
    float
        The log joint density, which is -inf for a forbidden path.
    """
    if np.shape(path) != np.shape(z)[:1]:
        raise ValueError(f"path has shape {np.shape(path)}, but z has shape {np.shape(z)}")
    terms = []
    for series, part in zip(sequences(z, lengths), sequences(path, lengths), strict=True):
        regimes = part.astype(np.intp)
        terms.append(log(model.initial)[regimes[0]])
        if series.ndim == 1:
            laws = [gaussian_law(source) for source in model.sources]
            terms.append(given_first_regime(model, laws, series[:, None], regimes)[0])
        else:  # sources of several columns are i.i.d.
            terms.append(_moves(model, regimes))
            terms.extend(stationary_log_densities(model, series)[np.arange(len(series)), regimes])
    return math.fsum(terms)


def _moves(model: Model, path: Integers) -> float:
    """Return log p(path | path[0])."""
    return float(log(model.transition)[path[:-1], path[1:]].sum())


def given_first_regime(model: Model, laws: Sequence[Law], z: Floats, path: Integers) -> Floats:
    """Return log p(path, column | path[0]) for the columns of z (n, B), which share their gaps."""
    total = np.full(z.shape[1], _moves(model, path))
    shown = np.where(np.isnan(z[:, 0]), -1, np.asarray(model.shows)[path])
    for index, law in enumerate(laws):
        times = np.flatnonzero(shown == index)
        total += law(z[times], times - np.append(-np.inf, times[:-1]))
    return total


def gaussian_law(source: Any) -> Law:
    """Return the law of a Normal or AR(1) source."""

    def law(values: Floats, lags: Floats) -> Floats:
        decay, variance = law_after(source, lags[:, None])
        centred = values - source.mean
        # The first row wraps around to the last, but its decay is 0.
        residual = centred - decay * centred[np.arange(len(lags)) - 1]
        return -0.5 * (np.log(2 * np.pi * variance) + residual**2 / variance).sum(axis=0)

    return law


def coefficient(source: Any) -> float:
    """Return a source's lag-one coefficient, which is 0 for a Normal."""
    (coef,) = getattr(source, "coef", [0.0])
    return float(coef)


def law_after(source: Any, lag: Floats) -> tuple[Floats, Floats]:
    """Return a^lag and the variance of a source `lag` steps after it was last seen."""
    a = coefficient(source)
    # 1 - a^(2 lag) would lose digits for |a| near 1.
    rate = 2 * math.log(abs(a)) if a else -math.inf
    return a**lag, source.variance * (np.expm1(rate * lag) / np.expm1(rate))


def stationary_log_densities(model: Model, z: Floats) -> Floats:
    """Return each regime's log density (n, K) of z (n,) or (n, columns); 0 where unobserved."""
    rows = z.reshape(len(z), -1)
    seen = observed(rows)
    densities = np.zeros((len(rows), len(model.sources)))
    for index, source in enumerate(model.sources):
        factor = np.linalg.cholesky(np.atleast_2d(source.stationary_variance))
        white = np.linalg.solve(factor, (rows[seen] - source.mean).T)
        log_volume = np.log(math.sqrt(2 * math.pi) * factor.diagonal()).sum()
        densities[seen, index] = -0.5 * (white**2).sum(axis=0) - log_volume
    return densities[:, model.shows]


def observed(z: Floats) -> NDArray[np.bool_]:
    """Tell which samples of z (n,) or (n, columns) are observed: those with no NaN."""
    return np.asarray(~np.isnan(z.reshape(len(z), -1)).any(axis=1))


def sequences(z: ArrayLike, lengths: ArrayLike | None) -> list[Floats]:
    """Cut a series into its independent sequences."""
    series = np.asarray(z, dtype=np.float64)
    if series.ndim not in (1, 2) or series.size == 0:
        raise ValueError(f"z must be (n,) or (n, columns) and not empty, got {series.shape}")
    if series.shape[1:] == (1,):
        series = series[:, 0]
    if lengths is None:
        return [series]
    sizes = np.asarray(lengths)
    if sizes.sum() != len(series) or sizes.min() < 1:
        raise ValueError(f"lengths must be positive and sum to {len(series)}, the length of z")
    return np.split(series, np.cumsum(sizes)[:-1])
