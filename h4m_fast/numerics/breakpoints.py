"""Find where a source's density jumps or bends sharply in the last value, as at a threshold."""

import numpy as np

from h4m_fast.checks import Floats
from h4m_fast.numerics.dynamics import Dynamics

SAMPLES = 2048
MOST = 16


def breakpoints(dynamics: Dynamics, low: float, high: float, probes: Floats) -> Floats:
    """Return the places in (low, high) at which log Q(x, probe) is not smooth in x."""

    def roughness(x: Floats, order: int) -> tuple[Floats, Floats]:
        logs = np.maximum(dynamics.log_density(x[..., None], probes), -1e6)
        return np.abs(np.diff(logs, order, axis=-2)).sum(axis=-1), np.abs(logs).sum(axis=-1)

    x = low + (high - low) * (np.arange(SAMPLES) + 0.5**0.5) / SAMPLES
    rough, size = roughness(x, 4)
    padded = np.pad(rough, 7, mode="edge")
    around = np.max([padded[at : at + len(rough)] for at in (0, 2, 12, 14)], axis=0)
    sharp = np.flatnonzero(rough > 20 * around + 1e-10 * (size[2:-2] + 1))
    runs = [run for run in np.split(sharp, np.flatnonzero(np.diff(sharp) > 4) + 1) if len(run)]
    peaks = np.array(sorted((run[rough[run].argmax()] for run in runs), key=lambda at: -rough[at]))
    if not len(peaks):
        return np.zeros(0)
    centres, reach = x[peaks[:MOST] + 2], 2 * (x[1] - x[0])
    for _ in range(8):  # each round narrows the places 32 times
        near = centres[:, None] + reach * np.linspace(-1, 1, 129)
        centres = near[np.arange(len(near)), roughness(near, 2)[0].argmax(axis=1) + 1]
        reach /= 32
    return np.sort(centres)
