"""Ergodic averages, simulated likelihoods with their stated errors, and the likelihood surface."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from helpers import EXACT_MODELS, ar, chain, rng_for, simulate
from numpy.testing import assert_allclose, assert_array_equal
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
from h4m_fast.engine import tabulated

SOURCES = {
    "linear": as_nonlinear(ar(0.9)),
    "threshold": threshold_ar(),
    "ARCH": arch_ar(gain=0.3),
    "Laplace": laplace_ar(),
    "gamma": gamma_ar(),
}
CLOSED = EXACT_MODELS["two AR"]
USER = rewritten(CLOSED)


@cache
def draws_of(name):
    return reference.simulate_chain(SOURCES[name], 20_000, rng_for(name))


@cache
def series(n):
    return simulate(CLOSED, n, rng_for("Monte Carlo"))[0]


def assert_fast_is_direct(source, draws, points):
    fast, direct = (
        h4m.ergodic_average(source, draws, points, method=m) for m in ("fast", "direct")
    )
    visible = direct > 1e-30
    assert visible.any()
    assert_allclose(fast[visible], direct[visible], rtol=1e-9)
    assert ((fast[~visible] >= 0) & (fast[~visible] < 2e-30)).all()


def root_mean_square(values):
    return np.sqrt(np.mean(np.square(values), axis=0))


@pytest.mark.parametrize("name", SOURCES)
def test_the_direct_average_matches_the_reference(name, simd):
    draws, points = draws_of(name)[:301], np.linspace(-12, 12, 36).reshape(4, 9)
    found = h4m.ergodic_average(SOURCES[name], draws, points, method="direct")
    assert_allclose(found, reference.ergodic_average(SOURCES[name], draws, points), rtol=1e-12)


@pytest.mark.parametrize("name", SOURCES)
def test_the_fast_average_matches_the_direct_one(name):
    points = rng_for("points").uniform(-15, 15, 1500)
    assert_fast_is_direct(SOURCES[name], draws_of(name), points)


def test_the_fast_average_on_every_build(simd):
    assert_fast_is_direct(SOURCES["threshold"], draws_of("threshold"), np.linspace(-9, 9, 1001))


AWKWARD_CHAINS = {
    "one draw": lambda x: x[:1],
    "three draws": lambda x: x[:3],
    "constant": lambda x: np.full(3000, x[0]),
    "nearly constant": lambda x: x[0] + 1e-15 * x[:3000],
    "descending": lambda x: np.sort(x[:3000])[::-1],
    "rounded": lambda x: x[:3000].round(1),  # many draws sit on the threshold
    "one far draw": lambda x: np.append(x[:3000], 1e4),
    "float32": lambda x: x[:3000].astype(np.float32),
}


@pytest.mark.parametrize("kind", AWKWARD_CHAINS)
@pytest.mark.parametrize("name", ["threshold", "ARCH", "Laplace"])
def test_the_fast_average_of_an_awkward_chain(name, kind):
    draws = AWKWARD_CHAINS[kind](draws_of(name))
    assert_fast_is_direct(SOURCES[name], draws, np.linspace(-10, 10, 700))


AWKWARD_POINTS = {
    "one": [0.2],
    "repeated": np.repeat([-1.0, 0.3, 2.0], 300),
    "all equal": np.full(600, 0.5),
    "far": np.append(np.linspace(-3, 3, 600), [-1e9, -40.0, 25.0, 300.0, 1e6]),
    "one very far": np.append(np.linspace(-3, 3, 600), 1e9),
    "one tail": np.linspace(4, 60, 900),
}


@pytest.mark.parametrize("kind", AWKWARD_POINTS)
@pytest.mark.parametrize("name", ["threshold", "ARCH", "Laplace"])
def test_the_fast_average_at_awkward_points(name, kind):
    assert_fast_is_direct(SOURCES[name], draws_of(name)[:5000], AWKWARD_POINTS[kind])


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_the_fast_average_in_other_units(unit):
    source = threshold_ar(threshold=0.3 * unit, jump=0.5 * unit, sd=0.6 * unit)
    assert_fast_is_direct(source, unit * draws_of("threshold"), unit * np.linspace(-12, 12, 1001))


@pytest.mark.parametrize("method", ["auto", "fast", "direct"])
def test_a_built_in_source_has_an_ergodic_average_too(method):
    draws, points = draws_of("linear"), np.linspace(-4, 4, 9)
    expected = reference.ergodic_average(SOURCES["linear"], draws, points)
    assert_allclose(h4m.ergodic_average(ar(0.9), draws, points, method=method), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("draws", "method", "message"),
    [([], "auto", "empty"), ([0.0, np.nan], "auto", "NaN"), ([0.0], "fft", "method")],
)
def test_a_bad_chain_or_method_is_refused(draws, method, message):
    with pytest.raises(ValueError, match=message):
        h4m.ergodic_average(SOURCES["linear"], draws, [0.0], method=method)


@pytest.mark.parametrize("write", [as_nonlinear, as_markov])
def test_the_stated_error_of_an_invariant_density_is_its_real_error(write):
    source, points = write(ar(0.9)), np.array([-2.0, -0.5, 0.0, 1.0, 2.5])
    runs = [
        source.invariant_density(points, draws=20_000, random_state=seed, return_stderr=True)
        for seed in range(100)
    ]
    found, stated = np.swapaxes(runs, 0, 1)
    errors = found - norm.pdf(points)
    # Over 100 runs a spread is known to 7 %, and a mean to a tenth of the spread.
    assert_allclose(root_mean_square(errors), root_mean_square(stated), rtol=0.25)
    assert (abs(errors.mean(axis=0)) < 0.4 * root_mean_square(stated)).all()


@pytest.mark.parametrize("name", SOURCES)
def test_simulation_agrees_with_quadrature(name):
    source, points = SOURCES[name], np.quantile(draws_of(name), [0.02, 0.3, 0.5, 0.8, 0.98])
    found, stated = source.invariant_density(
        points, draws=500_000, random_state=0, return_stderr=True
    )
    assert (abs(found - source.invariant_density(points)) < 4 * stated).all()
    assert (stated < 0.03 * found).all()


def split_errors(user, closed, z, runs, lengths=None, **options):
    """The real and the stated errors of several runs."""
    expected = closed.split_loglik(z, lengths, block=options.get("block", 2))
    found, stated = np.transpose(
        [
            user.split_loglik(z, lengths, random_state=seed, return_stderr=True, **options)
            for seed in range(runs)
        ]
    )
    return found - expected, stated


@pytest.mark.parametrize("block", [2, 3, 6])
def test_intervals_for_the_split_likelihood_cover_the_closed_form(block):
    errors, stated = split_errors(USER, CLOSED, series(60 * block), 80, block=block, draws=10_000)
    assert np.mean(abs(errors) < 1.96 * stated) >= 0.87  # 0.95 less three standard errors
    assert 0.75 < root_mean_square(errors) / root_mean_square(stated) < 1.25


def test_the_error_falls_as_the_root_of_the_draws():
    few, many = (split_errors(USER, CLOSED, series(100), 40, draws=n)[0] for n in (5000, 320_000))
    assert 5 < root_mean_square(few) / root_mean_square(many) < 13


def test_with_few_draws_the_stated_error_includes_the_bias():
    errors, stated = split_errors(USER, CLOSED, series(10_000), 40, draws=1000)
    assert errors.mean() < -0.5 * errors.std()
    assert 0.5 < root_mean_square(errors) / root_mean_square(stated) < 1.5


@pytest.mark.parametrize("name", ["given initial", "AR among Normals", "shared source"])
def test_gaps_and_sequences_by_simulation(name, simd):
    closed, rng = EXACT_MODELS[name], rng_for(name)
    z, _ = simulate(closed, 200, rng)
    z[rng.random(200) < 0.2] = np.nan
    user = rewritten(closed, as_markov)
    errors, stated = split_errors(user, closed, z, 1, [150, 1, 49], block=4, draws=200_000)
    assert abs(errors[0]) < 4 * stated[0] < 1


def test_a_threshold_model_agrees_with_the_reference_estimator():
    model = h4m.Model([threshold_ar(), ar(0.7, 1.0)], chain(0.2))
    z, _ = model.sample(90, random_state=0)
    options = {"block": 3, "draws": 50_000, "random_state": 0}
    found, stated = model.split_loglik(z, return_stderr=True, **options)
    assert abs(found - reference.split_loglik(model, z, **options)) < 4 * 2**0.5 * stated < 0.5


def test_only_users_sources_are_simulated():
    z = series(100)
    found = CLOSED.split_loglik(z, draws=100, random_state=0, return_stderr=True)
    assert found == (CLOSED.split_loglik(z), 0.0)
    assert USER.split_loglik(z, return_stderr=True) == (USER.split_loglik(z), 0.0)


def test_the_seed_fixes_the_answer():
    def answer(seed):
        return USER.split_loglik(series(100), draws=1000, random_state=seed)

    assert answer(1) == answer(1) != answer(2)
    assert answer(np.random.default_rng(1)) == answer(np.random.default_rng(1))
    assert answer(None) != answer(None)


def test_the_thread_count_does_not_matter(monkeypatch):
    source, draws, answers = SOURCES["threshold"], draws_of("threshold"), []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        total = USER.split_loglik(series(100), draws=2_500_000, random_state=0, return_stderr=True)
        average = h4m.ergodic_average(source, draws, series(3000), method="direct")
        answers.append([*total, *average])
    assert answers[0] == answers[1]


@pytest.mark.parametrize("unit", [1e-12, 1e9])
def test_the_units_do_not_matter(unit):
    scaled = h4m.Model([ar(0.9, 0.0, unit), ar(0.7, 1.5 * unit, 0.8 * unit)], CLOSED.transition)
    z, options = series(100), {"draws": 10_000, "random_state": 0, "return_stderr": True}
    found, stated = rewritten(scaled).split_loglik(unit * z, **options)
    assert_allclose(
        [found + 100 * np.log(unit), stated], USER.split_loglik(z, **options), atol=1e-6
    )


def test_the_draws_are_not_kept():
    def peak(draws):
        tracemalloc.start()
        SOURCES["linear"].invariant_density([0.0], draws=draws, random_state=0)
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    peak(100)  # compiling takes memory too
    assert peak(2_000_000) < peak(200_000) + 1_000_000


@pytest.mark.parametrize("draws", [0, -5, 2.5, "many"])
def test_a_bad_number_of_draws_is_refused(draws):
    with pytest.raises(ValueError, match="draws"):
        USER.split_loglik(series(100), draws=draws)
    with pytest.raises(ValueError, match="draws"):
        SOURCES["linear"].invariant_density([0.0], draws=draws)


GRID = {"a[0]": [0.5, 0.9, 0.95], "sd[1]": [0.3, 0.6], "transition[0,1]": [0.2, 0.6]}


@pytest.mark.parametrize("draws", [None, 2000])
def test_the_surface_holds_the_split_likelihood_of_each_combination(draws):
    z, lengths, options = series(300), [200, 100], {"block": 3, "draws": draws, "random_state": 4}
    axes, surface, best = h4m.split_surface(USER, z, GRID, lengths, **options)
    assert list(axes) == list(GRID)
    assert surface.shape == (3, 2, 2)
    for place in np.ndindex(surface.shape):
        model = USER.replace({name: GRID[name][at] for name, at in zip(GRID, place, strict=True)})
        assert_allclose(surface[place], model.split_loglik(z, lengths, **options), rtol=1e-13)
    assert_allclose(best.split_loglik(z, lengths, **options), surface.max(), rtol=1e-13)
    for name, values in GRID.items():
        assert_array_equal(axes[name], values)


def test_the_surface_simulates_each_distinct_source_once(monkeypatch):
    runs, run = [], tabulated.MonteCarlo
    monkeypatch.setattr(tabulated, "MonteCarlo", lambda *args: runs.append(args) or run(*args))
    h4m.split_surface(USER, series(100), GRID, draws=1000)
    assert len(runs) == 3 + 2


def test_common_random_numbers_make_the_surface_smooth():
    z, grid = series(300), {"a[0]": np.linspace(0.88, 0.92, 21)}
    exact, noisy = (h4m.split_surface(USER, z, grid, draws=n).loglik for n in (None, 5000))
    _, stated = USER.split_loglik(z, draws=5000, random_state=0, return_stderr=True)
    assert abs(np.diff(noisy - exact, 2)).max() < 0.05 * stated


def test_the_surface_of_built_in_sources_peaks_at_the_truth():
    grid = {"coef[0,1]": [0.7, 0.9, 0.98], "intercept[1]": [0.0, CLOSED.sources[1].intercept, 1.0]}
    assert h4m.split_surface(CLOSED, series(3000), grid).best.sources == CLOSED.sources


@pytest.mark.parametrize(
    ("grid", "message"),
    [({}, "grid"), ({"a[0]": []}, "grid|a\\[0\\]"), ({"b[0]": [0.1]}, "b\\[0\\]")],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises(ValueError, match=message):
        h4m.split_surface(USER, series(100), grid)
