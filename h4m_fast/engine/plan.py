"""Enumerate the regime paths of a block, merging those that have the same future.

A path's future depends on its regime and on where in the block each source with memory was last
shown. Each such state is a node, so two AR(1) sources need about block^2 nodes, not 2^block paths.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from h4m_fast.checks import Ints
from h4m_fast.errors import LimitError

MOST_EDGES = 500_000
LONGEST_BLOCK = 2_000


class Plan(NamedTuple):
    """The arrays that split.pxi runs."""

    edges: Ints  # (edges, 3): parent node, from * K + to, density; sorted by the node reached
    densities: Ints  # (densities, 3): source, position, the source's last position or -1
    first_edge: Ints  # of each node, and one past the last; node 0 is the root
    first_node: Ints  # of each position, and one past the last


@lru_cache(maxsize=8)
def make_plan(
    shows: tuple[int, ...], remembers: tuple[bool, ...], allowed: tuple[bool, ...], block: int
) -> Plan:
    """Plan a block, given which sources have memory and which of the K * K moves are allowed."""
    size, shown = len(shows), np.array(shows)
    moves = np.reshape(allowed, (size, size))
    # A row of `nodes` is a regime, then the last position of each source.
    nodes = np.array([[0] + [-1] * len(remembers)])
    edges, targets, first_node, count = [], [], [0, 1], 0
    for position in range(block):
        parents, regimes = np.nonzero(moves[nodes[:, 0]] | (position == 0))
        count += len(parents)
        if count > MOST_EDGES or block > LONGEST_BLOCK:
            raise LimitError(_too_large(block, position, count))
        reached, sources, each = nodes[parents], shown[regimes], np.arange(len(parents))
        density = (sources * block + position) * (block + 1) + reached[each, 1 + sources] + 1
        level = np.column_stack([first_node[-2] + parents, reached[:, 0] * size + regimes, density])
        reached[:, 0] = regimes
        reached[each, 1 + sources] = np.where(np.array(remembers)[sources], position, -1)
        order, target, nodes = _merge(reached * (position < block - 1))
        edges.append(level[order])
        targets.append(first_node[-1] + target)
        first_node.append(first_node[-1] + len(nodes))
    table = np.concatenate(edges)
    codes, table[:, 2] = np.unique(table[:, 2], return_inverse=True)
    places, previous = np.divmod(codes, block + 1)
    densities = np.column_stack([*np.divmod(places, block), previous - 1])
    first_edge = np.searchsorted(np.concatenate(targets), np.arange(first_node[-1] + 1))
    return Plan(table, densities, first_edge, np.array(first_node[1:]))


def _merge(rows: Ints) -> tuple[Ints, Ints, Ints]:
    """Return an order that sorts the rows, the group of each sorted row, and the distinct rows."""
    order = np.lexsort(rows.T)
    rows = rows[order]
    new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    return order, new.cumsum() - 1, rows[new]


def _too_large(block: int, position: int, count: int) -> str:
    limit = (
        f"this model allows a block of at most {position}"
        if count > MOST_EDGES
        else f"no block can be longer than {LONGEST_BLOCK}"
    )
    return f"a block of {block} samples has too many regime paths to enumerate; {limit}"
