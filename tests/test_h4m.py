"""The H4M estimator: recovery of known parameters, constraints, and honesty."""

import numpy as np
import pandas as pd
import pytest
from helpers import ar, chain, rng_for, simulate
from numpy.testing import assert_allclose

import h4m_fast as h4m
from h4m_fast.errors import ConvergenceWarning, DegenerateRegimeWarning

PAPER = h4m.Model([ar(0.9), ar(0.9, 1.5)], chain(0.08))
Z = simulate(PAPER, 3000, rng_for("paper"))[0]


def traits(model):
    """Parameters that change simply with the units."""
    sources = [
        (s.mean, s.stationary_variance**0.5, *getattr(s, "coef", [0])) for s in model.sources
    ]
    return np.array(sources), model.transition


def assert_recovered(fitted, truth, atol):
    for found, expected in zip(traits(fitted), traits(truth), strict=True):
        assert_allclose(found, expected, rtol=0, atol=atol if found.shape[1] == 3 else atol / 4)


@pytest.mark.parametrize(
    "options", [{}, {"method": "split"}, {"method": "split", "block": 6}], ids=str
)
def test_recovers_the_papers_example(simd, options):
    # The least certain estimate, a mean by blocks of 2, has a standard error near 0.016.
    z = simulate(PAPER, 400_000, rng_for("recovery"))[0]
    estimator = h4m.H4M(**options).fit(z)
    assert estimator.converged_
    assert_recovered(estimator.model_, PAPER, 0.08)
    maximised = estimator.model_.split_loglik(z, block=options.get("block", 2)) if options else None
    assert_allclose(estimator.loglik_, maximised or estimator.score(z), rtol=1e-12)
    assert estimator.score(z) == estimator.model_.loglik(z)
    assert_allclose(estimator.bic(z) - estimator.aic(z), 8 * (np.log(len(z)) - 2))


SPARSE = np.array([[0.99, 0.01, 0.0], [0.05, 0.75, 0.2], [0.0, 0.2, 0.8]])
SPIKES = [[0.9, 0.05, 0.05], [0.5, 0.5, 0.0], [0.4, 0.0, 0.6]]
TRUTHS = {
    "only the memory differs": (h4m.Model([ar(-0.5), ar(0.8, 0.3)], chain(0.02)), {}),
    "only the spread differs": (
        h4m.Model([ar(0.3, 0, 0.5), ar(0.3, 0, 1.5)], chain(0.02)),
        {"sort": "variance"},
    ),
    "fast switching": (h4m.Model([ar(0.9), ar(0.7, 3.0)], chain(0.9, 0.7)), {}),
    "roles keep their order": (
        h4m.Model([h4m.Normal(3.0, 1.0), ar(0.9)], chain(0.3, 0.05)),
        {"order": [0, 1]},
    ),
    "two closed states": (
        h4m.Model([ar(0.6, 2.0, 0.5), ar(0.4, 0.0, 0.5)], SPARSE, shows=[0, 0, 1]),
        {"shows": [0, 0, 1], "allowed": SPARSE > 0},
    ),
    "a base with spikes and drops": (
        h4m.Model([ar(0.9, 0, 0.5), h4m.Normal(3.0, 0.5), h4m.Normal(-2.0, 0.3)], SPIKES),
        {"sources": [h4m.AR, h4m.Normal(2.0, 1.0), h4m.Normal]},
    ),
    "three by the split likelihood": (
        h4m.Model([ar(0.8, -3.0), ar(0.2, 0.0, 0.5), ar(0.5, 3.0)], np.eye(3) * 0.85 + 0.05),
        {"n_components": 3, "method": "split", "block": 4},
    ),
}


@pytest.mark.parametrize("name", TRUTHS)
def test_recovers_other_truths(name):
    truth, options = TRUTHS[name]
    estimator = h4m.H4M(**options).fit(simulate(truth, 40_000, rng_for(name))[0])
    assert estimator.converged_
    assert_recovered(estimator.model_, truth, 0.1)
    assert ((estimator.model_.transition > 0) <= options.get("allowed", True)).all()


def test_gaps_and_sequences():
    rng = rng_for("gaps")
    truth = h4m.Model(PAPER.sources, PAPER.transition, initial=[0.9, 0.1])
    z = np.concatenate([simulate(truth, 50, rng)[0] for _ in range(800)])
    z[rng.random(len(z)) < 0.1] = np.nan
    model = h4m.H4M(initial="estimate").fit(z, lengths=[50] * 800).model_
    assert_recovered(model, truth, 0.1)
    assert_allclose(model.initial, truth.initial, atol=0.05)


def test_a_regime_in_one_small_part_of_a_long_series():
    z = ar(0.5).sample(300_000, random_state=0)
    z[201_000:201_150] += 8
    assert_allclose(np.flatnonzero(h4m.H4M().fit(z).predict(z)), np.arange(201_000, 201_150))


