"""Slow, plain NumPy versions of what `Model` and the EM estimators compute.

They share no logic with the compiled kernels, so they serve as the tests' oracle and as the
benchmarks' baseline. Each takes a model, of which it reads only the parameters and functions.
"""

from .em import hmm_em_pass, mixture_em_pass
from .enumeration import enumerate_paths, path_logprob
from .inference import decode, filter, loglik, smooth
from .monte_carlo import ergodic_average, simulate_chain
from .reconstruction import reconstruct
from .split import split_loglik

__all__ = [
    "decode",
    "enumerate_paths",
    "ergodic_average",
    "filter",
    "hmm_em_pass",
    "loglik",
    "mixture_em_pass",
    "path_logprob",
    "reconstruct",
    "simulate_chain",
    "smooth",
    "split_loglik",
]
