"""Default fits of the richer models recover simulated truths within their sampling error."""

import numpy as np
import pytest
from helpers import ar, chain
from scipy.stats import chi2

import h4m_fast as h4m
from h4m_fast.errors import LimitError, ModelError


def resonant(*peaks, radius=0.9, variance=1.0):
    """An AR source with a spectral peak at each frequency, and a given stationary variance."""
    roots = radius * np.exp(2j * np.pi * np.array(peaks))
    coef = -np.poly(np.append(roots, roots.conj())).real[1:]
    return h4m.AR(coef, 0.0, variance / h4m.AR(coef).stationary_variance)


CYCLE = 0.98 * np.eye(5) + 0.02 * np.roll(np.eye(5), 1, axis=1)
SPIKES = np.array([[0.9, 0.06, 0.04], [0.5, 0.5, 0.0], [0.6, 0.0, 0.4]])
PRICES = [ar(0.8, 40, 5), h4m.LogNormal(3.5, 0.8, 45), h4m.LogNormal(2.5, 0.4, 35, sign=-1)]
TRUTHS = {
    "three AR(1)": (
        h4m.Model([ar(0.9, -1.5), ar(0.5, 0, 0.7), ar(0.8, 2)], 0.88 * np.eye(3) + 0.04),
        {"n_components": 3},
    ),
    "two AR(4) that differ only in their spectra": (
        h4m.Model([resonant(0.1, 0.3), resonant(0.15, 0.36)], chain(0.01)),
        {"order": 4},
    ),
    "a cycle of five AR(2)": (
        h4m.Model([resonant(peak) for peak in (0.05, 0.3, 0.13, 0.42, 0.21)], CYCLE),
        {"order": 2, "allowed": CYCLE > 0},
    ),
    "base, spike and drop": (
        h4m.Model(PRICES, SPIKES),
        {"sources": ["ar", "lognormal", "-lognormal"], "fixed": {"shift[1]": 45, "shift[2]": 35}},
    ),
    "AR(2) with gamma and t": (
        h4m.Model([resonant(0.1), h4m.Gamma(3, 2, 1), h4m.StudentT(-5, 1, 4)], SPIKES),
        {"sources": [h4m.AR, h4m.Gamma, h4m.StudentT], "order": 2, "fixed": {"shift[1]": 1}},
    ),
}


@pytest.mark.parametrize("name", TRUTHS)
def test_recovers_the_truth(name):
    truth, options = TRUTHS[name]
    z = truth.sample(12_000, random_state=0)[0]
    fit = h4m.H4M(**options).fit(z)
    assert fit.converged_
    # Wilks: the truth is inside the 99.9 % confidence region, and the fit is no worse than it.
    assert 0 < 2 * (fit.loglik_ - truth.loglik(z)) < chi2.ppf(0.999, fit.n_parameters_)


def test_the_split_likelihood_fits_higher_orders():
    truth = h4m.Model([resonant(0.1), resonant(0.3, variance=2.0)], chain(0.05))
    z = truth.sample(30_000, random_state=0)[0]
    fit = h4m.H4M(order=2, method="split", sort="variance").fit(z)
    assert fit.loglik_ == pytest.approx(fit.model_.split_loglik(z, block=3), abs=1e-6)
    for found, expected in zip(fit.model_.sources, truth.sources, strict=True):
        np.testing.assert_allclose(found.coef, expected.coef, atol=0.05)


def test_the_approximation_does_not_show_in_the_estimates():
    truth = TRUTHS["three AR(1)"][0]
    z = truth.sample(5000, random_state=0)[0]
    default, deep = (h4m.H4M(init=truth, depth=depth).fit(z).model_ for depth in (None, 5))
    assert deep.depth == 5
    # A displacement of one standard error would cost half a nat.
    assert deep.loglik(z) - deep.replace(default.params).loglik(z) < 0.02


def test_a_shift_defaults_to_a_quartile_and_constraints_hold():
    z = h4m.Model(PRICES, SPIKES).sample(3000, random_state=0)[0]
    options = {"order": 2, "fixed": {"coef[0,2]": 0.0}, "shared": ["sigma"]}
    fit = h4m.H4M(sources=["ar", "lognormal", "-lognormal"], **options).fit(z)
    base, spike, drop = fit.model_.sources
    assert (drop.shift, spike.shift, drop.sign) == (*np.quantile(z, [0.25, 0.75]), -1)
    assert (base.coef[1], spike.sigma, fit.n_parameters_) == (0, drop.sigma, 12)


def test_a_coef_can_be_fixed_above_one():
    truth = h4m.Model([h4m.AR([1.5, -0.8]), h4m.AR([-0.5, -0.3], 1.0)], chain(0.02))
    z = truth.sample(600, random_state=0)[0]
    assert h4m.H4M(order=2, fixed={"coef[0,1]": 1.5}).fit(z).loglik_ > truth.loglik(z)


def test_a_shared_intercept_converges_along_its_ridge():
    truth = h4m.Model([h4m.AR(0.5, 1000), h4m.AR(0.501, 1000, 4)], chain(0.02))
    z = truth.sample(600, random_state=0)[0]
    fit = h4m.H4M(init=truth, shared=["intercept"]).fit(z)
    for factor in (0.9, 1.1):
        moved = [
            h4m.AR(1 - factor * (1 - s.coef), factor * s.intercept, s.variance)
            for s in fit.model_.sources
        ]
        assert h4m.Model(moved, fit.model_.transition).loglik(z) < fit.loglik_


def test_the_full_likelihood_chooses_among_close_split_optima():
    # On this series a chain that never switches has the higher split likelihood, by 3 nats.
    z = h4m.Model([ar(0.9), ar(0.9, 1.5)], chain(0.08)).sample(5000, random_state=5046)[0]
    fit = h4m.H4M(method="split").fit(z)
    np.testing.assert_allclose([s.coef[0] for s in fit.model_.sources], 0.9, atol=0.05)


def test_a_hidden_source_is_never_certain_beside_a_spike():
    model = h4m.Model([h4m.AR(0.9), h4m.AR(0.5, 1)], chain(0.02))
    z = model.sample(300, random_state=5)[0]
    z[100] = 15
    assert (model.reconstruct(z)[1][model.smooth(z) < 0.01] > 0.5).all()


def test_what_cannot_work_is_refused():
    z = np.arange(1.0, 200)
    with pytest.raises(ModelError, match="cannot be shared"):
        h4m.H4M(sources=["normal", "gamma", "-gamma"], shared=["shift"]).fit(z)
    with pytest.raises(ModelError, match="given the shifts"):
        h4m.H4M(sources=["gamma", "gamma"]).fit(z)
    with pytest.raises(LimitError, match="rounding"):
        h4m.Model([h4m.AR(-np.poly([0.95] * 6)[1:]), h4m.AR(0.5)], chain(0.1)).loglik(z)
