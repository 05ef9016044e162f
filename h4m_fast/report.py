"""A fit as plain data for JSON, and the same data as a table for people."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from h4m_fast import Model
    from h4m_fast.estimators.base import Estimator

_DIGITS = 4
_KINDS = {
    "h4m": "h4m (AR(1) sources)",
    "hmm": "hmm (Gaussian hidden Markov model)",
    "mixture": "mixture (independent Gaussian samples)",
}
_METHODS = {"mle": "mle (exact likelihood)", "split": "split (blocks of {block})"}


def describe(kind: str, estimator: Estimator, series: pd.Series) -> dict[str, Any]:
    """Collect a fit in values that JSON can hold.

    Parameters
    ----------
    kind : {"h4m", "hmm", "mixture"}
    estimator : H4M, GaussianHMM or GaussianMixture
        A fitted estimator of that kind, for one column.
    series : pandas.Series
        The samples that it was fitted to.

    Returns
    -------
    dict
        ``model`` holds the parameters, and ``regimes`` what follows from them.
    """
    model, options = estimator.model_, estimator.get_params()
    method = options.get("method", "mle")
    return {
        "kind": kind,
        "column": series.name,
        "n_samples": len(series),
        "n_missing": int(series.isna().sum()),
        "method": method,
        "block": (options["block"] or 2) if method == "split" else None,
        "loglik": float(estimator.loglik_),
        "converged": bool(estimator.converged_),
        "model": {
            "sources": [{"type": type(s).__name__, **s.params} for s in model.sources],
            "shows": [int(source) for source in model.shows],
            "transition": model.transition.tolist(),
            "initial": model.initial.tolist(),
        },
        "regimes": [_regime(kind, model, k) for k in range(len(model.transition))],
    }


def _regime(kind: str, model: Model, k: int) -> dict[str, float | None]:
    source = model.sources[model.shows[k]]
    level = {"mean": float(source.mean), "sd": math.sqrt(source.stationary_variance)}
    if kind == "mixture":
        return {**level, "weight": float(model.transition[0, k])}
    # Summed, because 1 - stay would lose the digits of a rare exit.
    leave = math.fsum(p for j, p in enumerate(model.transition[k]) if j != k)
    return {
        **level,
        "occupancy": float(model.stationary[k]),
        "mean_dwell": 1 / leave if leave > 1e-300 else None,
    }


def render(fit: dict[str, Any]) -> str:
    """Lay out a fit as text.

    Parameters
    ----------
    fit : dict
        The result of `describe`.

    Returns
    -------
    str
        The fit's status, a table of the regimes, and the transition matrix unless it is a mixture.
    """
    model = fit["model"]
    missing = f" ({fit['n_missing']:,} missing)" if fit["n_missing"] else ""
    status = {
        "column": fit["column"],
        "samples": f"{fit['n_samples']:,}{missing}",
        "model": _KINDS[fit["kind"]],
        "method": _METHODS[fit["method"]].format(**fit),
        "log-likelihood": f"{fit['loglik']:.3f}",
        "converged": "yes" if fit["converged"] else "NO",
    }
    labels = [f"regime {k}" for k in range(len(fit["regimes"]))]
    regimes = [
        _regime_cells(regime, model["sources"][shown])
        for regime, shown in zip(fit["regimes"], model["shows"], strict=True)
    ]
    quantities = dict.fromkeys(name for cells in regimes for name in cells)
    rows = [["", *labels]]
    rows += [[name, *(cells.get(name, "") for cells in regimes)] for name in quantities]
    if fit["kind"] != "mixture":
        rows += [[], ["transition", *(f"to {label}" for label in labels)]]
        rows += [
            [f"from {label}", *map(_below_one, row)]
            for label, row in zip(labels, model["transition"], strict=True)
        ]
    return "\n".join([*(f"{name:<16}{value}" for name, value in status.items()), "", table(rows)])


def table(rows: Sequence[Sequence[str]]) -> str:
    """Align rows of text: the first column to the left, and the others to the right.

    Parameters
    ----------
    rows : sequence of sequences of str
        The cells. An empty row gives a blank line.

    Returns
    -------
    str
    """
    widths = [max(map(len, column)) for column in zip(*filter(None, rows), strict=True)]
    return "\n".join(
        "   ".join(
            cell.rjust(widths[i]) if i else cell.ljust(widths[i]) for i, cell in enumerate(row)
        )
        for row in rows
    )


def _regime_cells(regime: dict[str, Any], source: dict[str, Any]) -> dict[str, str]:
    sd = regime["sd"]
    cells = {"mean": _number(regime["mean"], sd), "sd": _number(sd)}
    for name, value in source.items():
        if name.startswith("coef"):
            cells[name.replace("[", " (lag ").replace("]", ")")] = _below_one(value)
        elif name != "type":
            cells[name] = _number(value, sd if name in ("mean", "intercept") else None)
    if "weight" in regime:
        return cells | {"weight": _below_one(regime["weight"])}
    dwell = regime["mean_dwell"]
    cells["occupancy"] = _below_one(regime["occupancy"])
    cells["mean dwell (samples)"] = "never leaves" if dwell is None else _number(dwell)
    return cells


def _number(value: float, scale: float | None = None) -> str:
    """Format with four significant digits, or more if it takes more to resolve `scale`.

    Levels of 1,000,000.0 and 1,000,001.5 with unit noise must not both print as 1e+06.
    """
    if value == 0:
        return "0"
    exponent = math.floor(math.log10(abs(value)))
    digits = _DIGITS
    if scale:
        digits = min(max(digits, exponent - math.floor(math.log10(scale)) + 2), 17)
    if -4 <= exponent < max(digits, 6):
        return f"{value:.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def _below_one(value: float) -> str:
    """Format a probability or a coefficient so that its distance from 1 shows."""
    return _number(value, abs(1 - abs(value)))
