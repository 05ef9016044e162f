"""Sources written as a user would. Numba takes a second over each pair of functions: share them."""

import math

import h4m_fast as h4m


def linear_mean(x, p):
    return p[0] * x + p[1]


def threshold_mean(x, p):
    return p[0] * x if x < p[2] else p[1] * x + p[3]


def constant_sd(x, p):
    return p[-1]


def arch_sd(x, p):
    return math.sqrt(p[2] + p[3] * x * x)


def gaussian_step(x, p, rng):
    return rng.normal(p[0] * x + p[1], p[2])


def gaussian_logpdf(x, x_next, p):
    return -0.5 * ((x_next - p[0] * x - p[1]) / p[2]) ** 2 - math.log(p[2] * math.sqrt(2 * math.pi))


def laplace_step(x, p, rng):
    return rng.laplace(p[0] * x, p[1])


def laplace_logpdf(x, x_next, p):
    return -abs(x_next - p[0] * x) / p[1] - math.log(2 * p[1])


def gamma_step(x, p, rng):
    return rng.gamma(p[2], (p[0] * x + p[1]) / p[2])


def gamma_logpdf(x, x_next, p):
    rate = p[2] / (p[0] * x + p[1])
    return p[2] * math.log(rate * x_next) - math.log(x_next) - rate * x_next - math.lgamma(p[2])


def _linear_params(ar):
    return {"a": float(ar.coef[0]), "c": ar.intercept, "sd": math.sqrt(ar.variance)}


def as_nonlinear(ar):
    return h4m.NonlinearAR(linear_mean, constant_sd, _linear_params(ar), start=ar.mean)


def as_markov(ar):
    return h4m.Markov(gaussian_step, gaussian_logpdf, _linear_params(ar), start=ar.mean)


def rewritten(model, write=as_nonlinear, only=None):
    """The same model, with its AR sources (or `only` those at some places) as user functions."""
    sources = [
        write(source) if isinstance(source, h4m.AR) and (only is None or at in only) else source
        for at, source in enumerate(model.sources)
    ]
    return h4m.Model(sources, model.transition, initial=model.initial, shows=model.shows)


def threshold_ar(below=0.7, above=-0.4, threshold=0.3, jump=0.5, sd=0.6):
    params = {"below": below, "above": above, "threshold": threshold, "jump": jump, "sd": sd}
    return h4m.NonlinearAR(threshold_mean, constant_sd, params)


def arch_ar(a=0.5, c=0.0, base=0.4, gain=0.1):
    return h4m.NonlinearAR(linear_mean, arch_sd, {"a": a, "c": c, "base": base, "gain": gain})


def laplace_ar(a=0.6, scale=0.5):
    return h4m.Markov(laplace_step, laplace_logpdf, {"a": a, "scale": scale})


def gamma_ar(a=0.5, c=1.0, shape=8.0):
    """A positive source whose mean, given x, is a x + c."""
    params = {"a": a, "c": c, "shape": shape}
    return h4m.Markov(gamma_step, gamma_logpdf, params, start=1.0, support=(0.0, math.inf))
