"""Leaving out the neurons that are zero on a whole batch changes no plane."""

import numpy as np
import pytest

from boxrl.network.model import load_model
from boxrl.prove.build import build_circuit
from boxrl.prove.enclosure import both_sides
from boxrl.prove.root import by_intervals
from boxrl.prove.rounding import SINGLE
from boxrl.prove.thinning import Thinned
from tests.models import layered
from tests.prove.planting import pose


@pytest.mark.parametrize("shift", [0, -50])  # the second leaves a layer with no neuron at all
def test_the_planes_are_those_of_the_whole_circuit(shift):
    rng = np.random.default_rng(0)
    shapes = [(3, 12, 0), (12, 12, shift), (12, 12, 0), (12, 2, 0)]
    model = load_model(layered([(rng.normal(size=(n, m)), rng.normal(size=m) + s) for n, m, s in shapes]))
    (cases,) = pose(model, np.zeros(3), np.ones(3), ["(>= Y_0 Y_1)"]).cases()
    lower = rng.random((10, 3)) / 5
    whole = by_intervals(
        build_circuit(model.graph, cases, SINGLE, covers_model=True), {0: lower}, {0: lower + 0.2}
    )
    assert Thinned.fits(whole)
    thinned = Thinned(whole)
    for k, layer in whole.circuit.layers.items():
        thinned.begin(k)
        rows = both_sides(*np.divmod(np.arange(10 * layer.size), layer.size), whole.centre)
        for ours, theirs in zip(
            thinned.view.neuron_planes(k, *rows), whole.neuron_planes(k, *rows), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
        thinned.settle(k)
    assert thinned.view.tables[2].shape[2] < (1 if shift else 12)
