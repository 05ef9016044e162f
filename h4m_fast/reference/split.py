"""The split likelihood, by enumerating each block's paths: equation (9) of Vandekerkhove (2005)."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .enumeration import given_first_regime, sequences
from .laws import law_of
from .logspace import log
from .monte_carlo import has_functions, simulated_law

if TYPE_CHECKING:
    from ..model import Model


def split_loglik(
    model: Model,
    z: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    block: int = 2,
    draws: int | None = None,
    random_state: int | np.random.Generator | None = None,
) -> float:
    """Compute the split log-likelihood, which treats consecutive blocks as independent.

    The first block of each sequence starts from `model.initial`, and the others from
    `model.stationary`. A last, shorter block is scored too. The cost is O(n K**block).

    Parameters
    ----------
    model : Model
        K regimes, with any number of sources of any kind.
    z : array_like of shape (n,)
        The series. NaN is an unobserved sample, and takes its place in a block.
    lengths : array_like of int, optional
        Lengths of the independent sequences that make up `z`.
    block : int, default 2
        Samples per block.
    draws : int, optional
        The length of the chain to simulate for each NonlinearAR and Markov source, which need it.
        Each of them then costs O(n draws) more.
    random_state : int or numpy.random.Generator, optional

    Returns
    -------
    float
        The sum of the blocks' log densities.
    """
    if block < 1:
        raise ValueError(f"block must be at least 1, got {block}")
    parts = sequences(z, lengths)
    rng = np.random.default_rng(random_state)
    laws = [
        simulated_law(source, np.concatenate(parts), draws, rng)
        if has_functions(source)
        else law_of(source)
        for source in model.sources
    ]
    block = min(block, max(map(len, parts)))
    # Unobserved samples at its end leave a short block's density unchanged.
    padded = [np.append(part, np.full(-len(part) % block, np.nan)) for part in parts]
    blocks = np.concatenate(padded).reshape(-1, block)
    is_first = np.concatenate([np.arange(len(part) // block) == 0 for part in padded])
    start = np.where(is_first, log(model.initial)[:, None], log(model.stationary)[:, None])

    total = 0.0
    while len(blocks):
        # Blocks with the same gaps have the same lags along a path, so they go together.
        alike = (np.isnan(blocks) == np.isnan(blocks[0])).all(axis=1)
        columns, first = blocks[alike].T.copy(), start[:, alike]
        density = np.full(alike.sum(), -np.inf)
        for path in itertools.product(range(len(start)), repeat=block):
            joint = first[path[0]] + given_first_regime(model, laws, columns, np.array(path))
            density = np.logaddexp(density, joint)
        total += density.sum()
        blocks, start = blocks[~alike], start[:, ~alike]
    return float(total)
