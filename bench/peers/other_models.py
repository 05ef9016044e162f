"""Other libraries as contenders of an H4M.

None of them has this model, so their answers cannot equal ours. Each gets the parameters of its
own model that are nearest to ours, and its log-likelihood is checked for being sane.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

import h4m_fast as h4m
from bench.harness import Contender, close
from bench.peers.base import require
from bench.peers.hmmlearn import Hmmlearn

_OTHER_MODEL = "{}: our answer is checked for being right, and theirs for being sane"
_HAMILTON = _OTHER_MODEL.format("statsmodels has Hamilton's model")


def statsmodels_loglik(model: h4m.Model, z: np.ndarray) -> Contender:
    """Time ``MarkovAutoregression.loglike``, with the model object built beforehand."""
    peer = _markov_autoregression(model, z)
    params = np.array(
        [
            *model.transition[:, :-1].T.flat,
            *(source.mean for source in model.sources),
            *(source.variance for source in model.sources),
            *np.transpose([source.coef for source in model.sources]).flat,
        ]
    )
    return Contender(
        "statsmodels loglike",
        lambda: peer.loglike(params),
        lambda total: _is_sane(total, model, z),
        note=_HAMILTON,
    )


def statsmodels_fit(truth: h4m.Model, z: np.ndarray) -> Contender:
    """Time ``MarkovAutoregression.fit`` with its defaults."""
    peer = _markov_autoregression(truth, z)

    def fit() -> float:
        with warnings.catch_warnings(action="ignore"):
            return peer.fit().llf

    return Contender(
        "statsmodels fit", fit, lambda total: _is_sane(total, truth, z), note=_HAMILTON
    )


def hmmlearn_score(model: h4m.Model, z: np.ndarray) -> Contender:
    """Time ``GaussianHMM.score`` for the HMM with the same chain and marginal law."""
    marginals = [h4m.Normal(source.mean, source.stationary_variance) for source in model.sources]
    peer = Hmmlearn(h4m.Model(marginals, model.transition, initial=model.initial), z[:, None])
    return Contender(
        "hmmlearn score",
        peer.loglik,
        lambda total: _is_sane(total, model, z),
        note=_OTHER_MODEL.format("hmmlearn has a Gaussian HMM"),
    )


def numpy_normals(n: int) -> Contender:
    """Time ``Generator.standard_normal``, the floor for simulating `n` samples."""
    return Contender(
        "Generator.standard_normal",
        lambda: np.random.default_rng(0).standard_normal(n),
        lambda draws: close(draws.std(), 1, 0.05),
    )


def _is_sane(total: float, truth: h4m.Model, z: np.ndarray) -> bool:
    """Tell whether a log-likelihood lies between one normal's and, nearly, the true model's."""
    one_normal = -0.5 * len(z) * (np.log(2 * np.pi * z.var()) + 1)
    # A fit gains about half a nat for each parameter.
    return one_normal < total < truth.loglik(z) + 10 + len(truth.params)


def _markov_autoregression(model: h4m.Model, z: np.ndarray) -> Any:
    """Above order 1, statsmodels 0.15.0 takes an earlier regime's variance, at the same cost."""
    module = require("statsmodels.tsa.regime_switching.markov_autoregression")
    order = model.sources[0].order
    return module.MarkovAutoregression(z, len(model.sources), order, switching_variance=True)
