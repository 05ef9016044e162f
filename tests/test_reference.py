"""The oracle itself: enumeration against dense Gaussians, and the recursions against it."""

import numpy as np
import pytest
from helpers import (
    DENSE_3,
    EXACT_MODELS,
    LAYOUTS,
    MODELS,
    OTHER_MODELS,
    SPARSE_3,
    SPARSE_4,
    ar,
    by_enumeration,
    chain,
    rng_for,
    short_answers,
    short_series,
    simulate,
)
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from scipy.linalg import toeplitz
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import expit, logsumexp
from scipy.stats import gamma, lognorm, multivariate_normal, norm, t
from user_sources import as_markov, as_nonlinear, gamma_ar, rewritten

import h4m_fast as h4m
from h4m_fast import reference


def autocovariances(source, n):
    """From the impulse response, so without the Yule-Walker equations."""
    coefs = getattr(source, "coef", [0.0])
    if len(coefs) == 1:
        return source.stationary_variance * coefs[0] ** np.arange(n)
    response = lfilter([1.0], np.append(1, -coefs), np.eye(1, 2000)[0])
    return source.variance * np.array([response[k:] @ response[: 2000 - k] for k in range(n)])


def dense_logprob(model, z, path):
    """Given its path, a series is one Gaussian vector."""
    times = np.flatnonzero(~np.isnan(z))
    shown = np.asarray(model.shows)[path[times]]
    mean, covariance = np.zeros(len(times)), np.zeros((len(times), len(times)))
    for index, source in enumerate(model.sources):
        own = shown == index
        lags = abs(times[:, None] - times)
        covariance += np.outer(own, own) * autocovariances(source, len(z))[lags]
        mean[own] = source.mean
    prior = model.initial[path[0]] * np.prod(model.transition[path[:-1], path[1:]])
    return np.log(prior) + multivariate_normal.logpdf(z[times], mean, covariance)


@pytest.mark.parametrize("name", MODELS)
def test_path_logprob_is_a_gaussian_density(name):
    model = MODELS[name]
    z, path = simulate(model, 30, rng_for(name))
    z[[0, 7, 8, 9, 20, 29]] = np.nan
    expected = dense_logprob(model, z, path)
    assert_allclose(reference.path_logprob(model, z, path), expected, rtol=0, atol=1e-10)


HIGHER = [h4m.AR([1.2, -0.7], 0.3, 0.5), h4m.AR([0.3, 0.2, -0.5], -0.4, 0.8), ar(0.8, 1.0)]
FAMILIES = [h4m.StudentT(0.2, 1.5, 4), h4m.LogNormal(0.3, 0.6, 0.5), h4m.Gamma(2.5, 0.7, 0.2, -1)]


def test_path_logprob_of_higher_orders_is_a_gaussian_density():
    model, rng = h4m.Model(HIGHER, DENSE_3), rng_for("higher orders")
    z, path = rng.normal(size=60), rng.integers(3, size=30).repeat(2)
    z[[0, 7, 8, 9, 20, 59]] = np.nan
    expected = dense_logprob(model, z, path)
    assert_allclose(reference.path_logprob(model, z, path), expected, rtol=0, atol=1e-10)


def test_path_logprob_of_the_families():
    model = h4m.Model(FAMILIES, np.full((3, 3), 1 / 3))
    density = t.pdf(-2 / 1.5, 4) / 1.5 * lognorm.pdf(2.0, 0.6, scale=np.exp(0.3))
    density *= gamma.pdf(1.0, 2.5, scale=0.7) / 27
    assert_allclose(reference.path_logprob(model, [-1.8, 2.5, -0.8], [0, 1, 2]), np.log(density))
    assert reference.path_logprob(model, [-1.8, 2.5, -0.8], [0, 2, 1]) == -np.inf


