"""The full likelihood, its gradient, and the regimes."""

from collections.abc import Sequence

import numpy as np

from h4m_fast.checks import Floats, Ints
from h4m_fast.engine.gaps import Gaps
from h4m_fast.engine.recursion import ACCURACY, H4MRecursion
from h4m_fast.engine.spec import Score, Spec
from h4m_fast.engine.walk import walk
from h4m_fast.errors import ImpossibleDataError, LimitError
from h4m_fast.series import Series
from h4m_fast.sources import Source


def covers(sources: Sequence[Source]) -> bool:
    """Return whether at most one source with memory is ever hidden."""
    return len(sources) <= 2 or sum(source.order > 0 for source in sources) <= 1


def require_cover(sources: Sequence[Source]) -> None:
    """Refuse sources that the exact recursion does not cover."""
    if not covers(sources):
        raise LimitError(
            "the full likelihood covers two sources, or one AR source among i.i.d. ones; for "
            f'these {len(sources)} sources, use the split likelihood (method="split", or '
            "--method split)"
        )


def _run(
    spec: Spec, series: Series, mode: str, accuracy: float = ACCURACY
) -> tuple[H4MRecursion, float, Floats]:
    require_cover(spec.sources)
    recursion = H4MRecursion(spec, series, mode, accuracy)
    total, sums = walk(recursion) if recursion.n else (0.0, np.zeros(recursion.n_sums))
    return recursion, total + recursion.n * recursion.offset, sums


def loglik(spec: Spec, series: Series, accuracy: float = ACCURACY) -> float:
    """Return the log-likelihood."""
    try:
        return _run(spec, series, "LOGLIK", accuracy)[1]
    except ImpossibleDataError:
        return -np.inf


def score(spec: Spec, series: Series, accuracy: float = ACCURACY) -> Score:
    """Return the log-likelihood and its derivatives."""
    recursion, total, sums = _run(spec, series, "SCORE", accuracy)
    size = recursion.n_regimes
    pairs = np.zeros_like(recursion.log_moves)
    pairs[0] = sums[: size**2].reshape(size, size)
    cells = series.steps.kinds[:, None] * size**2 + np.arange(size**2)
    pairs += np.bincount(cells.ravel(), recursion.break_pairs.ravel(), pairs.size).reshape(
        pairs.shape
    )
    counts, starts = recursion.moves.counts(pairs)
    sources = sums[size**2 :].reshape(len(spec.sources), -1)
    return Score(total, counts, starts.sum(axis=0), np.zeros(size), sources)


def filter(spec: Spec, series: Series) -> Floats:
    """Return the filtered probabilities, (n, K)."""
    rows = _run(spec, series, "FILTER")[0].rows
    return rows if series.missing is None else Gaps(spec, series).filter(rows)


def smooth(spec: Spec, series: Series) -> Floats:
    """Return the smoothed probabilities, (n, K)."""
    recursion = _run(spec, series, "SMOOTH")[0]
    if series.missing is None:
        return recursion.rows
    return Gaps(spec, series).smooth(recursion.rows, recursion.break_pairs)


def decode(spec: Spec, series: Series) -> Ints:
    """Return the most likely path, (n,)."""
    path = _run(spec, series, "DECODE")[0].path
    return path if series.missing is None else Gaps(spec, series).decode(path)
