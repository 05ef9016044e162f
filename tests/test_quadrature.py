"""Users' sources by quadrature: against closed forms, and against a dense grid."""

import itertools
import warnings
from functools import cache, partial

import numpy as np
import pytest
from helpers import (
    EXACT_MODELS,
    LAYOUTS,
    ar,
    assert_probabilities,
    chain,
    rng_for,
    short_answers,
    short_series,
    simulate,
)
from numpy.testing import assert_allclose
from scipy.special import logsumexp, roots_legendre
from scipy.stats import norm
from user_sources import (
    arch_ar,
    as_markov,
    as_nonlinear,
    gamma_ar,
    laplace_ar,
    rewritten,
    threshold_ar,
)

import h4m_fast as h4m
from h4m_fast import reference

PER_SAMPLE = 1e-8
both_ways = pytest.mark.parametrize("write", [as_nonlinear, as_markov])
# A source that remembers for 1,000 steps needs too many nodes for a quick test.
NAMES = [
    name
    for name, model in EXACT_MODELS.items()
    if name != "long memory" and any(isinstance(source, h4m.AR) for source in model.sources)
]


@cache
def twin(name, write=as_nonlinear, only=None):
    return rewritten(EXACT_MODELS[name], write, only)


def assert_per_sample(actual, expected, n):
    assert np.isfinite(expected)
    assert_allclose(actual, expected, rtol=0, atol=PER_SAMPLE * n)


def assert_same_inference(user, closed, z, lengths=None):
    assert_per_sample(user.loglik(z, lengths), closed.loglik(z, lengths), len(z))
    assert_probabilities(user.filter(z, lengths), closed.filter(z, lengths))
    assert_probabilities(user.smooth(z, lengths), closed.smooth(z, lengths))
    # Paths can tie, so compare their densities.
    found, best = (
        reference.path_logprob(closed, z, each.decode(z, lengths), lengths)
        for each in (user, closed)
    )
    assert_allclose(found, best, rtol=1e-12, atol=1e-7)


def assert_same_split(user, closed, z, lengths=None, blocks=(2, 3, 6)):
    for block in blocks:
        expected = closed.split_loglik(z, lengths, block=block)
        assert_per_sample(user.split_loglik(z, lengths, block=block), expected, len(z))


