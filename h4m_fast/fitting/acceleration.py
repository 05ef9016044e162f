"""Run EM from several starts at once, accelerated by limited-memory BFGS.

EM's move is the gradient times the inverse of the complete-data information, so it serves as the
first guess at a Newton step. Differences between recent moves correct it for the information that
the hidden regimes take away (Jamshidian and Jennrich's QN2).
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from h4m_fast.checks import Bools, Floats
from h4m_fast.fitting.em import GaussianEM, Step
from h4m_fast.fitting.search import Candidate
from h4m_fast.series import Series

MEMORY = 10
UNKNOWN_SLOWNESS, MOST_SLOWNESS = 100.0, 1e4
Arrays = TypeVar("Arrays", Step, "Progress")


class Progress(NamedTuple):
    """What the acceleration knows of each start that is still climbing."""

    start: np.ndarray  # its number
    secants: Floats  # (start, 3, MEMORY, size): changes of point, gradient and move; oldest first
    reach: Floats  # the multiple of the next step to try
    slowness: Floats  # the largest ratio yet seen of a Newton step to EM's; 0 if none


class AcceleratedEM:
    """An `Optimiser`. With `tol` = 0 it takes plain EM steps, one for each iteration."""

    screening_iterations = 8

    def __init__(self, em: GaussianEM) -> None:
        self.em = em

    def improve(
        self, candidates: Sequence[Candidate], series: Series, n_iter: int, tol: float, rough: bool
    ) -> list[Candidate]:
        """Take up to `n_iter` more iterations from each candidate."""
        points = np.array([candidate.point for candidate in candidates])
        results = (
            self._climb(points, series, n_iter, tol, rough)
            if tol
            else self._plain(points, series, n_iter)
        )
        for result, candidate in zip(results, candidates, strict=True):
            result.n_iter += candidate.n_iter
        return results

    def _plain(self, points: Floats, series: Series, n_iter: int) -> list[Candidate]:
        for _ in range(n_iter):
            points = points + self.em.step(points, series, revive=False).move
        values, logliks = self.em.evaluate(points, series)
        return [
            Candidate(*each, n_iter=n_iter) for each in zip(points, values, logliks, strict=True)
        ]

    def _climb(
        self, points: Floats, series: Series, n_iter: int, tol: float, rough: bool
    ) -> list[Candidate]:
        count, size = points.shape
        here, results = self.em.step(points, series, revive=True), {}
        past = Progress(
            np.arange(count), np.zeros((count, 3, MEMORY, size)), np.ones(count), np.zeros(count)
        )
        for iteration in range(n_iter + 1):
            direction = _newton_direction(here, past.secants)
            remaining = _remaining(here, direction, past.slowness, rough)
            stuck = (past.reach < 1e-6) | ~np.isfinite(here.value) | here.runaway
            done = (remaining < tol) | stuck | (iteration == n_iter)
            for at in np.flatnonzero(done):
                results[past.start[at]] = _candidate(here, at, remaining[at], iteration, tol)
            if done.all():
                break
            if done.any():
                here, past, direction = _some(here, ~done), _some(past, ~done), direction[~done]
            trial = self.em.repair(
                here.point + past.reach[:, None] * direction, here.point + here.move
            )
            here, past = _learn(here, self.em.step(trial, series, revive=True), past)
        return [results[start] for start in range(count)]


def _some(arrays: Arrays, chosen: Bools) -> Arrays:
    return type(arrays)(*(array[chosen] for array in arrays))


def _dot(left: Floats, right: Floats) -> Floats:
    return (left * right).sum(axis=-1)


_UPPER, _IDENTITY = np.triu(np.ones((MEMORY, MEMORY))), np.eye(MEMORY)


def _newton_direction(here: Step, secants: Floats) -> Floats:
    """The two loops of L-BFGS, as two triangular systems; an unused secant is all zeros."""
    steps, gradients, moves = secants[:, 0], secants[:, 1], secants[:, 2]
    products = steps @ gradients.swapaxes(1, 2) * _UPPER
    curvatures = products.diagonal(0, 1, 2)[..., None]
    inverse = np.linalg.inv(products + _IDENTITY * (curvatures == 0))
    with np.errstate(all="ignore"):
        first = inverse @ (steps @ here.gradient[..., None])
        move = here.move[..., None] - moves.swapaxes(1, 2) @ first
        second = inverse.swapaxes(1, 2) @ (curvatures * first - gradients @ move)
        direction = (move + steps.swapaxes(1, 2) @ second)[..., 0]
        slope = _dot(direction, here.gradient)
    return np.where(((slope > 0) & (slope < np.inf))[:, None], direction, here.move)


def _remaining(here: Step, direction: Floats, slowness: Floats, rough: bool) -> Floats:
    """Estimate the gain that is left. Unless `rough`, assume that it lies in the slowest direction."""
    factor = np.where(slowness > 0, 1.0 if rough else np.maximum(slowness, 1), UNKNOWN_SLOWNESS)
    gains = np.maximum(_dot(here.gradient, direction), _dot(here.gradient, here.move) * factor)
    return gains / 2 + here.dormant


def _learn(here: Step, there: Step, past: Progress) -> tuple[Step, Progress]:
    """Move to the trial points that are no worse, and remember what every trial showed."""
    secant = np.stack(
        [there.point - here.point, here.gradient - there.gradient, here.move - there.move], 1
    )
    curvature, em_curvature = (secant[:, ::2] * secant[:, 1:2]).sum(axis=2).T
    better = there.value >= here.value - 1e-14 * np.abs(here.value) - 1e-11
    concave = (curvature > 1e-100) & (em_curvature > 1e-100)
    secants, useful = past.secants, concave & better
    secants[useful] = np.concatenate([secants[useful, :, 1:], secant[useful, :, None]], axis=2)
    slowness = np.minimum(curvature / np.where(useful, em_curvature, np.inf), MOST_SLOWNESS)
    # Longer steps cross a plateau. After two failures, EM's own move gets another chance.
    reach = np.where(better, np.where(concave, 1, np.minimum(3 * past.reach, 1e3)), past.reach / 4)
    if not better.all():
        lost = ~better & (reach < 0.1) & secants.any(axis=(1, 2, 3))
        secants[lost], reach[lost] = 0, 1
        for new, old in zip(there, here, strict=True):
            new[~better] = old[~better]
    return there, Progress(past.start, secants, reach, np.maximum(past.slowness, slowness))


def _candidate(here: Step, at: int, remaining: float, n_iter: int, tol: float) -> Candidate:
    return Candidate(
        here.point[at],
        here.value[at] if np.isfinite(here.value[at]) else -np.inf,
        here.loglik[at],
        np.inf if here.runaway[at] else remaining,
        n_iter,
        bool(remaining < tol and not here.runaway[at]),
        tuple(np.flatnonzero(here.collapsed[at]).tolist()),
    )