@pytest.mark.parametrize(
    "model",
    [
        h4m.Model([ar(0.8), FAMILIES[1]], chain(0.2, 0.5)),
        h4m.Model([FAMILIES[0], ar(-0.6), *FAMILIES[1:]], SPARSE_4),
        h4m.Model(FAMILIES, DENSE_3, initial=[0.5, 0.5, 0.0]),
    ],
    ids=["one spike", "every family", "no memory"],
)
def test_recursions_with_families_match_enumeration(model):
    z, lengths = np.array([0.1, 2.0, np.nan, -1.0, 0.7, np.nan, 0.3, 9.0, -0.4]), [5, 4]
    assert_recursions(model, z, lengths, by_enumeration(model, z, lengths))


@pytest.mark.parametrize("base", [ar(0.8), h4m.Normal()], ids=["AR", "Normal"])
def test_an_impossible_series(base):
    model, z = h4m.Model([base, FAMILIES[1]], chain(1.0), initial=[1, 0]), [0.0, 0.4, 1.0]
    assert reference.loglik(model, z) == reference.split_loglik(model, z) == -np.inf
    for function in (reference.filter, reference.smooth, reference.decode, reference.reconstruct):
        with pytest.raises(ValueError, match="density of zero"):
            function(model, z)


def test_reconstruct_along_one_path_is_gaussian_conditioning():
    model = h4m.Model(HIGHER[:2], chain(1.0), initial=[1, 0])
    z = rng_for("one path").normal(size=7)
    mean, sd = reference.reconstruct(model, z)
    for index, source in enumerate(model.sources):
        hidden = np.arange(7) % 2 != index
        precision = np.linalg.inv(toeplitz(autocovariances(source, 7)))[hidden]
        spread = np.linalg.inv(precision[:, hidden])
        expected = source.mean - spread @ precision[:, ~hidden] @ (z[~hidden] - source.mean)
        assert_allclose(mean[hidden, index], expected, rtol=1e-11)
        assert_allclose(sd[hidden, index] ** 2, spread.diagonal(), rtol=1e-11)
        assert_allclose(mean[~hidden, index], z[~hidden], rtol=1e-15)
        assert not sd[~hidden, index].any()


def test_reconstruct_in_a_gap_gives_the_moments_of_the_missing_sample():
    # Every path shows the first source in the gap, whose density is then that of the whole series.
    transition = [[0.0, 0.5, 0.5], [1.0, 0.0, 0.0], [1.0, 0.0, 0.0]]
    sources = [HIGHER[0], FAMILIES[0]]
    model = h4m.Model(sources, transition, shows=[0, 0, 1], initial=[0.0, 0.4, 0.6])
    grid = np.linspace(-12, 12, 97)
    logs = [logsumexp(reference.enumerate_paths(model, [1.5, x, -0.5])[1]) for x in grid]
    density = np.exp(logs) / trapezoid(np.exp(logs), grid)
    mean, sd = (each[1] for each in reference.reconstruct(model, [1.5, np.nan, -0.5]))
    assert_allclose(mean, [trapezoid(grid * density, grid), 0.2], rtol=1e-10)
    assert_allclose(sd**2, [trapezoid((grid - mean[0]) ** 2 * density, grid), 4.5], rtol=1e-10)


def test_path_logprob_of_a_forbidden_path_is_minus_infinity():
    model = MODELS["left to right"]
    assert reference.path_logprob(model, [0.0, 1.0, 0.0], [0, 1, 0]) == -np.inf
    assert reference.path_logprob(model, [0.0, 1.0], [1, 1]) == -np.inf


def test_enumeration_lists_each_path_once():
    paths, logprob = reference.enumerate_paths(MODELS["three AR"], np.full(4, np.nan))
    assert paths.shape == np.unique(paths, axis=0).shape == (81, 4)
    assert_allclose(np.exp(logprob).sum(), 1.0, rtol=1e-14)