def gappy_series(name, n):
    rng = rng_for(f"quadrature, {name}")
    z, _ = simulate(EXACT_MODELS[name], n, rng)
    z[rng.random(n) < 0.05] = np.nan
    z[n // 3 : n // 3 + 40] = np.nan
    return z, [n - 101, 1, 100]


@both_ways
@pytest.mark.parametrize("coef", [0.0, 0.7, -0.95, 0.99])
def test_the_invariant_density_and_moments_of_a_linear_source(write, coef):
    source, points = write(ar(coef, 1.5, 0.8)), 1.5 + 0.8 * np.linspace(-5, 5, 41)
    assert_allclose(source.invariant_density(points), norm.pdf(points, 1.5, 0.8), rtol=PER_SAMPLE)
    assert_allclose([source.mean, source.stationary_variance], [1.5, 0.64], rtol=PER_SAMPLE)


@pytest.mark.parametrize(
    ("source", "mean", "variance", "rtol"),
    [
        (arch_ar(0.5, 0.0, 0.4, 0.1), 0.0, 0.4 / (1 - 0.5**2 - 0.1), 1e-8),
        (gamma_ar(0.5, 1.0, 8.0), 2.0, (2.0**2 / 8) / (1 - 0.5**2 * (1 + 1 / 8)), 1e-8),
        (laplace_ar(0.6, 0.5), 0.0, 2 * 0.5**2 / (1 - 0.6**2), 1e-3),  # its corner slows the rule
    ],
    ids=["ARCH", "gamma", "Laplace"],
)
def test_known_moments_of_other_sources(source, mean, variance, rtol):
    assert_allclose(source.mean, mean, rtol=0, atol=rtol * variance**0.5)
    assert_allclose(source.stationary_variance, variance, rtol=rtol)


@pytest.mark.parametrize("name", NAMES)
def test_short_series_match_enumeration(name):
    for layout in [each for each in LAYOUTS if each != "outlier"]:
        closed, z, lengths = short_series(name, layout)
        user, expected = twin(name), short_answers(name, layout)
        assert_per_sample(user.loglik(z, lengths), expected.loglik, len(z))
        assert_probabilities(user.filter(z, lengths), expected.filter)
        assert_probabilities(user.smooth(z, lengths), expected.smooth)
        found = reference.path_logprob(closed, z, user.decode(z, lengths), lengths)
        assert_per_sample(found, expected.best, len(z))
        assert_same_split(user, closed, z, lengths)


@pytest.mark.parametrize(
    ("name", "write", "only"),
    [
        ("two AR", as_markov, None),
        ("two AR", as_nonlinear, (0,)),
        ("two AR", as_markov, (1,)),
        ("negative coef", as_nonlinear, None),
        ("left to right", as_nonlinear, None),
        ("AR among Normals", as_markov, None),
        ("both shared", as_nonlinear, (1,)),
    ],
)
def test_series_with_gaps_and_sequences_match_the_closed_form(name, write, only):
    z, lengths = gappy_series(name, 1500)
    assert_same_inference(twin(name, write, only), EXACT_MODELS[name], z, lengths)
    assert_same_split(twin(name, write, only), EXACT_MODELS[name], z, lengths)


def test_every_build_of_the_kernels(simd):
    z, lengths = gappy_series("two AR", 1001)
    user = rewritten(EXACT_MODELS["two AR"])  # anew, so that this build makes its quadrature
    assert_same_inference(user, EXACT_MODELS["two AR"], z, lengths)
    assert_same_split(user, EXACT_MODELS["two AR"], z, lengths)


@pytest.mark.parametrize(
    "closed",
    [
        EXACT_MODELS["two AR"],
        h4m.Model([ar(0.7), h4m.Normal(0.0, 1.0)], chain(0.5, 0.5), shows=[0, 1]),
        h4m.Model([ar(0.7), ar(0.69)], chain(1e-5, 0.0), initial=[1.0, 0.0]),
    ],
    ids=["two AR", "fast switching", "never forgets"],
)
def test_a_long_series_across_seams(closed):
    z, _ = simulate(closed, 20_000, rng_for("seams"))
    z[8180:8200] = np.nan
    assert_same_inference(rewritten(closed), closed, z)
    assert_same_split(rewritten(closed), closed, z, blocks=[3])


@pytest.mark.parametrize("outlier", [-7.0, 9.0, -15.0])
def test_a_sample_far_from_every_source(outlier):
    closed = EXACT_MODELS["two AR"]
    z, _ = simulate(closed, 60, rng_for("outlier"))
    z[[30, 41]] = outlier
    assert_same_inference(twin("two AR"), closed, z)
    assert_same_split(twin("two AR"), closed, z)


def test_a_sample_beyond_the_quadrature_gives_a_warning():
    z = np.array([0.1, 0.3, 1e4, 0.2, 1.0])
    with pytest.warns(h4m.errors.AccuracyWarning, match="sample 2"):
        assert np.isfinite(twin("two AR").loglik(z))


def assert_right_or_warned(user, closed, z):
    for likelihood in (h4m.Model.loglik, partial(h4m.Model.split_loglik, block=3)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", h4m.errors.AccuracyWarning)
            found = likelihood(user, z)
        if not caught:
            assert_per_sample(found, likelihood(closed, z), len(z))


@pytest.mark.parametrize("name", ["two AR", "AR and Normal", "left to right", "alternating"])
def test_a_sample_40_widths_out_is_never_silently_wrong(name):
    closed, z, _ = short_series(name, "outlier")
    assert_right_or_warned(twin(name), closed, z)


@pytest.mark.parametrize("widths", [7.0, 14.0])
def test_a_far_sample_that_the_chain_denies_to_the_wide_source_is_never_silently_wrong(widths):
    closed = h4m.Model([ar(0.9), ar(0.7, 1.5, 5.0)], chain(1.0), initial=[1.0, 0.0])
    assert_right_or_warned(rewritten(closed), closed, np.array([0, 1, widths, 1, 0, 1]))


def test_a_wide_normal_takes_the_outliers_without_a_warning():
    closed = h4m.Model([ar(0.8), h4m.Normal(0.0, 1e6)], chain(0.05, 0.8))
    z, _ = simulate(closed, 300, rng_for("spikes"))
    assert_same_inference(rewritten(closed), closed, z)
    assert_same_split(rewritten(closed), closed, z)


@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0.0), (1e9, 0.0), (1.0, 1e5)])
def test_the_units_do_not_matter(unit, origin):
    closed = EXACT_MODELS["two AR"]
    moved = [ar(0.9, origin, unit), ar(0.7, origin + 1.5 * unit, 0.8 * unit)]
    user = rewritten(h4m.Model(moved, closed.transition))
    z, _ = simulate(closed, 300, rng_for("units"))
    jacobian = len(z) * np.log(unit)
    assert_per_sample(user.loglik(origin + unit * z) + jacobian, closed.loglik(z), len(z))
    found = user.split_loglik(origin + unit * z, block=3) + jacobian
    assert_per_sample(found, closed.split_loglik(z, block=3), len(z))
    assert_probabilities(user.smooth(origin + unit * z), closed.smooth(z))


def test_the_thread_count_does_not_matter(monkeypatch):
    z, _ = simulate(EXACT_MODELS["AR and Normal"], 20_000, rng_for("threads"))
    answers = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        user = twin("AR and Normal")
        answers.append([user.loglik(z), user.split_loglik(z), *user.smooth(z)[:, 0]])
    assert answers[0] == answers[1]


