import numpy as np
import pytest

from boxrl.network.graph import Graph, placeholder
from boxrl.network.ops.affine import Dense
from boxrl.prove.links import OperatorLink
from boxrl.prove.rounding import DOUBLE, SINGLE, Arithmetic


def merged(weight):
    source = placeholder((len(weight),), SINGLE)
    arithmetic = Arithmetic.of(SINGLE, True, 2, weight.size)
    return OperatorLink(Graph([source], [Dense(weight)(source)]), (0,), arithmetic).as_matrices()


@pytest.mark.parametrize("shape", [(1, 25_000), (3, 1024), (200, 1700), (5, 300)])
def test_backward_sums_stay_within_the_allowance(shape):
    rng = np.random.default_rng(0)
    weight = rng.uniform(0.5, 1, shape).astype(SINGLE)
    # After a large first term, float32 loses each of the small ones that it adds singly.
    rows = np.vstack([rng.normal(size=shape[1]), np.r_[2.0**25, np.ones(shape[1] - 1)]]).astype(SINGLE)
    link = merged(weight)
    (pulled,) = link.pull(rows)
    assert pulled.dtype == SINGLE
    error = np.abs(pulled - rows.astype(DOUBLE) @ weight.T)
    assert (error <= link.own_error * (np.abs(rows) @ weight.T)).all()


def test_noise_does_not_grow_with_the_neurons_that_one_input_feeds():
    def noise(neurons):
        ones = np.ones((1, neurons), SINGLE)
        return merged(ones).noise([ones[:, :1]], ones)[0].max()

    assert noise(25_000) < 1.1 * noise(128)