def assert_recursions(model, z, lengths, expected):
    assert_allclose(reference.loglik(model, z, lengths), expected.loglik, rtol=1e-14, atol=1e-13)
    assert_allclose(reference.filter(model, z, lengths), expected.filter, rtol=0, atol=1e-10)
    assert_allclose(reference.smooth(model, z, lengths), expected.smooth, rtol=0, atol=1e-10)
    found = reference.path_logprob(model, z, reference.decode(model, z, lengths), lengths)
    assert_allclose(found, expected.best, rtol=1e-14, atol=1e-13)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", EXACT_MODELS)
def test_recursions_match_enumeration(name, layout):
    assert_recursions(*short_series(name, layout), short_answers(name, layout))


SPLIT_MODELS = {
    **{key: MODELS[key] for key in ["given initial", "left to right", "shared source", "three AR"]},
    "higher orders": h4m.Model([*HIGHER[:2], FAMILIES[1]], DENSE_3, initial=[0.2, 0.8, 0.0]),
}


@pytest.mark.parametrize("block", [1, 2, 3, 4])
@pytest.mark.parametrize("name", SPLIT_MODELS)
def test_split_loglik_adds_up_enumerated_blocks(name, block):
    model, lengths = SPLIT_MODELS[name], [10, 1, 7]
    later = h4m.Model(model.sources, model.transition, shows=model.shows)
    z, _ = model.sample(sum(lengths), rng_for(name))
    z[[0, 4, 5, 10, 17]] = np.nan
    expected = sum(
        logsumexp(reference.enumerate_paths(later if at else model, part[at : at + block])[1])
        for part in np.split(z, np.cumsum(lengths)[:-1])
        for at in range(0, len(part), block)
    )
    assert_allclose(reference.split_loglik(model, z, lengths, block=block), expected, rtol=1e-13)


@pytest.mark.parametrize("write", [as_nonlinear, as_markov])
def test_ergodic_average_is_the_mean_of_the_transition_densities(write, monkeypatch):
    monkeypatch.setattr(reference.monte_carlo, "VALUES_AT_ONCE", 64)  # so that there are pieces
    source, points = write(h4m.AR(0.5, 1.0, 4.0)), np.linspace(-20, 20, 12).reshape(3, 4)
    for draws in (rng_for("terms").normal(size=size) for size in (1, 20, 150)):
        expected = norm.pdf(points[..., None], 0.5 * draws + 1.0, 2.0).mean(axis=-1)
        assert_allclose(reference.ergodic_average(source, draws, points), expected, rtol=1e-13)


def test_ergodic_average_is_zero_outside_the_support():
    assert reference.ergodic_average(gamma_ar(), [1.0, 2.0], [-1.0, 0.0]).tolist() == [0, 0]


@pytest.mark.parametrize("write", [as_nonlinear, as_markov])
def test_a_simulated_chain_has_forgotten_its_start_and_has_the_right_law(write):
    source = write(ar(0.6, 3.0, 2.0)).replace({"c": 400.0})  # now it starts 500 widths away
    x = reference.simulate_chain(source, 20_000, 0)
    assert x.shape == (20_000,)
    assert_allclose([x.mean(), x.std()], [1000.0, 2.0], atol=0.12, rtol=0)  # 4 standard errors
    assert_allclose(np.corrcoef(x[1:], x[:-1])[0, 1], 0.6, atol=0.025)


@pytest.mark.parametrize(("write", "block"), [(as_nonlinear, 2), (as_nonlinear, 5), (as_markov, 3)])
def test_simulated_split_loglik_is_exact_given_exact_invariant_densities(write, block, monkeypatch):
    model, lengths = MODELS["shared source" if block < 5 else "given initial"], [11, 1, 6]
    z, _ = simulate(model, sum(lengths), rng_for("bridges"))
    z[[0, 4, 6, 7, 17]] = np.nan

    def invariant(source, chain, points):
        a, c, sd = source.params.values()
        return norm.pdf(points, c / (1 - a), sd / np.sqrt(1 - a**2))

    monkeypatch.setattr(reference.monte_carlo, "ergodic_average", invariant)
    found = reference.split_loglik(
        rewritten(model, write), z, lengths, block=block, draws=1000, random_state=0
    )
    assert_allclose(found, reference.split_loglik(model, z, lengths, block=block), rtol=1e-10)


