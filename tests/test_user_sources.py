"""NonlinearAR and Markov as values: names, copies, compiling, and errors in the functions."""

import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import ar, chain
from numba.core import event
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm
from user_sources import (
    as_markov,
    as_nonlinear,
    constant_sd,
    gamma_ar,
    gaussian_logpdf,
    gaussian_step,
    laplace_ar,
    laplace_step,
    linear_mean,
    threshold_ar,
)

import h4m_fast as h4m
from h4m_fast.errors import ModelError, SourceError

LINEAR = {"a": 0.5, "c": 0.0, "sd": 1.0}
Z = np.array([0.1, -0.4, 1.2, np.nan, 0.8, 2.0])


def with_an_ar(source):
    return h4m.Model([source, ar(0.6, 1.0)], chain(0.2))


def test_a_model_names_the_parameters_by_source():
    model = h4m.Model([ar(0.6), laplace_ar(0.6, 0.5)], chain(0.2))
    assert (model.params["a[1]"], model.params["scale[1]"]) == (0.6, 0.5)
    assert model.replace({"scale[1]": 2.0}).sources[1] == laplace_ar(0.6, 2.0)
    assert model.sources[1] == laplace_ar(0.6, 0.5) != laplace_ar(0.6, 2.0)


def test_a_source_keeps_its_own_parameters():
    params = dict(LINEAR)
    source = h4m.NonlinearAR(linear_mean, constant_sd, params)
    params["a"] = source.params["a"] = 0.9
    assert source.params == LINEAR
    assert (source.mean_fn, source.sd_fn) == (linear_mean, constant_sd)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": 1.0}, "step must be a function"),
        ({"params": [0.5, 0.0, 1.0]}, "params"),
        ({"params": LINEAR | {"sd": np.nan}}, "sd"),
        ({"bounds": {"b": (0, 1)}}, "bounds"),
        ({"bounds": {"a": (1, 0)}}, "bounds of a"),
        ({"bounds": {"a": (0.6, 1)}}, "outside its bounds"),
        ({"support": (1, 2)}, "outside the support"),
        ({"support": 3}, "support"),
    ],
)
def test_bad_arguments_are_refused(changes, message):
    arguments = {"step": gaussian_step, "logpdf": gaussian_logpdf, "params": LINEAR}
    with pytest.raises(ModelError, match=message):
        h4m.Markov(**arguments | changes)


@pytest.mark.parametrize("write", [as_nonlinear, as_markov])
def test_samples_have_the_sources_law_from_the_first_one(write):
    source = write(ar(0.8, 3.0, 2.0))
    x = source.sample(50_000, random_state=0)
    assert_array_equal(x, source.sample(50_000, random_state=0))
    assert kstest(x[1:] - 0.8 * x[:-1], norm(0.6, 1.2).cdf).pvalue > 1e-3
    firsts = [source.sample(1, random_state=seed)[0] for seed in range(300)]
    assert kstest(firsts, norm(3.0, 2.0).cdf).pvalue > 1e-3


def test_a_hidden_source_keeps_running_in_a_models_samples():
    model = h4m.Model([as_nonlinear(ar(0.8)), h4m.Normal(5.0)], chain(1.0), initial=[1.0, 0.0])
    x = model.sample(40_000, random_state=0)[0][::2]
    assert_allclose(np.corrcoef(x[1:], x[:-1])[0, 1], 0.8**2, atol=0.022)  # 4 standard errors


