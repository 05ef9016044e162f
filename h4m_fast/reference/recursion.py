"""The exact recursion, in log space and with nothing truncated: O(n^2) time.

Put the sources on two sides, so that a side is either one source or has no memory. Given the
path, the future then depends only on the regime and on each side's last observed sample. One of
those is the latest observation, so a table of log weights needs only these axes:

- Row k < K: the regime is k, and the latest observation came from k's side.
- Row K + k: the regime is k, and the latest observation came from the other side. An observation
  empties these rows, and they are dropped until the chain moves again.
- Column r: the remaining side was last seen at observation r. Two imaginary observations in the
  infinite past stand for "never".

With a sum over merging paths this filters, and with a maximum it finds the best path.

Log weights are kept relative to the leading one. Paths that fall D nats behind and later take the
lead therefore carry an error near 1e-16 D, which reaches 1e-8 for a sample 1e4 widths out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from .enumeration import Integers
from .laws import coefficient, family_log_density, is_gaussian, law_after
from .logspace import AlongAxis, Floats, leader, log

if TYPE_CHECKING:
    from ..model import Model


class Recursion:
    """The tables of one sequence, with `merge` to combine the log weights of paths that meet."""

    def __init__(self, model: Model, z: Floats, merge: AlongAxis) -> None:
        self.z, self.merge, self.initial = z, merge, log(model.initial)
        self.K = len(self.initial)

        side = _sides(model)
        latest = np.append(side, ~side)
        # Between the table's rows: a move cannot change where the latest observation came from.
        transition = np.tile(model.transition, (2, 2)) * (latest[:, None] == latest)
        self.routes = {height: _routes(transition[:height]) for height in (self.K, 2 * self.K)}

        sources = [model.sources[index] for index in model.shows]
        lags = np.append(np.arange(1.0, len(z)), np.inf)
        self.families = {
            k: family_log_density(s, z) for k, s in enumerate(sources) if not is_gaussian(s)
        }
        unused = np.zeros_like(lags), np.ones_like(lags)  # `log_densities` overwrites these rows
        self.decay, self.variance = np.stack(
            [law_after(s, lags) if is_gaussian(s) else unused for s in sources], axis=1
        )
        self.mean = np.array([[source.mean] for source in sources])
        observed = np.flatnonzero(~np.isnan(z))
        self.times = np.append([-len(z), -len(z)], observed)
        self.centred = np.append([0.0, 0.0], z[observed]) - self.mean

    def forward(self) -> Iterator[tuple[Floats, float]]:
        """Yield each time's table, and the constant taken out of it to keep it near 0."""
        table = np.append(self.initial, np.full(self.K, -np.inf))[:, None]
        for t, value in enumerate(self.z):
            shift = 0.0
            if t > 0:
                table = self.move(table)
            if not np.isnan(value):
                joint, shift = self.observe(table, t)
                # After a switch, the side left behind was last seen at the previous observation.
                table = np.column_stack([joint[: self.K], self.merge(joint[self.K :], 1)])
            top = table.max()
            table = table - top
            yield table, shift + top

    def backward(self, share: AlongAxis) -> Floats:
        """Undo each merge, handing probability back by `share`; return (n, K) regime totals."""
        tables = [table for table, _ in self.forward()]
        mass = share(tables[-1].ravel(), 0).reshape(tables[-1].shape)
        rows = [self.by_regime(mass)]
        for t in range(len(tables) - 1, 0, -1):
            before = tables[t - 1]
            if not np.isnan(self.z[t]):
                joint, _ = self.observe(self.move(before), t)
                mass = np.vstack([mass[:, :-1], mass[:, -1:] * share(joint[self.K :], 1)])
            earlier = np.zeros_like(before)
            for row, origins, steps in self.routes[len(before)]:
                parts = share(before[origins] + steps, 0) if len(origins) > 1 else 1.0
                earlier[origins] += mass[row] * parts
            mass = earlier
            rows.append(self.by_regime(mass))
        return np.array(rows[::-1])

    def move(self, table: Floats) -> Floats:
        """Take one step of the regime chain."""
        moved = np.full((2 * self.K, table.shape[1]), -np.inf)
        for row, origins, steps in self.routes[len(table)]:
            terms = table[origins] + steps
            moved[row] = self.merge(terms, 0) if len(origins) > 1 else terms
        return moved

    def observe(self, table: Floats, t: int) -> tuple[Floats, float]:
        """Add the log density of z[t] to a table, less a constant that is returned too."""
        coarse, fine = self.log_densities(t, seen=table.shape[1] + 1)
        # Far out, a log density near -1e12 would round away the weights that it is added to.
        shift = coarse.flat[leader(table + coarse + fine)]
        return table + ((coarse - shift) + fine), float(shift)

    def log_densities(self, t: int, seen: int) -> tuple[Floats, Floats]:
        """Return two tables that add up to the log density of z[t], after `seen` observations."""
        lag = np.minimum(t - self.times[:seen], len(self.z)) - 1
        decay, variance = self.decay.take(lag, 1), self.variance.take(lag, 1)
        now, then = self.z[t] - self.mean, self.centred[:, :seen]
        square = (now - decay * then) ** 2 / variance
        # Long-hidden sources all give nearly the stationary square, which is huge for a sample
        # far out. Keep their small excess over it apart, where it is not rounded away.
        excess = decay * (decay * (now**2 + then**2) - 2 * now * then) / variance
        apart = abs(excess) < 1e-6 * square
        coarse = np.where(apart, now**2 / self.variance[:, -1:], square)
        fine = np.log(2 * np.pi * variance) + apart * excess
        for k, density in self.families.items():
            coarse[k], fine[k] = -2 * density[t], 0.0
        return -0.5 * _as_table(coarse), -0.5 * _as_table(fine)

    def by_regime(self, mass: Floats) -> Floats:
        """Add up a table of probabilities to one number for each regime."""
        return mass.sum(axis=1).reshape(-1, self.K).sum(axis=0)


def _sides(model: Model) -> np.ndarray:
    """Return each regime's side, as a boolean."""
    memory = [index for index, source in enumerate(model.sources) if coefficient(source) != 0]
    if len(memory) > 1 and len(model.sources) > 2:
        raise ValueError("the recursion covers two sources, or one AR source among i.i.d. ones")
    return np.asarray(model.shows) == (memory[0] if memory else 0)


def _as_table(given: Floats) -> Floats:
    """Lay out values given each past observation: the first K rows all follow the latest one."""
    earlier, latest = given[:, :-1], given[:, -1:]
    return np.concatenate([latest.repeat(earlier.shape[1], axis=1), earlier])


def _routes(transition: Floats) -> list[tuple[int, Integers, Floats]]:
    """List each row that a move can reach, the rows it comes from, and the log probabilities."""
    return [
        (row, np.flatnonzero(column), log(column[column > 0, None]))
        for row, column in enumerate(transition.T)
        if column.any()
    ]
