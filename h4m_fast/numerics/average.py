"""The mean of Q(draw, point) over a given chain: directly, or at a cost linear in both."""

from functools import cached_property

import numpy as np

from h4m_fast import chain
from h4m_fast.checks import Floats
from h4m_fast.numerics.dynamics import Dynamics, exponentiated
from h4m_fast.numerics.interpolation import NEGLIGIBLE, Interpolant, lobatto
from h4m_fast.numerics.spread import (
    POWERS,
    ROW,
    Panels,
    densities_by_piece,
    positive_sum,
    weights_of,
)
from h4m_fast.threads import run_jobs

TERMS_PER_JOB = 20_000_000
TOLERANCE = 1e-10


def direct_average(dynamics: Dynamics, draws: Floats, points: Floats) -> Floats:
    """Sum every term, on threads."""
    width = min(len(draws), TERMS_PER_JOB // min(len(points), 512))
    height = max(512, TERMS_PER_JOB // width)
    jobs = [
        (lo, first) for lo in range(0, len(points), height) for first in range(0, len(draws), width)
    ]

    def run(job: tuple[int, int]) -> Floats:
        return dynamics.summed_density(
            draws[job[1] : job[1] + width], points[job[0] : job[0] + height]
        )

    sums = np.zeros(len(points))
    for (lo, _), part in zip(jobs, run_jobs(run, jobs), strict=True):
        sums[lo : lo + height] += part
    return sums / len(draws)


def fast_average(dynamics: Dynamics, draws: Floats, points: Floats) -> Floats:
    """Sum over nodes in place of draws, and interpolate the result between points."""
    edges = np.array([draws.min(), draws.max()])
    if edges[0] == edges[1]:
        return dynamics.summed_density(draws[:1], points)
    probes = np.append(draws[:: len(draws) // 8 + 1], edges)
    sums = _PanelSums(dynamics, draws, Panels(edges, 96))
    while sums.direct_share(probes) > 0.03 and 16 * POWERS * sums.panels.count < len(draws):
        sums = _PanelSums(dynamics, draws, Panels(edges, 4 * sums.panels.count))
    return exponentiated(Interpolant(sums.log_average, points, TOLERANCE)())


class _PanelSums:
    """Where a panel's polynomial does not resolve Q(., point), its draws are summed directly."""

    def __init__(self, dynamics: Dynamics, draws: Floats, panels: Panels) -> None:
        self.dynamics, self.draws, self.panels = dynamics, draws, panels
        moments, self.panel_of = np.zeros((panels.count, ROW)), np.empty(len(draws), np.int32)
        panels.spread(draws, moments, self.panel_of)
        self.used = np.flatnonzero(moments[:, 0])
        self.nodes, self.counts = panels.nodes(self.used), moments[self.used, 0]
        self.nodes = self.nodes.clip(*panels.edges)
        self.weights = weights_of(moments[self.used])

    @cached_property
    def _by_panel(self) -> list[Floats]:
        keys = self.panel_of.astype(np.min_scalar_type(self.panels.count))  # for a radix sort
        return np.split(
            self.draws[keys.argsort(kind="stable")], self.counts.cumsum()[:-1].astype(int)
        )

    def _draws_in(self, panel: int, others: int) -> Floats:
        """A few panels are quicker to pick out than all are to sort."""
        return (
            self._by_panel[panel] if others > 4 else self.draws[self.panel_of == self.used[panel]]
        )

    def _assess(self, rows: Floats) -> tuple[Floats, Floats, np.ndarray]:
        """Return each point's sum in each panel, its crude total, and the panels that fail."""
        values = rows.reshape(len(rows), -1, POWERS)
        sums = np.einsum("zpj,pj->zp", values, self.weights)
        summaries = np.column_stack([lobatto(POWERS)[1][:, -2:], np.full(POWERS, 1 / POWERS)])
        last, very_last, means = np.abs(summaries.T @ rows.reshape(-1, POWERS).T).reshape(
            3, *sums.shape
        )
        errors = (last + very_last) * self.counts
        certain = np.maximum(sums - errors, 0).sum(axis=1, keepdims=True)
        return sums, means @ self.counts, errors > 0.3 * TOLERANCE * certain

    def direct_share(self, probes: Floats) -> float:
        """Return the share of the draws that a typical point sums directly."""
        failed = [
            self._assess(rows)[2]
            for _, rows, _ in densities_by_piece(self.dynamics, self.nodes, probes)
        ]
        return float((np.concatenate(failed) @ self.counts).mean() / len(self.draws))

    def log_average(self, points: Floats) -> Floats:
        """Return the log of the average, of shape (1, points)."""
        logs, pairs = np.empty(len(points)), [np.zeros((2, 0), np.int64)]
        for part, rows, tops in densities_by_piece(self.dynamics, self.nodes, points):
            sums, crude, failed = self._assess(rows)
            failed[tops < -3 * NEGLIGIBLE] = False
            totals = np.maximum((sums * ~failed).sum(axis=1), 0)
            totals = np.where(tops < -3 * NEGLIGIBLE, positive_sum(totals, crude), totals)
            logs[part] = chain.log_of(totals) + tops
            at, panels = np.nonzero(failed)
            pairs.append(np.array([at + part.start, panels]))
        at, panels = np.concatenate(pairs, axis=1)
        order, direct = panels.argsort(kind="stable"), np.zeros(len(points))
        failing, firsts = np.unique(panels[order], return_index=True)
        for panel, chosen in zip(failing, np.split(at[order], firsts)[1:], strict=True):
            direct[chosen] += self.dynamics.summed_density(
                self._draws_in(panel, len(failing)), points[chosen]
            )
        return np.logaddexp(logs, chain.log_of(direct))[None] - np.log(len(self.draws))
