"""`Model` against the sum over every regime path."""

from functools import cache

import numpy as np
import pytest
from helpers import (
    EXACT_MODELS,
    LAYOUTS,
    MODELS,
    assert_best_path,
    assert_loglik,
    assert_probabilities,
    rng_for,
    short_answers,
    short_series,
    simulate,
)

from h4m_fast import reference

pytestmark = pytest.mark.usefixtures("simd")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", EXACT_MODELS)
def test_exact_inference(name, layout):
    model, z, lengths = short_series(name, layout)
    expected = short_answers(name, layout)
    assert_loglik(model.loglik(z, lengths), expected.loglik, len(z))
    assert_probabilities(model.filter(z, lengths), expected.filter)
    assert_probabilities(model.smooth(z, lengths), expected.smooth)
    assert_best_path(model, z, model.decode(z, lengths), expected.best, lengths)


@cache
def short_split(name, layout, block):
    return reference.split_loglik(*short_series(name, layout), block=block)


@pytest.mark.parametrize("block", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_split_loglik(name, block):
    for layout in LAYOUTS:
        model, z, lengths = short_series(name, layout)
        actual = model.split_loglik(z, lengths, block=block)
        assert_loglik(actual, short_split(name, layout, block), len(z))


@pytest.mark.parametrize("name", MODELS)
def test_one_block_gives_the_exact_likelihood(name):
    model, z, _ = short_series(name, "plain")
    expected = short_answers(name, "plain").loglik
    assert_loglik(model.split_loglik(z, block=len(z)), expected, len(z))
    assert_loglik(model.split_loglik(z, block=len(z) + 1), expected, len(z))


@cache
def many_blocks(name, block, far):
    """Enough blocks to fill the lanes several times, some of them short or with gaps."""
    model, lengths, rng = MODELS[name], [701, 3, 296], rng_for(f"{name}, {block}, {far}")
    z, _ = simulate(model, sum(lengths), rng)
    z[rng.choice(len(z), 4)] = np.nan
    z[100:120] = np.nan
    z[rng.choice(len(z), 10)] += far * rng.choice([-1, 1], 10)
    z[400:420] = far
    return model, z, lengths, reference.split_loglik(model, z, lengths, block=block)


@pytest.mark.parametrize("far", [0.0, 30.0, 1e6])
@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("two AR", 2),
        ("two AR", 8),
        ("long memory", 5),
        ("far apart", 4),
        ("left to right", 6),
        ("alternating", 3),
        ("shared source", 4),
        ("three Normals", 3),
        ("three AR", 4),
        ("four AR", 3),
    ],
)
def test_split_loglik_of_many_blocks(name, block, far):
    model, z, lengths, expected = many_blocks(name, block, far)
    assert_loglik(model.split_loglik(z, lengths, block=block), expected, len(z))
