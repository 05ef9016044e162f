"""Find regimes in long signals with hidden Markov mixtures of Markov models."""

from importlib import import_module
from types import ModuleType

from h4m_fast import errors
from h4m_fast.estimators.h4m import H4M
from h4m_fast.estimators.hmm import GaussianHMM
from h4m_fast.estimators.mixture import GaussianMixture
from h4m_fast.fitting.surface import split_surface
from h4m_fast.markov import Markov, NonlinearAR, ergodic_average
from h4m_fast.model import Model
from h4m_fast.sources import AR, Normal, Source

__version__ = "0.1.0"
__all__ = [
    "AR",
    "H4M",
    "GaussianHMM",
    "GaussianMixture",
    "Markov",
    "Model",
    "NonlinearAR",
    "Normal",
    "Source",
    "ergodic_average",
    "errors",
    "reference",
    "split_surface",
]


def __getattr__(name: str) -> ModuleType:
    if name == "reference":  # it imports SciPy, which is slow to load
        return import_module("h4m_fast.reference")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
