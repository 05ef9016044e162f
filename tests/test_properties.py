"""Identities that hold for every model and series, and need no oracle."""

import numpy as np
from helpers import ar, assert_best_path, assert_loglik, assert_probabilities, simulate
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import h4m_fast as h4m
from h4m_fast import reference

repeatable = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    # One build serves all of a test's examples, so `simd` needs no reset between them.
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)

means, widths = st.floats(-3, 3), st.floats(0.3, 3)
normals = st.builds(h4m.Normal, means, widths)
ars = st.builds(ar, st.floats(-0.95, 0.99), means, widths)
source_lists = st.one_of(
    st.lists(ars, min_size=2, max_size=2),
    st.tuples(ars, normals).flatmap(st.permutations),
    st.tuples(ars | normals, normals, normals).flatmap(st.permutations),
)


@st.composite
def cases(draw):
    """A model that the exact recursion covers, and a series with a few gaps and far samples."""
    sources = draw(source_lists)
    shows = [*range(len(sources)), *draw(st.lists(st.integers(0, len(sources) - 1), max_size=1))]
    K, rng = len(shows), np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    allowed = (rng.random((K, K)) < 0.7) | np.roll(np.eye(K, dtype=bool), 1, axis=1)
    weights = rng.uniform(0.1, 1, (K, K)) * allowed + draw(st.sampled_from([0, 5, 500])) * np.eye(K)
    model = h4m.Model(
        sources,
        weights / weights.sum(axis=1, keepdims=True),
        initial=rng.dirichlet(np.ones(K)) if draw(st.booleans()) else None,
        shows=shows,
    )
    z, _ = simulate(model, draw(st.integers(2, 40) | st.integers(1000, 4000)), rng)
    z[rng.choice(len(z), draw(st.integers(0, 2)))] += 25.0
    z[1:][rng.random(len(z) - 1) < draw(st.sampled_from([0.0, 0.1]))] = np.nan
    return model, z


def assert_same_inference(model, z, other, other_z, order, log_jacobian=0.0):
    """Check that regime k of `other` behaves as regime order[k] of `model`."""
    assert_loglik(other.loglik(other_z) + log_jacobian, model.loglik(z), len(z))
    split = other.split_loglik(other_z, block=3) + log_jacobian
    assert_loglik(split, model.split_loglik(z, block=3), len(z))
    assert_probabilities(other.filter(other_z), model.filter(z)[:, order])
    assert_probabilities(other.smooth(other_z), model.smooth(z)[:, order])
    best = reference.path_logprob(model, z, model.decode(z))
    assert_best_path(model, z, order[other.decode(other_z)], best)


@repeatable
@given(cases())
def test_rows_are_probabilities_that_agree_at_the_end(simd, case):
    model, z = case
    filtered, smoothed = model.filter(z), model.smooth(z)
    for rows in filtered, smoothed:
        assert rows.min() >= 0
        assert_allclose(rows.sum(axis=1), 1.0, rtol=0, atol=1e-12)
    assert_probabilities(smoothed[-1], filtered[-1])


@repeatable
@given(cases(), st.data())
def test_filter_never_looks_ahead(simd, case, data):
    model, z = case
    stop = data.draw(st.integers(1, len(z) - 1))
    assert_probabilities(model.filter(z[:stop]), model.filter(z)[:stop])


@repeatable
@given(cases(), st.data())
def test_sequences_are_independent(simd, case, data):
    model, z = case
    cut = data.draw(st.integers(1, len(z) - 1))
    z[cut] = 0.5  # so that neither part is wholly unobserved
    parts, lengths = (z[:cut], z[cut:]), [cut, len(z) - cut]
    for total in model.loglik, model.split_loglik:
        assert_loglik(total(z, lengths), sum(map(total, parts)), len(z))
    for rows in model.filter, model.smooth:
        assert_probabilities(rows(z, lengths), np.vstack([rows(part) for part in parts]))
    best = sum(reference.path_logprob(model, part, model.decode(part)) for part in parts)
    assert_best_path(model, z, model.decode(z, lengths), best, lengths)


@repeatable
@given(cases(), st.data())
def test_relabelling_commutes(simd, case, data):
    model, z = case
    order = np.array(data.draw(st.permutations(range(len(model.transition)))))
    source_order = data.draw(st.permutations(range(len(model.sources))))
    relabelled = h4m.Model(
        [model.sources[index] for index in source_order],
        model.transition[np.ix_(order, order)],
        initial=model.initial[order],
        shows=[source_order.index(model.shows[regime]) for regime in order],
    )
    assert_same_inference(model, z, relabelled, z, order)


@repeatable
@given(cases(), st.sampled_from([1e-12, -1e-3, -1.0, 7.0, 1e12]), st.floats(-100, 100))
def test_change_of_units_commutes(simd, case, scale, offset):
    model, z = case

    def convert(source):
        mean, variance = scale * (source.mean + offset), scale**2 * source.variance
        if isinstance(source, h4m.Normal):
            return h4m.Normal(mean, variance)
        return h4m.AR(source.coef, mean * (1 - source.coef[0]), variance)

    sources = [convert(source) for source in model.sources]
    converted = h4m.Model(sources, model.transition, initial=model.initial, shows=model.shows)
    log_jacobian = np.isfinite(z).sum() * np.log(abs(scale))
    order = np.arange(len(model.transition))
    assert_same_inference(model, z, converted, scale * (z + offset), order, log_jacobian)
