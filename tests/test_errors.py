"""Bad input gets an error that names the cause."""

import numpy as np
import pandas as pd
import pytest
from helpers import MODELS, chain

import h4m_fast as h4m
from h4m_fast.errors import DataError, LimitError, ModelError, NotFittedError

PAIR = MODELS["two AR"]
Z = PAIR.sample(200, random_state=0)[0]
CALLS = [PAIR.loglik, PAIR.split_loglik, PAIR.filter, PAIR.smooth, PAIR.decode, h4m.H4M().fit]


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
@pytest.mark.parametrize(
    ("series", "message"),
    [
        ([], "empty"),
        ([1.0, 2.0, -np.inf], "sample 2 is infinite"),
        ([1.0, "two", 3.0], "sample 1 is text: 'two'"),
        (pd.Series(["1", "2"]), "sample 0 is text"),
        ("trace.csv", "text"),
        ([1j, 2j], "real numbers"),
        (np.arange(3).astype("datetime64[D]"), "real numbers"),
        ([[1.0, 2.0], [3.0]], "unequal length"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.arange(8.0).reshape(4, 2), "column"),
    ],
)
def test_bad_series(call, series, message):
    with pytest.raises(DataError, match=message):
        call(series)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([100, 99], "add up to 199"), ([200, 0], "needs a sample"), ([99.5, 100.5], "whole")],
)
def test_bad_lengths(lengths, message):
    with pytest.raises(DataError, match=message):
        PAIR.loglik(Z, lengths)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: h4m.AR(1.0), "not stationary"),
        (lambda: h4m.AR(-1.2), "not stationary"),
        (lambda: h4m.AR(0.5, variance=0), "variance must be positive"),
        (lambda: h4m.Normal(np.nan), "mean must be finite"),
        (lambda: h4m.Normal("1"), "real numbers"),
        (lambda: h4m.Normal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: h4m.Model(PAIR.sources, [[0.5, 0.5], [0.5, 0.4]]), "row 1 .* sums to 0.9"),
        (lambda: h4m.Model(PAIR.sources, chain(1.5)), "negative"),
        (lambda: h4m.Model(PAIR.sources, np.eye(3)), "shape"),
        (lambda: h4m.Model(PAIR.sources, np.eye(2)), "pass `initial`"),
        (lambda: h4m.Model(PAIR.sources, chain(0.1), shows=[0, 0]), "use every source"),
        (lambda: h4m.Model([h4m.AR], [[1.0]]), "sources must be"),
        (lambda: PAIR.replace({"sigma[0]": 1}), "no parameter 'sigma"),
        (lambda: PAIR.split_loglik(Z, block=0), "block"),
        (lambda: PAIR.sample(-1), "n must be"),
    ],
)
def test_bad_models(build, message):
    with pytest.raises(ModelError, match=message):
        build()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "em"}, "method must be one of"),
        ({"block": 4}, "only used with"),
        ({"n_components": 3, "shows": [0, 1]}, "n_components implies 3, shows implies 2"),
        ({"fixed": {"variance[2]": 1}}, "no parameter"),
        ({"fixed": {"coef[0,1]": 1}}, "not stationary"),
        ({"fixed": {"transition[0,1]": 1.5}}, "sum past 1"),
        ({"shared": [("mean[0]", "variance[1]")]}, "one kind"),
        ({"shared": ["variance"], "fixed": {"variance[0]": 1, "variance[1]": 2}}, "different"),
        ({"allowed": [[1, 1], [0, 0]]}, "nowhere to go"),
        ({"order": 0, "sources": [h4m.AR, h4m.AR]}, "different orders"),
        ({"sources": h4m.Normal}, "sources must"),
        ({"shared": [3]}, "no parameter 3"),
        ({"allowed": [[1, 1], [1]]}, "unequal length"),
        ({"tol": -1}, "tol must not"),
        ({"penalty": -1}, "penalty must be"),
        ({"sources": ["ar", "-t"]}, "sources must"),
    ],
    ids=str,
)
def test_bad_options(options, message):
    with pytest.raises(ModelError, match=message):
        h4m.H4M(**options).fit(Z)


def test_series_that_cannot_be_fitted():
    with pytest.raises(DataError, match="constant at 3"):
        h4m.H4M().fit([3.0] * 100 + [np.nan])
    with pytest.raises(DataError, match="every sample is NaN"):
        h4m.H4M().fit([np.nan] * 5)
    with pytest.raises(DataError, match="300 regimes need at least 600 samples"):
        h4m.H4M(300, method="split").fit(Z)
    with pytest.raises(DataError, match="change the units"):
        h4m.H4M().fit(Z * 1e160)
    with pytest.raises(DataError, match="lengths="):
        h4m.H4M().fit(Z, [100, 100])
    with pytest.raises(NotFittedError, match="call `fit` first"):
        h4m.H4M().predict(Z)


def test_limits():
    with pytest.raises(LimitError, match="block of 100 samples has too many regime paths"):
        MODELS["four AR"].split_loglik(Z, block=100)
    with pytest.raises(LimitError, match="unit root"):
        h4m.Model([h4m.AR(1 - 1e-9), h4m.Normal()], chain(0.1)).loglik(np.zeros(20_000))


def test_an_impossible_sample_is_named():
    z = np.array([0.0, np.nan, 1e200, 0.0])
    assert PAIR.loglik(z) == PAIR.split_loglik(z) == -np.inf
    with pytest.raises(DataError, match="sample 2 has a density of zero"):
        PAIR.decode(z)
