"""Models and sources as values, simulation, and the forms that a series can take."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import MODELS, ar, chain, rng_for, simulate
from numpy.testing import assert_allclose, assert_array_equal

import _h4m_kernels
import h4m_fast as h4m
from h4m_fast import threads

PAIR = MODELS["two AR"]


def test_parameter_names():
    model = h4m.Model([h4m.AR(0.5, 1.0, 2.0), h4m.Normal(3.0, 4.0)], chain(0.25, 0.5))
    assert model.params == {
        "transition[0,0]": 0.75,
        "transition[0,1]": 0.25,
        "transition[1,0]": 0.5,
        "transition[1,1]": 0.5,
        "coef[0,1]": 0.5,
        "intercept[0]": 1.0,
        "variance[0]": 2.0,
        "mean[1]": 3.0,
        "variance[1]": 4.0,
    }
    assert_allclose(model.initial, [2 / 3, 1 / 3])
    assert (model.sources[0].mean, model.sources[0].stationary_variance) == (2.0, 2 / 0.75)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_copies_are_equal(model):
    namespace = {"Model": h4m.Model, "AR": h4m.AR, "Normal": h4m.Normal}
    copies = [model.replace(model.params), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    for other in [*copies, eval(repr(model), namespace)]:
        assert other == model
        assert hash(other) == hash(model)


def test_replace_changes_a_copy_and_keeps_rows_whole():
    model = MODELS["three Normals"]
    changed = model.replace({"transition[0,1]": 0.1, "transition[1,1]": 0.9, "mean[2]": 7})
    assert_allclose(changed.transition[:2], [[0.8, 0.1, 0.1], [0.05, 0.9, 0.05]])
    assert changed.sources[2].mean == 7
    assert changed != model == MODELS["three Normals"]
    assert_allclose(model.replace({"initial[0]": 0.2}).initial, [0.2, 0, 0.8])
    assert_allclose(PAIR.replace({"transition[0,1]": 0.35}).initial, [0.5, 0.5])


def test_values_are_immutable():
    transition = np.array(chain(0.2))
    model = h4m.Model(PAIR.sources, transition)
    transition[0] = 0.5
    assert model.transition[0, 1] == 0.2
    with pytest.raises(AttributeError, match="immutable"):
        model.sources[0].variance = 2.0
    with pytest.raises(ValueError, match="read-only"):
        model.transition[0, 0] = 0.5


def test_stationary_shares_of_awkward_chains():
    assert_allclose(h4m.Model(PAIR.sources, chain(1e-17, 3e-17)).stationary, [0.75, 0.25])
    fork = [[0.5, 0.1, 0.4], [0, 1, 0], [0, 0, 1]]
    model = h4m.Model([h4m.Normal()] * 3, fork, initial=[0.5, 0.5, 0])
    assert_allclose(model.stationary, [0, 0.6, 0.4])


def test_align_undoes_a_relabelling():
    model = MODELS["both shared"]
    assert model._relabelled(np.array([2, 3, 1, 0])).align(model).transition.tolist() == (
        model.transition.tolist()
    )


def test_samples_have_the_models_moments(simd):
    model = h4m.Model([ar(0.9, 0.0, 1.0), ar(-0.5, 3.0, 2.0)], chain(0.3, 0.6))
    z, regimes = model.sample(400_000, random_state=0)
    assert_allclose(regimes[1:][regimes[:-1] == 0].mean(), 0.3, atol=0.005)
    assert_allclose([z[regimes == 1].mean(), z[regimes == 1].std()], [3, 2], atol=0.03)
    # A source that returns continues from its own past.
    returns = np.flatnonzero((regimes[:-2] == 0) & (regimes[1:-1] == 1) & (regimes[2:] == 0))
    assert_allclose(np.corrcoef(z[returns], z[returns + 2])[0, 1], 0.81, atol=0.01)
    assert_array_equal(model.sample(50, random_state=1)[0], model.sample(50, random_state=1)[0])


def test_samples_respect_zeros_and_start_stationary():
    _, regimes = MODELS["shared in a cycle"].sample(99, random_state=0)
    assert (np.diff(regimes) % 3 == 1).all()
    firsts = [ar(0.999, 5.0, 2.0).sample(1, random_state=seed)[0] for seed in range(2000)]
    assert_allclose([np.mean(firsts), np.std(firsts)], [5, 2], atol=0.15)
    assert PAIR.sample(0)[0].shape == (0,)


def test_every_form_of_a_series_gives_one_answer(tmp_path):
    z = np.rint(3 * simulate(PAIR, 300, rng_for("forms"))[0])
    np.save(tmp_path / "z.npy", z)
    forms = [z.tolist(), z[:, None], z.astype(np.int16), z.astype(">f4"), np.repeat(z, 2)[::2]]
    forms += [np.load(tmp_path / "z.npy", mmap_mode="r"), pd.Series(z), pd.DataFrame({"z": z})]
    assert {PAIR.loglik(form) for form in forms} == {PAIR.loglik(z)}
    z[5] = np.nan
    forms = [np.ma.array(np.nan_to_num(z), mask=np.isnan(z)), pd.Series(z).astype("Int64")]
    forms += [
        [None if np.isnan(value) else value for value in z],
        pd.DataFrame(z).astype("Float64"),
    ]
    assert {PAIR.loglik(form) for form in forms} == {PAIR.loglik(z)}


def test_pandas_keeps_its_index_and_sweeps_are_sequences():
    z = simulate(PAIR, 60, rng_for("pandas"))[0]
    series = pd.Series(z, pd.MultiIndex.from_product([["b", "a", "c"], range(20)]))
    assert PAIR.loglik(series) == PAIR.loglik(z, [20] * 3) != PAIR.loglik(z)
    for method in (PAIR.filter, PAIR.smooth, PAIR.decode):
        assert method(series).index.equals(series.index)
        assert_array_equal(method(series), method(z, [20] * 3))


def test_results_do_not_depend_on_the_threads(monkeypatch):
    z = PAIR.sample(600_000, random_state=0)[0]
    z[::1001], z[300_000] = np.nan, 40.0
    results = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        results.append(
            [PAIR.loglik(z), PAIR.split_loglik(z, block=6), PAIR.smooth(z), PAIR.decode(z)]
        )
    for one, many in zip(*results, strict=True):
        assert_array_equal(one, many)


def test_thread_count_honours_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_count() == 1


def test_import_is_light_and_the_build_can_be_forced(monkeypatch):
    monkeypatch.setenv("H4M_SIMD", "baseline")
    code = (
        "import sys, h4m_fast, _h4m_kernels; print(_h4m_kernels.active_name(), "
        "*{'scipy', 'pandas', 'sklearn', 'numba'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["baseline"]
    with pytest.raises(ImportError, match="this machine runs baseline"), _h4m_kernels.using("neon"):
        pass