@pytest.mark.parametrize("source", [threshold_ar(), gamma_ar()], ids=["NonlinearAR", "Markov"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_model_can_be_copied_and_pickled(source, clone):
    model = with_an_ar(source)
    expected = model.loglik(Z)
    assert clone(model) == model
    assert clone(model).loglik(Z) == expected


def test_lambdas_and_closures_unpickle_in_another_process():
    sd = 0.8
    source = h4m.NonlinearAR(
        lambda x, p: p[0] * x, lambda x, p: sd, {"a": 0.6}, bounds={"a": (0, 0.9)}, start=1.0
    )
    code = (
        "import pickle, sys; s = pickle.load(sys.stdin.buffer);"
        "print(s.stationary_variance, *s.bounds['a'], s.start)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(source))
    assert_allclose(list(map(float, printed.split())), [1.0, 0.0, 0.9, 1.0], rtol=1e-8)


@pytest.mark.parametrize("write", [as_nonlinear, as_markov])
def test_new_parameter_values_compile_nothing(write):
    def use(source):
        model = with_an_ar(source)
        model.sample(10), model.smooth(Z), model.split_loglik(Z, block=3, draws=100)
        for method in ("fast", "direct"):
            h4m.ergodic_average(source, np.arange(9.0)[::2], [0.0], method=method)

    use(write(ar(0.5)))
    with event.install_recorder("numba:compile") as recorder:
        use(write(ar(-0.3, 2.0, 0.5)))
        use(write(ar(0.5)).replace({"a": 0, "sd": 2}))
        use(pickle.loads(pickle.dumps(write(ar(0.2)))))
    assert not recorder.buffer


def test_nothing_imports_numba_until_a_source_is_used():
    code = (
        "import sys, h4m_fast as h4m;"
        "source = h4m.NonlinearAR(min, max, {'a': 0.5}); h4m.AR(0.5).invariant_density([0.0]);"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.call([sys.executable, "-c", code]) == 0


def scipy_mean(x, p):
    return norm.cdf(x)


def one_argument(x):
    return 1.0


def reads_too_far(x, p):
    return p[7]


def unnormalised(x, x_next, p):
    return -0.5 * ((x_next - p[0] * x) / p[2]) ** 2


def signed_sd(x, p):
    return 1.0 + p[2] * x


def root_mean(x, p):
    return math.sqrt(x)


def nonlinear(mean_fn=linear_mean, sd_fn=constant_sd, **changes):
    return h4m.NonlinearAR(mean_fn, sd_fn, LINEAR | changes)


# Each source, with the function that its error must name and the cause.
FAULTS = {
    "not compilable": (nonlinear(scipy_mean), "scipy_mean", "cannot compile"),
    "wrong arguments": (nonlinear(sd_fn=one_argument), "one_argument", "2 arguments"),
    "too few parameters": (nonlinear(reads_too_far), "reads_too_far", "end of p"),
    "explosive": (nonlinear(a=1.5), "linear_mean", "diverges"),
    "slowly explosive": (nonlinear(a=1.01), "linear_mean", "diverges"),
    "random walk": (nonlinear(a=1.0), "linear_mean", "diverges"),
    "explosive step": (laplace_ar(a=-2.0), laplace_step.__name__, "diverges"),
    "negative sd": (nonlinear(sd=-1.0), "constant_sd", "negative"),
    "zero sd": (nonlinear(sd=0.0), "constant_sd", "zero"),
    "sometimes negative sd": (nonlinear(sd_fn=signed_sd), "signed_sd", "negative"),
    "NaN mean": (nonlinear(root_mean), "root_mean", "nan"),
    "unnormalised": (h4m.Markov(gaussian_step, unnormalised, LINEAR), "unnormalised", "integrate"),
}
USES = {
    "invariant_density": lambda source: source.invariant_density([0.0]),
    "sample": lambda source: source.sample(5),
    "loglik": lambda source: with_an_ar(source).loglik(Z),
    "simulation": lambda source: with_an_ar(source).split_loglik(Z, draws=1000),
}


@pytest.mark.parametrize(
    ("fault", "use"),
    [(fault, "invariant_density") for fault in FAULTS]
    + [(fault, use) for fault in ("explosive", "unnormalised") for use in list(USES)[1:]],
)
def test_a_fault_gets_a_short_error_with_the_function_and_the_cause(fault, use):
    source, function, cause = FAULTS[fault]
    with pytest.raises(SourceError) as caught:
        USES[use](source)
    message = str(caught.value)
    assert function in message
    assert cause in message
    assert len(message) < 320
    assert "\n" not in message


@pytest.mark.parametrize("method", ["fast", "direct"])
def test_an_average_refuses_a_negative_sd(method):
    with pytest.raises(SourceError, match=r"constant_sd.*negative"):
        h4m.ergodic_average(nonlinear(sd=-1.0), [0.0, 1.0], [0.0], method=method)
