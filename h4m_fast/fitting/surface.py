"""The split likelihood on a grid of parameters: the estimate of Vandekerkhove's section 4."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from h4m_fast.checks import Floats, Seed, finite_array
from h4m_fast.errors import LimitError, ModelError
from h4m_fast.model import Model
from h4m_fast.series import SeriesLike

MOST_POINTS = 1_000_000


class Surface(NamedTuple):
    """The result of `split_surface`.

    Attributes
    ----------
    axes : dict of str to ndarray
        The values of each parameter.
    loglik : ndarray, with one axis for each parameter
    best : Model
        The model at its maximum.
    """

    axes: dict[str, Floats]
    loglik: Floats
    best: Model


def split_surface(
    model: Model,
    z: SeriesLike,
    grid: Mapping[str, ArrayLike],
    lengths: ArrayLike | None = None,
    *,
    block: int = 2,
    draws: int | None = None,
    random_state: Seed = 0,
) -> Surface:
    """Evaluate the split log-likelihood at every combination of some parameters' values.

    Each distinct source is simulated once, and with the same random numbers.

    Parameters
    ----------
    model : Model
        Supplies the other parameters.
    z : array of shape (n,)
    grid : mapping of str to array of shape (values,)
        By the names in `Model.params`.
    lengths, block, draws, random_state
        As for `Model.split_loglik`.

    Returns
    -------
    Surface
    """
    if not isinstance(grid, Mapping) or not grid:
        raise ModelError(
            f'grid must map parameter names to values, as {{"a[0]": [0.1, 0.2]}}; got {grid!r}'
        )
    axes = {name: finite_array(name, values).ravel() for name, values in grid.items()}
    shape = tuple(map(len, axes.values()))
    if not 0 < math.prod(shape) <= MOST_POINTS:
        raise LimitError(f"a grid must have 1 to {MOST_POINTS:,} points, not {math.prod(shape):,}")
    evaluator = model._split_evaluator(z, lengths, block, draws, random_state, remembered=None)
    distinct = {source: source for source in model.sources}

    def model_at(place: tuple[int, ...]) -> Model:
        changed = model.replace(
            {name: axes[name][at] for name, at in zip(axes, place, strict=True)}
        )
        # An equal source seen before has its quadrature ready.
        arguments: dict[str, Any] = {
            "sources": [distinct.setdefault(s, s) for s in changed.sources]
        }
        return Model(**(changed._arguments() | arguments))

    loglik = np.array([evaluator.loglik(model_at(place)._spec) for place in np.ndindex(shape)])
    best = tuple(map(int, np.unravel_index(loglik.argmax(), shape)))
    return Surface(axes, loglik.reshape(shape), model_at(best))
