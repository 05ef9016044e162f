"""Ways to merge the log weights of paths that meet, and to share probability back among them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
AlongAxis = Callable[[Floats, int], Floats]


class Impossible(ValueError):
    """Every path gives the series a density of zero."""


def leader(terms: Floats) -> int:
    """Return the flat index of the largest log weight, or raise if every path is impossible."""
    index = int(terms.argmax())
    if terms.flat[index] == -np.inf:
        raise Impossible("the series has a density of zero under the model")
    return index


def log(probability: ArrayLike) -> Floats:
    """Return the logarithm, with -inf and no warning at 0."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probability, dtype=np.float64))


def log_sum(terms: Floats, axis: int) -> Floats:
    """Merge paths by adding their probabilities."""
    # Either way is several times faster than scipy.special.logsumexp on these small arrays.
    if terms.size < 200:
        return np.logaddexp.reduce(terms, axis)
    weights, top = _scaled(terms, axis)
    return log(weights.sum(axis)) + top.squeeze(axis)


def log_max(terms: Floats, axis: int) -> Floats:
    """Merge paths by keeping the best."""
    return terms.max(axis)


def softmax(terms: Floats, axis: int) -> Floats:
    """Return each path's share of what `log_sum` merged."""
    weights, _ = _scaled(terms, axis)
    # The sum is below 1 only where every term is impossible.
    return weights / np.maximum(weights.sum(axis, keepdims=True), 1.0)


def hardmax(terms: Floats, axis: int) -> Floats:
    """Return 1 for the path that `log_max` kept, and 0 for the others."""
    winner = np.zeros_like(terms)
    np.put_along_axis(winner, terms.argmax(axis, keepdims=True), 1.0, axis)
    return winner


def _scaled(terms: Floats, axis: int) -> tuple[Floats, Floats]:
    """Return exp(terms - top) and top, the largest term, or 0 where every term is -inf."""
    top = terms.max(axis, keepdims=True)
    top[top == -np.inf] = 0.0
    return np.exp(terms - top), top
