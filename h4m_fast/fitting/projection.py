"""Find the directions in which several columns look most clustered, whatever their units."""

import numpy as np

from h4m_fast.checks import Floats


def by_crowding(projections: Floats) -> Floats:
    """Scale columns so that their clusters, not their whole ranges, are about one unit wide."""
    centred = projections - projections.mean(axis=0)
    ordered, span = np.sort(centred.T), max(1, int(len(centred) ** 0.5))
    widths = ordered[:, span:] - ordered[:, :-span]
    widths = np.maximum(widths, 0.01 * widths.mean(axis=1, keepdims=True) + 1e-300)
    # The exponential of the entropy, which for a Gaussian is 4.13 standard deviations
    return centred / (np.exp(np.log(widths).mean(axis=1)) * len(centred) / span / 4.13)


def clustered_views(rows: Floats) -> Floats:
    """Return projections of `rows`, scaled `by_crowding`, the most clustered first.

    The candidates are the columns, the principal axes, and the axes of skewness and kurtosis.
    """
    variances, axes = np.linalg.eigh(np.cov(rows.T))
    kept = variances > 1e-10 * variances[-1]
    white = rows @ (axes[:, kept] / np.sqrt(variances[kept]))
    weighted = white * (white**2).sum(axis=1, keepdims=True)
    directions = np.column_stack([weighted.sum(axis=0), np.linalg.eigh(weighted.T @ white)[1]])
    views = by_crowding(np.hstack([rows, white, white @ directions]))
    views = views[:, np.argsort(-np.abs(views).mean(axis=0).round(9), kind="stable")]
    return views * np.where((views**3).sum(axis=0) < 0, -1, 1)
