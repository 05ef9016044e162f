"""Turn labelled samples into starting models."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from math import factorial

import numpy as np

from h4m_fast.checks import Floats, Ints
from h4m_fast.fitting.structure import Structure
from h4m_fast.sources import AR, Normal, Source

MOST_ASSIGNMENTS = 24


def assignments(labels: Ints, structure: Structure, rng: np.random.Generator) -> Iterator[Ints]:
    """Yield the labels under several names, if it matters which source gets which."""
    count = structure.n_sources
    if structure.symmetric:
        yield labels
    elif factorial(count) <= MOST_ASSIGNMENTS:
        yield from (np.array(order)[labels] for order in permutations(range(count)))
    else:
        yield labels
        # In order of appearance, as the stages of a left-to-right chain are.
        times = np.bincount(labels, np.arange(len(labels)), count) / (
            np.bincount(labels, None, count) + 1
        )
        yield times.argsort().argsort()[labels]
        yield from (rng.permutation(count)[labels] for _ in range(MOST_ASSIGNMENTS - 2))


def start_rows(labels: Ints, structure: Structure) -> Floats:
    """Estimate the chain from the labels' changes, made somewhat stickier, as labels are noisy."""
    count, shows = structure.n_sources, structure.shows
    pairs = (
        np.bincount(labels[:-1] * count + labels[1:], None, count**2).reshape(count, count) + 0.5
    )
    between = pairs / pairs.sum(axis=1, keepdims=True)
    rows = between[shows][:, shows] / np.bincount(shows)[shows]
    # Regimes that show one source can only be told apart by how long they last.
    twins = shows[:, None] == shows
    earlier = np.tril(twins, -1).sum(axis=1)
    rows = (
        np.where(twins, 0.02 * rows, rows)
        * (8.0 ** (twins.sum(axis=1) / 2 - 0.5 - earlier))[:, None]
    )
    np.fill_diagonal(rows, between.diagonal()[shows])
    rows = np.vstack([rows, np.ones(len(shows))])[: len(structure.chain.fixed)]
    return structure.chain.decode(structure.chain.encode(rows / rows.sum(axis=1, keepdims=True)))


def start_sources(z: Floats, labels: Ints, orders: Sequence[int], floor: float) -> list[Source]:
    """Estimate each source from its samples; `floor` is added to each variance."""
    sources: list[Source] = []
    for label, order in enumerate(orders):
        own = labels == label if (labels == label).any() else np.ones(len(z), bool)
        mean, variance = z[own].mean(), z[own].var() + floor
        if order == 0:
            sources.append(Normal(mean, variance))
            continue
        steps = np.diff(z)[own[1:] & own[:-1]]
        coef = 1 - (steps**2).sum() / (2 * variance * len(steps)) if len(steps) > 4 else 0.0
        coef = min(max(coef, -0.95), 0.98)
        sources.append(AR(coef, mean * (1 - coef), variance * (1 - coef**2)))
    return sources