def test_simulated_split_loglik_scatters_about_the_closed_form():
    model = MODELS["AR and Normal"]
    z, _ = simulate(model, 40, rng_for("scatter"))
    found = [
        reference.split_loglik(rewritten(model), z, draws=5000, random_state=i) for i in range(10)
    ]
    assert 0 < np.std(found) < 1
    assert abs(np.mean(found) - reference.split_loglik(model, z)) < 4 * np.std(found) / 3


def test_a_source_with_functions_needs_draws():
    with pytest.raises(ValueError, match="give draws"):
        reference.split_loglik(rewritten(MODELS["two AR"]), [0.0, 1.0])


def test_a_far_sample_does_not_round_away_the_past():
    # The two regimes show one source, so the data say nothing about them.
    model = h4m.Model([ar(0.999)], chain(0.2, 0.3), shows=[0, 0])
    z = np.array([0.1, 1e6, 0.2, -1e6, -1e6, 0.0])
    expected = np.tile([0.6, 0.4], (6, 1))
    assert_allclose(reference.filter(model, z), expected, rtol=1e-13)
    assert_allclose(reference.smooth(model, z), expected, rtol=1e-13)


def test_a_far_sample_keeps_small_differences_between_paths():
    # Only the wide source can show the last sample, and its short memory barely matters.
    coef, far = 1e-6, 1e6
    model = h4m.Model([h4m.Normal(0.0, 0.25), ar(coef)], chain(0.5))
    log_odds = norm.logpdf(1.0) - norm.logpdf(1.0, scale=0.5)
    log_odds += coef * far - (coef * far) ** 2 / 2  # log Q(1, far) / q(far), to 1e-12
    actual = reference.smooth(model, [1.0, far])[0, 1]
    assert_allclose(actual, expit(log_odds), rtol=1e-10)


def test_coef_near_one_keeps_its_digits():
    coef = 1 - 1e-9
    model = h4m.Model([h4m.AR(coef, 0.0, 1.0)], [[1.0]])
    gain = reference.loglik(model, [0.0, np.nan, 3.0]) - reference.loglik(model, [0.0])
    assert_allclose(gain, norm.logpdf(3.0, scale=np.sqrt(1 + coef**2)), rtol=1e-13)


VECTORS = [h4m.Normal([0, 1], [[1, 0.6], [0.6, 2]]), h4m.Normal([1, -1], [[0.5, -0.2], [-0.2, 1]])]


def test_several_columns_match_scipy_and_enumeration():
    model = h4m.Model(VECTORS, SPARSE_3, shows=[1, 0, 1], initial=[0.5, 0.5, 0])
    z, lengths = rng_for("columns").normal(size=(9, 2)), [5, 4]
    z[[2, 8]] = np.nan
    joint = np.log(0.5 * 0.3 * 0.3)
    for row, source in [(z[0], VECTORS[1]), (z[1], VECTORS[0])]:
        joint += multivariate_normal.logpdf(row, source.mean, source.variance)
    assert_allclose(reference.path_logprob(model, z[:3], [0, 1, 2]), joint, rtol=1e-14)

    expected = by_enumeration(model, z, lengths)
    assert_allclose(reference.loglik(model, z, lengths), expected.loglik, rtol=1e-14)
    assert_allclose(reference.filter(model, z, lengths), expected.filter, rtol=0, atol=1e-13)
    assert_allclose(reference.smooth(model, z, lengths), expected.smooth, rtol=0, atol=1e-13)
    found = reference.path_logprob(model, z, reference.decode(model, z, lengths), lengths)
    assert_allclose(found, expected.best, rtol=1e-14)


