"""Compile a user's functions with Numba: once for each function, and for any parameter values."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types

from h4m_fast.checks import Floats
from h4m_fast.errors import SourceError
from h4m_fast.numerics.dynamics import Dynamics, GaussianDynamics

Function = Callable[..., Any]
REAL, PARAMS = types.float64, types.float64[::1]
GENERATOR = numba.typeof(np.random.default_rng(0))
OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def _title(role: str, function: Function) -> str:
    return f"{role} `{getattr(function, '__name__', function)}`"


@lru_cache(maxsize=256)
def _compile(role: str, function: Function, *arguments: Any) -> Function:
    plain = getattr(function, "py_func", function)
    try:
        return numba.njit(REAL(*arguments), boundscheck=True, **OPTIONS)(plain)
    except Exception as error:  # Numba raises many classes, with messages that run for pages
        lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines()
        cause = next((line for line in lines if line and not line.startswith("Failed in")), "")
        raise SourceError(
            f"Numba cannot compile {_title(role, function)}, which must take {len(arguments)} "
            f"arguments, return a number, and use only math and NumPy: {cause.strip()[:160]}"
        ) from None


@lru_cache(maxsize=256)
def _gaussian_loops(mean_fn: Function, sd_fn: Function) -> tuple[Function, Function]:
    mean_of, sd_of = (
        _compile("mean_fn", mean_fn, REAL, PARAMS),
        _compile("sd_fn", sd_fn, REAL, PARAMS),
    )

    def simulate(x: float, p: Floats, rng: np.random.Generator, out: Floats) -> None:
        for i in range(len(out)):
            x = out[i] = mean_of(x, p) + sd_of(x, p) * rng.standard_normal()

    def moments(x: Floats, p: Floats, mean: Floats, sd: Floats) -> None:
        for i in range(len(x)):
            mean[i], sd[i] = mean_of(x[i], p), sd_of(x[i], p)

    return numba.njit(**OPTIONS)(simulate), numba.njit(**OPTIONS)(moments)


@lru_cache(maxsize=256)
def _markov_loops(step: Function, logpdf: Function) -> tuple[Function, Function]:
    step_of = _compile("step", step, REAL, PARAMS, GENERATOR)
    logpdf_of = _compile("logpdf", logpdf, REAL, REAL, PARAMS)

    def simulate(x: float, p: Floats, rng: np.random.Generator, out: Floats) -> None:
        for i in range(len(out)):
            x = out[i] = step_of(x, p, rng)

    def log_density(x: Floats, z: Floats, p: Floats, low: float, high: float) -> None:
        for i in range(len(x)):
            inside = low <= x[i] <= high and low <= z[i] <= high
            z[i] = logpdf_of(x[i], z[i], p) if inside else -np.inf

    return numba.njit(**OPTIONS)(simulate), numba.njit(**OPTIONS)(log_density)


@contextmanager
def _blaming(*titles: str) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, LookupError, ValueError, AssertionError) as error:
        hint = "; does it read past the end of p?" if isinstance(error, IndexError) else ""
        raise SourceError(f"{' or '.join(titles)} failed: {error}{hint}") from None


def _require(valid: np.ndarray, what: str, values: Floats, x: Floats, rule: str) -> None:
    if not valid.all():
        at = valid.argmin()
        raise SourceError(f"{what} returned {values[at]:g} at x = {x[at]:g}; it must be {rule}")


class CompiledGaussian(GaussianDynamics):
    """The dynamics of a `NonlinearAR`."""

    def __init__(self, mean_fn: Function, sd_fn: Function, params: Floats, start: float) -> None:
        self.params, self.start = params, start
        self.mover, self.density = _title("mean_fn", mean_fn), _title("sd_fn", sd_fn)
        self._simulate, self._moments = _gaussian_loops(mean_fn, sd_fn)

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        flat, mean, sd = np.array(x, np.float64).ravel(), np.empty(x.size), np.empty(x.size)
        with _blaming(self.mover, self.density):
            self._moments(flat, self.params, mean, sd)
        _require(~np.isnan(mean), self.mover, mean, flat, "a number")
        _require(sd > 0, self.density, sd, flat, "positive, not zero or negative")
        return mean.reshape(x.shape), sd.reshape(x.shape)

    def simulate(self, x: float, rng: np.random.Generator, out: Floats) -> None:
        with _blaming(self.mover, self.density):
            self._simulate(float(x), self.params, rng, out)


class CompiledMarkov(Dynamics):
    """The dynamics of a `Markov` source. Its density is never asked outside its support."""

    def __init__(
        self,
        step: Function,
        logpdf: Function,
        params: Floats,
        start: float,
        support: tuple[float, float],
    ) -> None:
        self.params, self.start, self.support = params, start, support
        self.mover, self.density = _title("step", step), _title("logpdf", logpdf)
        self._simulate, self._log_density = _markov_loops(step, logpdf)

    def log_density(self, x: Floats, z: Floats) -> Floats:
        x, logs = (np.array(each, np.float64, order="C") for each in np.broadcast_arrays(x, z))
        with _blaming(self.density):
            self._log_density(x.ravel(), logs.ravel(), self.params, *self.support)
        rule = "a number or minus infinity; `support` can keep it from other values"
        _require(logs.ravel() < np.inf, self.density, logs.ravel(), x.ravel(), rule)
        return logs

    def simulate(self, x: float, rng: np.random.Generator, out: Floats) -> None:
        with _blaming(self.mover):
            self._simulate(float(x), self.params, rng, out)
