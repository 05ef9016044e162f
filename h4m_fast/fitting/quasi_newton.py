"""Maximise an objective by L-BFGS-B, in coordinates scaled to about one standard error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from h4m_fast.checks import Floats
from h4m_fast.errors import ImpossibleDataError
from h4m_fast.fitting.objective import Evaluation, Objective
from h4m_fast.fitting.search import Candidate
from h4m_fast.series import Series

ROUND = 40  # iterations before the scaling and the box are renewed
NOISE_PER_SAMPLE = 1e-14  # no line search can see a smaller gain


class QuasiNewton:
    """An `Optimiser` for an `Objective`."""

    screening_iterations = 10

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def improve(
        self, candidates: Sequence[Candidate], series: Series, n_iter: int, tol: float, rough: bool
    ) -> list[Candidate]:
        """Take up to `n_iter` more iterations from each candidate."""
        return [self._climb(candidate, series, n_iter, tol, rough) for candidate in candidates]

    def _climb(
        self, start: Candidate, series: Series, n_iter: int, tol: float, rough: bool
    ) -> Candidate:
        tol = max(tol, NOISE_PER_SAMPLE * series.n) if tol else 0.0
        taken = 0
        try:
            best = self.objective.evaluate(start.point, series, rough)
            while taken < n_iter:
                before, steps = best, 1
                if best.remaining < tol:
                    best = self._revive(best, series, tol, rough)
                else:
                    best, steps = self._round(best, series, min(ROUND, n_iter - taken), tol, rough)
                if best is before:
                    break
                taken += steps
        except ImpossibleDataError:
            return Candidate(start.point)
        return Candidate(
            best.point,
            best.value,
            best.loglik,
            best.remaining + best.blocked,
            start.n_iter + taken,
            best.remaining + best.blocked < tol,
            best.collapsed,
        )

    def _revive(self, start: Evaluation, series: Series, tol: float, rough: bool) -> Evaluation:
        """The gradient in a logarithm vanishes with its probability, so try larger ones."""
        best = start
        for point in self.objective.revivals(start):
            there = self.objective.evaluate(point, series, rough)
            best = there if there.value > best.value + tol else best
        return best

    def _round(
        self, start: Evaluation, series: Series, n_iter: int, tol: float, rough: bool
    ) -> tuple[Evaluation, int]:
        from scipy.optimize import Bounds, minimize

        unit = start.information**-0.5
        lower, upper = (
            (bound - start.point) / unit for bound in self.objective.bounds(start.point, rough)
        )
        best, reached = start, np.zeros(len(unit))

        def negated(scaled: Floats) -> tuple[float, Floats]:
            nonlocal best, reached
            here = start
            if scaled.any():
                here = self.objective.evaluate(start.point + unit * scaled, series, rough)
            if here.value > best.value or (here.remaining < tol and here.value > best.value - tol):
                best, reached = here, scaled.copy()
            return start.value - here.value, -here.gradient * unit

        def check(intermediate_result: Any) -> None:
            boxed_in = ((reached <= lower) & (lower < -1e-6)) | (
                (reached >= upper) & (upper > 1e-6)
            )
            if best.remaining < tol or boxed_in.any():
                raise StopIteration

        options = {"maxiter": n_iter, "ftol": 0, "gtol": 0, "maxcor": 20, "maxls": 12}
        result = minimize(
            negated,
            np.zeros(len(unit)),
            method="L-BFGS-B",
            jac=True,
            bounds=Bounds(lower, upper),
            callback=check,
            options=options,
        )
        return best, max(result.nit, 1)