def test_a_left_to_right_chain_estimates_its_start():
    z = ar(0.5).sample(2000, random_state=0) + np.repeat([4.0, 0.0], [700, 1300])
    estimator = h4m.H4M(allowed=[[True, True], [False, True]]).fit(z)
    assert estimator.model_.transition[1, 0] == 0
    assert_allclose(estimator.predict(z), np.repeat([0, 1], [700, 1300]))


@pytest.mark.parametrize("method", ["mle", "split"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(method, scale, offset):
    sources, transition = traits(h4m.H4M(method=method).fit(Z * scale + offset).model_)
    expected = traits(h4m.H4M(method=method).fit(Z).model_)
    assert_allclose((sources - [offset, 0, 0]) / [scale, scale, 1], expected[0], atol=1e-3)
    assert_allclose(transition, expected[1], atol=1e-4)


def test_far_levels_keep_their_widths():
    truth = h4m.Model([ar(0.5), ar(0.5, 1e6, 0.7)], chain(0.6))
    assert_recovered(h4m.H4M().fit(simulate(truth, 8000, rng_for("far"))[0]).model_, truth, 0.1)


def test_fixed_and_shared():
    ties = ["variance", ("transition[0,1]", "transition[1,0]")]
    estimator = h4m.H4M(fixed={"coef[1,1]": 0.85, "intercept[0]": 0.0}, shared=ties).fit(Z)
    params = estimator.model_.params
    assert (params["coef[1,1]"], params["intercept[0]"]) == (0.85, 0.0)
    assert params["variance[0]"] == params["variance[1]"]
    assert params["transition[0,1]"] == params["transition[1,0]"]
    assert estimator.n_parameters_ == 4
    for name in ("coef[0,1]", "intercept[1]"):
        for step in (-1e-3, 1e-3):
            assert (
                estimator.model_.replace({name: params[name] + step}).loglik(Z) < estimator.loglik_
            )


def test_init_is_the_only_start_and_keeps_its_order():
    swapped = h4m.Model(PAPER.sources[::-1], PAPER.transition)
    assert_allclose(h4m.H4M(init=swapped).fit(Z).loglik_, h4m.H4M().fit(Z).loglik_, atol=1e-4)
    assert h4m.H4M(init=swapped).fit(Z).model_.sources[0].mean > 1


def test_probabilities_near_zero_do_not_pass_for_convergence():
    # Here the likelihood rises with the leave probabilities, but not with their logarithms.
    sources = [ar(0.9), ar(0.7, 2.0)]
    z = h4m.Model(sources, chain(0.08)).sample(5000, random_state=0)[0]
    revived = h4m.H4M(method="split", init=h4m.Model(sources, chain(1e-7))).fit(z)
    assert_allclose(revived.loglik_, h4m.H4M(method="split").fit(z).loglik_, atol=1e-3)
    ends = [h4m.Model(PAPER.sources, PAPER.transition, initial=row) for row in np.eye(2)]
    first, second = (h4m.H4M(init=end, initial="estimate").fit(Z).loglik_ for end in ends)
    assert_allclose(first, second, atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_finds_rare_brief_bursts(seed):
    truth = h4m.Model([ar(-0.5), ar(0.9, 0.5)], chain(0.002, 0.35))
    z = truth.sample(100_000, random_state=seed)[0]
    assert h4m.H4M().fit(z).loglik_ > truth.loglik(z)


def test_screening_keeps_the_start_that_only_the_full_likelihood_favours():
    # On this series' excerpt, the best few split optima all have one source with a negative coef.
    z = PAPER.sample(20_000, random_state=20_008)[0]
    found, from_truth = (h4m.H4M(method="split", init=init).fit(z) for init in (None, PAPER))
    assert_allclose(found.loglik_, from_truth.loglik_, atol=0.01)


def test_the_iteration_limit_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        estimator = h4m.H4M(n_iter=2).fit(Z)
    assert (estimator.converged_, estimator.n_iter_) == (False, 2)


def test_the_penalty_stops_a_collapse():
    z = np.append(Z, 50.0)
    start = h4m.Model([ar(0.9), h4m.Normal(50.0, 1e-12)], chain(1e-3, 0.9))
    with pytest.warns(DegenerateRegimeWarning, match="source 1"):
        stuck = h4m.H4M(init=start).fit(z)
    assert stuck.converged_
    assert 1e-6 < stuck.model_.sources[1].variance < 1e-3


@pytest.mark.parametrize(
    ("file", "rows", "best"),
    [
        ("ion-channel/patch_real_liverpool.csv", slice(5000), 3940.51),
        ("ion-channel/nanopore_real_nist_excerpt.csv", slice(5000), -16279.52),
        ("ion-channel/semisynthetic_1channel_noisy.csv", slice(5000), -3040.92),
        ("eeg/seizure_siena_pn00_4_excerpt.csv", slice(4000, 8000), -16535.58),
        ("electricity/aemo_sa_daily.csv", slice(1857), -7032.01),
    ],
)
def test_reaches_the_best_known_optimum_on_real_series(shared, file, rows, best):
    estimator = h4m.H4M().fit(pd.read_csv(shared / "data" / file).iloc[rows, 1])
    assert estimator.converged_
    assert estimator.loglik_ > best - 0.5
