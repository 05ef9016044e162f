"""Log-likelihoods computed by A. Lewis's Matlab code IRMRS (arXiv:1906.07957)."""

import numpy as np
import pytest
from helpers import chain
from numpy.testing import assert_allclose

import h4m_fast as h4m
from h4m_fast import reference

pytestmark = pytest.mark.parametrize(
    ("file", "second_source", "expected"),
    [
        ("arar_500.csv", h4m.AR(0.9, 0.15, 0.19), -414.20091530591253),
        ("ariid_2000.csv", h4m.Normal(1.5, 1.0), -2476.7318752409456),
    ],
    ids=["two AR", "AR and Normal"],
)


@pytest.fixture
def model(second_source):
    return h4m.Model([h4m.AR(0.9, 0.0, 0.19), second_source], chain(0.08))


@pytest.fixture
def z(shared, file):
    return np.loadtxt(shared / "checks" / file)


def test_model(model, z, expected, simd):
    assert_allclose(model.loglik(z), expected, rtol=0, atol=1e-10 * len(z))


def test_reference(model, z, expected):
    assert_allclose(reference.loglik(model, z), expected, rtol=0, atol=1e-10 * len(z))
