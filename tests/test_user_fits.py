"""Fitting models whose sources the user wrote."""

import numpy as np
import pytest
from helpers import ar, chain
from numpy.testing import assert_allclose

import h4m_fast as h4m
from h4m_fast.errors import ModelError


def two_slopes(x, p):
    return p[0] * x if x < 0.3 else p[1] * x


def line(x, p):
    return p[0] * x + p[1]


def constant(x, p):
    return p[2]


THRESHOLD = h4m.NonlinearAR(two_slopes, constant, {"low": 0.7, "high": -0.4, "sd": 0.5})
TRUTH = h4m.Model([THRESHOLD, h4m.AR(0.6, 0.8, 0.2)], chain(0.05, 0.08))
GUESS = THRESHOLD.replace({"low": 0.2, "high": 0.1, "sd": 1.0})


@pytest.mark.parametrize(
    ("options", "n"), [({"method": "split", "draws": 200_000}, 40_000), ({}, 12_000)], ids=str
)
def test_recovers_a_threshold_source_beside_an_ar(options, n):
    z = TRUTH.sample(n, random_state=0)[0]
    fit = h4m.H4M(sources=[GUESS, h4m.AR], **options).fit(z)
    assert fit.converged_
    assert fit.n_parameters_ == 8
    found, expected = (np.array(list(model.params.values())) for model in (fit.model_, TRUTH))
    # Three standard errors: the slope above the threshold and the intercept are the least certain.
    assert (np.abs(found - expected) < [0.02] * 4 + [0.03, 0.1, 0.02, 0.04, 0.08, 0.02]).all()


@pytest.mark.parametrize("method", ["mle", "split"])
def test_numerical_derivatives_reach_the_optimum_of_the_analytic_ones(method):
    truth = h4m.Model([ar(0.6), h4m.Normal(3.0, 0.5)], chain(0.1, 0.3))
    z = truth.sample(2000, random_state=0)[0]
    written = h4m.NonlinearAR(line, constant, {"a": 0.3, "c": 0.0, "sd": 1.0})
    fit = h4m.H4M(sources=[written, h4m.Normal], method=method).fit(z)
    analytic = h4m.H4M(init=truth, method=method).fit(z)
    assert fit.loglik_ == pytest.approx(analytic.loglik_, abs=0.01)
    assert_allclose(fit.model_.params["a[0]"], analytic.model_.params["coef[0,1]"], atol=0.003)


def test_bounds_fixed_values_and_common_random_numbers():
    z = TRUTH.sample(2000, random_state=0)[0]
    bounded = h4m.NonlinearAR(two_slopes, constant, GUESS.params, bounds={"low": (None, 0.5)})
    start = h4m.Model([bounded, TRUTH.sources[1]], TRUTH.transition)
    options = {"init": start, "method": "split", "draws": 20_000, "fixed": {"high[0]": -0.4}}
    first, second = (h4m.H4M(**options).fit(z) for _ in range(2))
    assert first.converged_
    assert first.model_ == second.model_
    assert first.model_.params["high[0]"] == -0.4
    assert first.model_.params["low[0]"] == pytest.approx(0.5, abs=1e-9)


def test_draws_need_the_split_likelihood():
    with pytest.raises(ModelError, match='draws is only used with method="split"'):
        h4m.H4M(sources=[GUESS, h4m.AR], draws=1000).fit(np.arange(10.0))
