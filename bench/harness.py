"""Check answers, time contenders, and judge figures against targets.

A case is a generator function: it takes ``quick`` and yields `Result` rows, usually from `race`.
The first line of its docstring is its title.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Literal
from unittest import mock

import numpy as np
from numpy.typing import ArrayLike

MIN_ROUNDS = 3
MAX_ROUNDS = 30
ENOUGH_SECONDS = 2.0


class WrongAnswerError(Exception):
    """A contender's answer failed its check, so its time means nothing."""


class UnavailableError(Exception):
    """A case cannot run here."""


@dataclass(frozen=True)
class Target:
    """The range in which a figure should lie."""

    at_least: float | None = None
    at_most: float | None = None

    def met(self, value: float) -> bool:
        """Tell whether `value` is in the range. NaN never is."""
        low = -math.inf if self.at_least is None else self.at_least
        high = math.inf if self.at_most is None else self.at_most
        return low <= value <= high

    def __str__(self) -> str:
        bounds = {">=": self.at_least, "<=": self.at_most}
        return " and ".join(f"{sign} {x:.8g}" for sign, x in bounds.items() if x is not None)


@dataclass(frozen=True)
class Result:
    """One row of the report. `seconds` holds each contender's best time."""

    status: Literal["met", "MISS", "WRONG", "skipped"]
    label: str
    value: float | None = None
    unit: str = ""
    target: Target | None = None
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        line = f"  {self.status:<8}{self.label}"
        if self.value is not None:
            digits = ".2f" if abs(self.value) >= 1 else ".3f"
            line += f": {self.value:{digits}}{self.unit} (target {self.target})"
        return "\n".join([line, *(f"{'':<12}{note}" for note in self.notes)])


@dataclass(frozen=True)
class Contender:
    """A call to time, a check that its answer must pass, and a caveat to print with it."""

    name: str
    call: Callable[[], Any]
    check: Callable[[Any], bool]
    threads: int = 1
    note: str = ""


Case = Callable[[bool], Iterator[Result]]


def title(case: Case) -> str:
    """Return the first line of a case's docstring."""
    return (case.__doc__ or "").partition("\n")[0]


def run(case: Case, quick: bool) -> Iterator[Result]:
    """Yield a case's rows, and a last row with the reason if it stops early."""
    try:
        yield from case(quick)
    except WrongAnswerError as error:
        yield Result("WRONG", str(error))
    except UnavailableError as error:
        yield Result("skipped", str(error))


def judge(label: str, value: float, target: Target, *notes: str, unit: str = "") -> Result:
    """Make a row for a figure that is not a race."""
    return Result(_status(value, target), label, float(value), unit, target, notes)


def race(
    ours: Contender,
    rival: Contender,
    *,
    faster: float | None = None,
    slower: float | None = None,
    n: int | None = None,
) -> Result:
    """Check both answers, then time the two contenders in turn.

    Parameters
    ----------
    ours, rival : Contender
    faster, slower : float
        The target; give one. Ours is at least `faster` times as fast as the rival, or takes at
        most `slower` times as long.
    n : int, optional
        The number of samples, to print times per sample and not in seconds.

    Returns
    -------
    Result
        The ratio of the best times.

    Raises
    ------
    WrongAnswerError
        Before any timing, if either answer fails its check.
    """
    if (faster is None) == (slower is None):
        raise TypeError("give exactly one of faster and slower")
    contenders = (ours, rival)
    for contender in contenders:  # also the warm-up
        if not contender.check(_timed(contender)[0]):
            raise WrongAnswerError(f"{contender.name} gave a wrong answer")

    best = _best_times(contenders)
    ratio = best[0] / best[1] if faster is None else best[1] / best[0]
    target = Target(at_least=faster, at_most=slower)
    times = " against ".join(f"{t / n * 1e9:.2f}" if n else f"{t:.4f}" for t in best)
    notes = [times + (f" ns per sample, n = {n:,}" if n else " s")]
    return Result(
        _status(ratio, target),
        f"{ours.name} against {rival.name}",
        ratio,
        "x the time" if faster is None else "x faster",
        target,
        (*notes, *(c.note for c in contenders if c.note)),
        {c.name: t for c, t in zip(contenders, best, strict=True)},
    )


def close(answer: ArrayLike, expected: ArrayLike, atol: float) -> bool:
    """Tell whether two answers have one shape and agree to `atol`. NaN agrees with nothing."""
    same_shape = np.shape(answer) == np.shape(expected)
    return same_shape and bool(np.allclose(answer, expected, rtol=0, atol=atol))


def _status(value: float, target: Target) -> Literal["met", "MISS"]:
    return "met" if target.met(value) else "MISS"


def _best_times(contenders: tuple[Contender, ...]) -> list[float]:
    """Alternate the contenders, so that a slow spell of the machine falls on all of them."""
    rounds: list[list[float]] = []
    while len(rounds) < MIN_ROUNDS or (
        len(rounds) < MAX_ROUNDS and sum(map(sum, rounds)) < ENOUGH_SECONDS
    ):
        rounds.append([_timed(contender)[1] for contender in contenders])
    return [min(times) for times in zip(*rounds, strict=True)]


def _timed(contender: Contender) -> tuple[Any, float]:
    with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(contender.threads)):
        start = perf_counter()
        answer = contender.call()
        return answer, perf_counter() - start