def test_an_em_pass_counts_the_moves_and_samples_of_enumerated_paths():
    model = h4m.Model(VECTORS, SPARSE_3, shows=[1, 0, 1])
    z = rng_for("moves").normal(size=(9, 2))
    z[2] = np.nan
    moves, first, shown = np.zeros((3, 3)), np.zeros(3), []
    for part in np.split(z, [5]):
        paths, logprob = reference.enumerate_paths(model, part)
        weights = np.exp(logprob - logsumexp(logprob))
        np.add.at(moves, (paths[:, :-1], paths[:, 1:]), weights[:, None])
        np.add.at(first, paths[:, 0], weights / 2)
        shown.extend(weights @ (model.shows[paths] == 1))

    found = reference.hmm_em_pass(model, z, [5, 4])
    assert_allclose(found.transition, moves / moves.sum(axis=1, keepdims=True), rtol=1e-8)
    assert_allclose(found.initial, first, rtol=1e-12)
    mean = np.average(np.delete(z, 2, 0), 0, np.delete(shown, 2))
    assert_allclose(found.sources[1].mean, mean, rtol=1e-12)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied", "spherical"])
@pytest.mark.parametrize("kind", ["hmm", "mixture"])
def test_the_m_step_maximises_the_penalised_expectation(kind, covariance_type):
    model = h4m.Model(VECTORS, chain(0.2) if kind == "hmm" else [[0.3, 0.7]] * 2)
    z = rng_for("M-step").normal(size=(12, 2))
    weight, log_weight, scale = 0.7, 0.4, np.array([0.5, 3.0])
    shown = reference.smooth(model, z)

    def sources(x):
        factors = np.tril(x[4:].reshape(2, 2, 2))
        full = factors @ factors.swapaxes(1, 2)
        covariances = {
            "full": full,
            "diag": full * np.eye(2),
            "tied": full[[0, 0]],
            "spherical": full[:, :1, :1] * np.eye(2),
        }
        return zip(x[:4].reshape(2, 2), covariances[covariance_type], strict=True)

    def loss(x):
        total = 0.0
        for own, (mean, covariance) in zip(shown.T, sources(x), strict=True):
            precision, log_determinant = np.linalg.inv(covariance), np.linalg.slogdet(covariance)[1]
            squares = ((z - mean) @ precision * (z - mean)).sum(axis=1)
            total += own @ (squares + log_determinant) / 2
            total += weight * precision.diagonal() @ scale + log_weight * log_determinant
        return total

    best = minimize(loss, np.append(np.zeros(4), [np.eye(2)] * 2)).x
    found = getattr(reference, f"{kind}_em_pass")(
        model, z, covariance_type=covariance_type, weight=weight, log_weight=log_weight, scale=scale
    )
    for source, (mean, covariance) in zip(found.sources, sources(best), strict=True):
        assert_allclose(source.mean, mean, atol=1e-4)
        assert_allclose(source.variance, covariance, atol=1e-4)
    if kind == "mixture":
        assert_allclose(found.transition, [shown.mean(axis=0)] * 2, rtol=1e-12)


@pytest.mark.parametrize("name", OTHER_MODELS)
def test_recursion_refuses_models_that_it_does_not_cover(name):
    with pytest.raises(ValueError, match="two sources"):
        reference.loglik(MODELS[name], [0.0, 1.0])


def test_recursion_refuses_a_higher_order():
    with pytest.raises(ValueError, match="orders up to 1"):
        reference.loglik(h4m.Model(HIGHER[:2], chain(0.2)), [0.0, 1.0])


@pytest.mark.parametrize(
    ("z", "lengths", "message"),
    [([], None, "empty"), ([0.0, 1.0], [1], "sum to 2"), ([0.0, 1.0], [2, 0], "positive")],
)
def test_malformed_series_are_refused(z, lengths, message):
    with pytest.raises(ValueError, match=message):
        reference.loglik(MODELS["two AR"], z, lengths)
