"""Label samples by their local spectrum, for autoregressions of higher order."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np

from h4m_fast.checks import Floats, Ints
from h4m_fast.fitting.charts import GaussianChart
from h4m_fast.fitting.labelling import by_cluster, moving_average

WINDOWS = 33, 65, 17
MOST_LAGS = 8


def spectral_labellings(
    z: Floats, count: int, order: int, rng: np.random.Generator
) -> Iterator[Ints]:
    """Cluster local autocorrelations, power and level; then sharpen the labels. Without end."""
    x, order = (z - z.mean()) / z.std(), min(order, MOST_LAGS, len(z) - 1)
    for window in cycle(WINDOWS):
        level = moving_average(x, window)
        wave = x - level
        power = moving_average(wave**2, window) + 1e-6
        lagged = (np.append(np.zeros(lag), wave[:-lag]) for lag in range(1, order + 1))
        correlations = [moving_average(wave * each, window) / power for each in lagged]
        labels = by_cluster(
            np.column_stack([*correlations, np.log(power) / 4, level / 2]), count, rng
        )
        for _ in range(4):
            labels = _relabel(x, labels, count, order, window)
        yield labels


def _relabel(x: Floats, labels: Ints, count: int, order: int, window: int) -> Ints:
    """Fit an autoregression to each label, and give each sample to the best one nearby."""
    costs = np.full((count, len(x)), np.inf)
    for label in np.unique(labels):
        source: Any = GaussianChart(order).start(x, labels == label, 1e-6)
        variance = source.variance
        errors = np.convolve(x - source.mean, np.append(1, -source.coef))[: len(x)]
        costs[label] = moving_average(np.minimum(errors**2 / variance, 25), window) + np.log(
            variance
        )
    return costs.argmin(axis=0)