class DenseGrid:
    """A NonlinearAR on one long Gauss-Legendre rule on each side of `cut`."""

    def __init__(self, source, cut, reach=14.0):
        self.source, (nodes, weights) = source, roots_legendre(200)
        self.nodes = cut + reach / 2 * np.append(nodes - 1, nodes + 1)
        self.weights = reach / 2 * np.tile(weights, 2)
        self.moves = self.step(self.nodes, self.nodes) * self.weights
        self.stationary = np.linalg.matrix_power(self.moves, 256)[200]

    def step(self, x, z):
        p = list(self.source.params.values())
        mean, sd = ([[f(each, p)] for each in x] for f in (self.source.mean_fn, self.source.sd_fn))
        return norm.pdf(z, mean, sd)

    def links(self, z):
        """Log density of z[t] at [r, t], if last seen at r. The last row is "never seen"."""
        closing, table = self.step(self.nodes, z), np.ones((len(z) + 1, len(z)))
        table[:-1], table[-1] = self.step(z, z), self.stationary @ closing
        hidden = self.step(z, self.nodes) * self.weights
        for lag in range(2, len(z)):
            r = np.arange(len(z) - lag)
            table[r, r + lag] = (hidden[r] * closing.T[r + lag]).sum(axis=1)
            hidden = hidden[r] @ self.moves
        return np.log(table)


def every_path(model, links, times):
    """Each regime path over some times, and its log joint density with the samples there."""
    paths, logprob = np.array(list(itertools.product((0, 1), repeat=len(times)))), []
    for path in paths:
        total = np.log(model.initial[path[0]] * model.transition[path[:-1], path[1:]].prod())
        for regime, table in enumerate(links):
            own = times[path == regime]
            total += table[np.append(-1, own)[:-1], own].sum()
        logprob.append(total)
    return paths, np.array(logprob)


def forward(model, links):
    """The log-likelihood, from weights by regime and by when the other source was last seen."""
    links, n = np.exp(links), links[0].shape[1]
    weights = np.zeros((2, n + 1))
    weights[:, -1] = model.initial * links[:, -1, 0]
    for t in range(1, n):
        switches = (weights[::-1] * links[:, :, t]).sum(axis=1) * model.transition[[1, 0], [0, 1]]
        weights *= (model.transition.diagonal() * links[:, t - 1, t])[:, None]
        weights[:, t - 1] = switches
    return np.log(weights.sum())


NONLINEAR = {
    "threshold with a jump": (threshold_ar(), 0.3),
    "threshold with a corner": (threshold_ar(0.9, -0.6, 0.0, 0.0, 0.5), 0.0),
    "threshold in the tail": (threshold_ar(0.6, 0.1, 2.5, -1.0, 0.6), 2.5),
    "ARCH": (arch_ar(gain=0.05), 0.0),
}


@pytest.mark.parametrize("name", NONLINEAR)
def test_nonlinear_sources_match_a_dense_grid(name):
    (source, cut), other = NONLINEAR[name], ar(0.7, 1.0, 0.8)
    model = h4m.Model([source, other], chain(0.2, 0.35))
    grids = DenseGrid(source, cut), DenseGrid(as_nonlinear(other), 1.0)
    z, _ = model.sample(120, random_state=0)
    links = np.array([grid.links(z) for grid in grids])

    assert_allclose(source.invariant_density(z), np.exp(links[0, -1]), rtol=PER_SAMPLE)
    assert_allclose(source.mean, grids[0].stationary @ grids[0].nodes, rtol=0, atol=PER_SAMPLE)
    assert_per_sample(model.loglik(z), forward(model, links), len(z))
    for block in (2, 3, 6):
        blocks = np.arange(len(z)).reshape(-1, block)
        expected = sum(logsumexp(every_path(model, links, times)[1]) for times in blocks)
        assert_per_sample(model.split_loglik(z, block=block), expected, len(z))

    paths, logprob = every_path(model, links, np.arange(9))
    shown = np.exp(logprob - logsumexp(logprob)) @ paths
    assert_probabilities(model.smooth(z[:9])[:, 1], shown)
    assert_probabilities(model.filter(z)[8, 1], shown[8])
    assert model.decode(z[:9]).tolist() == paths[logprob.argmax()].tolist()


def test_a_sample_outside_the_support_belongs_to_the_other_source():
    model = h4m.Model([gamma_ar(), ar(0.5)], chain(0.2))
    z, _ = model.sample(200, random_state=0)
    assert (z < 0).any()
    assert np.isfinite([model.loglik(z), model.split_loglik(z, block=3)]).all()
    assert not model.smooth(z)[z < 0, 0].any()
    assert model.decode(z)[z < 0].all()
