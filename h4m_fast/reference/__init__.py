"""Slow, plain NumPy versions of what `Model` computes.

They share no logic with the compiled kernels, so they serve as the tests' oracle and as the
benchmarks' baseline. Each takes a model, of which it reads only the parameters.
"""

from .enumeration import enumerate_paths, path_logprob, split_loglik
from .recursion import decode, filter, loglik, smooth

__all__ = [
    "decode",
    "enumerate_paths",
    "filter",
    "loglik",
    "path_logprob",
    "smooth",
    "split_loglik",
]
