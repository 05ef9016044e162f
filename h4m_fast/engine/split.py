"""The split likelihood and its gradient."""

import math

import numpy as np

import _h4m_kernels
from h4m_fast import chain
from h4m_fast.checks import Floats
from h4m_fast.engine.plan import Plan, make_plan
from h4m_fast.engine.spec import Moves, Score, Spec, source_table
from h4m_fast.errors import LimitError
from h4m_fast.series import Series
from h4m_fast.sources import first_coef, link_table
from h4m_fast.threads import run_jobs

EDGES_PER_JOB = 3_000_000  # a few milliseconds


def loglik(spec: Spec, series: Series, block: int) -> float:
    """Return the split log-likelihood."""
    return _run(spec, series, block, gradient=False)[0]


def score(spec: Spec, series: Series, block: int) -> Score:
    """Return the split log-likelihood and its derivatives."""
    total, moves, pairs, sources = _run(spec, series, block, gradient=True)
    counts, starts = moves.counts(pairs.reshape(moves.first.shape))
    _, stationary, initial = starts.reshape(3, -1, len(spec.shows)).sum(axis=1)
    return Score(total, counts, initial, stationary, sources.reshape(-1, 3))


def tabulated_loglik(spec: Spec, series: Series, log_links: Floats) -> float:
    """Return the split log-likelihood from log-densities of shape (source, age, sample)."""
    return _run(spec, series, log_links.shape[1], gradient=False, log_links=log_links)[0]


def plan_for(spec: Spec, series: Series, block: int) -> Plan:
    """Return the plan of a block that is no longer than the longest sequence."""
    if spec.n_columns > 1:
        raise LimitError("the split likelihood covers series of one column")
    allowed = spec.transition > 0
    if series.missing is not None:  # a gap can be crossed in several steps
        allowed = chain.reachable(allowed)
    remembers = tuple(source.order > 0 for source in spec.sources)
    return make_plan(tuple(spec.shows.tolist()), remembers, tuple(allowed.ravel().tolist()), block)


def _run(
    spec: Spec, series: Series, block: int, gradient: bool, log_links: Floats | None = None
) -> tuple[float, Moves, Floats, Floats]:
    block = min(block, series.longest)
    plan = plan_for(spec, series, block)
    table, offset = (
        source_table(spec.sources) if log_links is None else (np.ones((len(log_links), 3)), 0.0)
    )
    lags = np.array([link_table(first_coef(source), np.arange(block)) for source in spec.sources])
    moves = _moves(spec, 1 if series.missing is None else block)
    log_moves = moves.logs().reshape(3, -1, spec.transition.size)
    size = block * max(64, EDGES_PER_JOB // len(plan.edges))

    def run(lo: int) -> tuple[float, Floats, Floats]:
        pairs, scores = np.zeros_like(log_moves), np.zeros(table.size)
        kernel = _h4m_kernels.active().Split(
            plan, series.raw[:, 0], table, lags, log_links, log_moves, gradient
        )
        hi = min(lo + size, series.n)
        return kernel.run(series.bounds, lo, hi, spec.own_initial, pairs, scores), pairs, scores

    totals, pairs, scores = zip(*run_jobs(run, range(0, series.n, size)), strict=True)
    observed = series.n - (0 if series.missing is None else np.count_nonzero(series.missing))
    return math.fsum(totals) + int(observed) * offset, moves, np.sum(pairs, 0), np.sum(scores, 0)


def _moves(spec: Spec, skips: int) -> Moves:
    """Moves within a block, from the stationary shares and from `initial`, by samples skipped."""
    starts = np.repeat([spec.stationary, spec.stationary, spec.initial], skips, axis=0)
    kinds = np.arange(3 * skips)
    return Moves(spec.transition, starts, kinds >= skips, kinds % skips)
