"""Pick the part of a long series on which starts are screened."""

import numpy as np

from h4m_fast.checks import Floats, Ints
from h4m_fast.fitting.labelling import surprise
from h4m_fast.series import Series

PIECE, MOMENT = 256, 16
CHUNK = 256 * PIECE  # described at once, so that memory does not grow with the series
MOST_OUTLYING = 16


def excerpt(series: Series, size: int, recurrent: bool, with_memory: bool = False) -> Series:
    """Return about `size` observed samples, in pieces, or the series itself if it is short.

    Half of the pieces are evenly spaced. The others are those least like them, so that a rare
    regime is among them. Unless the chain is `recurrent`, their order matters, so they stay joined.
    """
    values, times = series.steps.values, None if series.missing is None else series.times
    if len(values) <= 2 * size:
        return series
    count = -(-len(values) // PIECE)
    firsts = np.minimum(np.arange(count) * PIECE, len(values) - PIECE)
    spans = np.ptp(values, axis=0) + 1e-300
    chunks = (values[lo : lo + CHUNK] for lo in range(0, len(values), CHUNK))
    traits = np.vstack([_traits(chunk, with_memory, spans) for chunk in chunks])
    chosen = np.sort(_choose(_comparable(traits), size // PIECE))
    picks = np.unique(firsts[chosen, None] + np.arange(PIECE))
    at = picks if times is None else times[picks]
    # A short gap inside a piece is kept; a long one starts a new sequence.
    steps = np.diff(at, prepend=-PIECE)
    long = (steps > PIECE) | (np.diff(picks, prepend=0) > 1)
    opens = (long & recurrent) | (series.sequence_start(at) > at - steps)
    opens[0] = True
    places = np.where(opens | long, 1, steps).cumsum() - 1
    rows = np.full((places[-1] + 1, series.n_columns), np.nan)
    rows[places] = values[picks]
    return Series(rows, np.diff(places[opens], append=len(rows)))


def _traits(values: Floats, with_memory: bool, spans: Floats) -> Floats:
    """Describe each piece by its extremes and its mean, and by how it departs from one AR(1)."""
    starts = np.arange(0, len(values), PIECE)
    lows, highs = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    means = np.add.reduceat(values, starts) / np.diff(starts, append=len(values))[:, None]
    traits = np.hstack([lows, highs, means, highs - lows])
    # The quietest moment shows a narrow regime that lies between others.
    steps = np.abs(np.diff(values, axis=0, append=values[max(len(values) - 2, 0) :][:1]))
    moments = np.add.reduceat(steps, np.arange(0, len(values), MOMENT))
    quietest = np.minimum.reduceat(moments, starts // MOMENT)
    traits = np.hstack([traits, np.log(quietest / spans + 1e-9)])
    if with_memory:
        bursts = np.convolve(surprise(values[:, 0] / spans[0]), np.ones(3))[: len(values)]
        traits = np.column_stack([traits, np.maximum.reduceat(bursts, starts)])
    return traits


def _comparable(traits: Floats) -> Floats:
    traits -= traits.mean(axis=0)
    return traits / np.maximum(np.abs(traits).mean(axis=0), 1e-300)


def _choose(traits: Floats, count: int) -> Ints:
    chosen = np.linspace(0, len(traits) - 1, count // 2).round().astype(int).tolist()
    columns, distances = np.ascontiguousarray(traits.T), np.full(len(traits), np.inf)
    for turn in range(count):
        if turn == len(chosen):
            chosen.append(int(distances.argmax()))
        distances = np.minimum(
            distances, np.abs(columns - traits[chosen[turn], :, None]).sum(axis=0)
        )
        distances[chosen[turn]] = -1
    return np.array(chosen)


def with_outlying(values: Floats, sample: Floats) -> Floats:
    """Add to a cross-section some of the rows far outside it, where a rare cluster may be."""
    if len(sample) == len(values):
        return sample
    low, inner_low, inner_high, high = np.quantile(sample, [0.005, 0.1, 0.9, 0.995], axis=0)
    far = (values < low - 2 * (inner_low - low)) | (values > high + 2 * (high - inner_high))
    outlying = values[far.any(axis=1)]
    return np.vstack([sample, cross_section(outlying, MOST_OUTLYING)]) if len(outlying) else sample


def cross_section(values: Floats, size: int) -> Floats:
    """Return every row, or about `size` evenly ranked ones, in an order of their own."""
    stride = len(values) // size if len(values) > 2 * size else 1
    if values.shape[1] == 1:
        return np.sort(values[:, 0])[stride // 2 :: stride, None].copy()
    # Rows that differ have different keys, short of a coincidence.
    low, weights = values.min(axis=0), np.sqrt(np.arange(values.shape[1]) + np.pi)
    keys = np.einsum(
        "nc,c->n", values - low, weights / np.maximum(values.max(axis=0) - low, 1e-300)
    )
    return values[keys.argsort()[stride // 2 :: stride]]
