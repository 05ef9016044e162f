"""The series that the cases use."""

from __future__ import annotations

from pathlib import Path

import numpy as np

import h4m_fast as h4m
from bench.harness import UnavailableError
from h4m_fast.files import read_column

RECORDINGS = Path(__file__).resolve().parents[2] / "shared" / "data"


def paper_model(coef: float = 0.9) -> h4m.Model:
    """Return the example of Vandekerkhove (2005), section 6.4: means 0 and 1.5, unit variance."""
    sources = [h4m.AR(coef, mean * (1 - coef), 1 - coef**2) for mean in (0.0, 1.5)]
    return h4m.Model(sources, [[0.92, 0.08], [0.08, 0.92]])


def paper_series(n: int, coef: float = 0.9, seed: int = 0) -> tuple[h4m.Model, np.ndarray]:
    """Return the paper's model and `n` samples of it."""
    model = paper_model(coef)
    return model, model.sample(n, random_state=seed)[0]


def recording(name: str, column: str) -> np.ndarray:
    """Read a column of a real recording. These are not distributed with the project."""
    if not (RECORDINGS / name).exists():
        raise UnavailableError(f"needs the recording ../shared/data/{name}")
    return read_column(RECORDINGS / name, column).to_numpy()
