"""Rough guesses at which source each sample came from. Starts are estimated from them."""

from collections.abc import Iterator

import numpy as np

from h4m_fast.checks import Floats, Ints


def labellings(z: Floats, count: int, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield labels from 0 to `count` - 1 for the samples `z`, without end.

    The first ones each look for one way in which regimes differ. The rest mix them at random.
    """
    z = (z - np.median(z)) / (np.abs(z - np.median(z)).mean() or 1.0)
    ranks = (np.arange(count) + 0.5) / count
    steps = np.abs(np.diff(z, prepend=z[0]))
    level = moving_average(z, 9)
    activity = np.log(moving_average(steps, 9) + 0.01 * steps.mean() + 1e-300)
    spread = np.log(moving_average(np.abs(z - moving_average(z, 17)), 17) + 0.01)
    yield by_level(z, np.quantile(z, ranks))
    yield by_rank(activity, ranks + 0.5 / count)
    yield by_level(z, np.linspace(np.quantile(z, 0.001), np.quantile(z, 0.999), count))
    yield by_rank(np.abs(z), 1 - 0.15 ** np.arange(1, count + 1) ** 0.5)
    yield by_rank(moving_average(activity, 17) - spread, ranks + 0.5 / count)
    yield by_rank(level, ranks + 0.5 / count)
    features = np.column_stack([z, level, activity, spread, moving_average(z, 65)])
    features /= np.maximum(features.std(axis=0), 1e-300)
    while True:
        direction = rng.standard_normal(features.shape[1]) * rng.random(features.shape[1]) ** 2
        yield by_rank(features @ direction, rng.dirichlet(np.full(count, 2.0)).cumsum())


def moving_average(values: Floats, width: int) -> Floats:
    """Return the centred mean over an odd `width`, which narrows at the ends."""
    sums = np.concatenate([[0], values.cumsum()])
    at = np.arange(len(values))
    first, stop = np.maximum(at - width // 2, 0), np.minimum(at + width // 2 + 1, len(values))
    return (sums[stop] - sums[first]) / (stop - first)


def by_rank(feature: Floats, shares: Floats) -> Ints:
    """Cut a feature at its quantiles `shares`, the last of which stands for 1."""
    return np.searchsorted(np.quantile(feature, shares[:-1]), feature)


def by_level(z: Floats, centres: Floats) -> Ints:
    """Cluster by k-means in one dimension, where a cluster is a range of the sorted values."""
    ordered = np.sort(z)
    sums = np.concatenate([[0], ordered.cumsum()])
    for _ in range(10):
        cuts = (centres[1:] + centres[:-1]) / 2
        edges = np.concatenate([[0], np.searchsorted(ordered, cuts, side="right"), [len(z)]])
        sizes = np.diff(edges)
        centres = np.sort(np.where(sizes > 0, np.diff(sums[edges]) / np.maximum(sizes, 1), centres))
    return np.searchsorted(cuts, z)
