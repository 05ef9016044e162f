"""The likelihood as a sum over every regime path: equation (8) of Vandekerkhove (2005).

Along one path the sources are independent, so each adds the density of the samples that show it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .laws import Law, family_log_density, is_gaussian, law_of
from .logspace import Floats, log

if TYPE_CHECKING:
    from ..model import Model

Integers = NDArray[np.intp]


def enumerate_paths(model: Model, z: ArrayLike) -> tuple[Integers, Floats]:
    """List every regime path of one short sequence, with its joint density with the data.

    Parameters
    ----------
    model : Model
        K regimes, with any number of Normal, AR, StudentT, LogNormal and Gamma sources.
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
    laws = [_remembering(law_of(source)) for source in model.sources]
    return paths, np.array([_joint(model, laws, series, path) for path in paths])


def path_logprob(
    model: Model, z: ArrayLike, path: ArrayLike, lengths: ArrayLike | None = None
) -> float:
    """Compute log p(path, z) for one regime path, in linear time.

    Parameters
    ----------
    model : Model
        Any number of Normal, AR, StudentT, LogNormal and Gamma sources.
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
    laws = [law_of(source) for source in model.sources]
    return math.fsum(
        _joint(model, laws, series, part.astype(np.intp))
        for series, part in zip(sequences(z, lengths), sequences(path, lengths), strict=True)
    )


def _joint(model: Model, laws: Sequence[Law], z: Floats, path: Integers) -> float:
    """Return log p(path, z) for one sequence."""
    first = log(model.initial)[path[0]]
    if z.ndim == 1:
        return float(first + given_first_regime(model, laws, z[:, None], path)[0])
    densities = stationary_log_densities(model, z)  # sources of several columns are i.i.d.
    return math.fsum([first, _moves(model, path), *densities[np.arange(len(z)), path]])


def _remembering(law: Law) -> Law:
    """Cache a law, because many paths show a source at the same times."""
    known: dict[bytes, Floats] = {}

    def cached(values: Floats, lags: Floats) -> Floats:
        key = values.tobytes() + lags.tobytes()
        if key not in known:
            known[key] = law(values, lags)
        return known[key]

    return cached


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


def stationary_log_densities(model: Model, z: Floats) -> Floats:
    """Return each regime's log density (n, K) of z (n,) or (n, columns); 0 where unobserved."""
    rows = z.reshape(len(z), -1)
    seen = observed(rows)
    densities = np.zeros((len(rows), len(model.sources)))
    for index, source in enumerate(model.sources):
        if not is_gaussian(source):
            densities[seen, index] = family_log_density(source, rows[seen, 0])
            continue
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
