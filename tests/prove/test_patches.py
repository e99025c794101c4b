import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxrl.network.model import load_model
from boxrl.problem import Problem
from boxrl.prove import enclosure, frames, patches
from boxrl.prove.build import build_circuit
from boxrl.prove.enclosure import both_sides
from boxrl.prove.root import by_intervals
from boxrl.prove.rounding import DOUBLE, SINGLE
from boxrl.spec.read import read_property
from tests.front.support import run_model, vnnlib
from tests.models import build, node


class Net:
    """A random network, grown block by block. A tensor is its name and its shape without the batch."""

    def __init__(self, seed, shape):
        self.rng, self.shape = np.random.default_rng(seed), shape
        self.rank, self.nodes, self.weights = len(shape) - 1, [], {}
        self.tip = "x", shape

    def op(self, kind, *operands, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights[f"w{len(self.weights)}"] = operand
            names.append(operand if isinstance(operand, str) else f"w{len(self.weights) - 1}")
        self.nodes.append(node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def numbers(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def sizes(self, least, most, each=1):
        return self.rng.integers(least, most + 1, each * self.rank)

    def convolve(self, tensor, channels, kernel, strides, pads, dilations=1, groups=1):
        name, shape = tensor
        kernel, strides, dilations = (np.broadcast_to(a, self.rank) for a in (kernel, strides, dilations))
        pads = np.broadcast_to(pads, 2 * self.rank)
        space = (
            shape[1:] + pads[: self.rank] + pads[self.rank :] - (kernel - 1) * dilations - 1
        ) // strides + 1
        if space.min() < 1:
            return tensor
        weight = self.numbers(channels, shape[0] // groups, *kernel)
        weight /= np.float32(np.sqrt(weight[0].size))
        geometry = {"strides": strides.tolist(), "pads": pads.tolist(), "dilations": dilations.tolist()}
        result = self.op("Conv", name, weight, self.numbers(channels) / 4, group=groups, **geometry)
        return result, (channels, *space.tolist())

    def bend(self, tensor):
        return self.op(self.rng.choice(["Relu", "Relu", "Tanh", "LeakyRelu"]), tensor[0]), tensor[1]

    def conv(self):
        groups = int(self.rng.choice([g for g in (1, 2, self.tip[1][0]) if self.tip[1][0] % g == 0]))
        geometry = self.sizes(1, 3), self.sizes(1, 2), self.sizes(0, 3, each=2), self.sizes(1, 2)
        return self.convolve(self.tip, groups * int(self.rng.integers(1, 3)), *geometry, groups)

    def activation(self):
        return self.bend(self.conv())

    def residual(self):
        channels, stride = self.tip[1][0], self.sizes(1, 2)
        inner = self.convolve(self.bend(self.convolve(self.tip, 3, 3, stride, 1)), channels, 3, 1, 1)
        shortcut = self.convolve(self.tip, channels, 1, stride, 0) if stride.max() > 1 else self.tip
        return self.op("Add", inner[0], shortcut[0]), inner[1]

    def pad(self):
        (name, shape), pads = self.tip, self.sizes(0, 2, each=2)
        before, after = pads[: self.rank], pads[self.rank :]
        mode = self.rng.choice(["constant", "constant", "constant", "edge"])
        name = self.op("Pad", name, np.r_[0, 0, before, 0, 0, after], mode=mode)
        return name, (shape[0], *(shape[1:] + before + after).tolist())

    def crop(self):
        (name, shape), step = self.tip, int(self.rng.choice([1, 1, 2]))
        axis = int(self.rng.integers(len(shape)))
        if shape[axis] < 2:
            return self.tip
        name = self.op("Slice", name, *(np.array([n]) for n in (1, shape[axis], axis + 1, step)))
        return name, (*shape[:axis], len(range(1, shape[axis], step)), *shape[axis + 1 :])

    def pool(self):
        name, shape = self.tip
        kind, twos = self.rng.choice(["AveragePool", "AveragePool", "MaxPool"]), [2] * self.rank
        pad = int(self.rng.integers(2)) if min(shape[1:]) > 1 else 1
        name = self.op(kind, name, kernel_shape=twos, strides=twos, pads=[pad] * 2 * self.rank)
        return name, (shape[0], *(n // 2 + pad for n in shape[1:]))

    def scale(self):
        name, shape = self.tip
        varied = shape if self.rng.random() < 0.2 else (shape[0], *(1,) * self.rank)
        factors = self.numbers(*varied)
        name = self.op(self.rng.choice(["Mul", "Div"]), name, factors + np.sign(factors))
        return self.op("Add", name, self.numbers(*shape) / 4), shape

    def concat(self):
        other, (name, shape) = self.bend(self.convolve(self.tip, 2, 3, 1, 1)), self.tip
        return self.op("Concat", other[0], name, axis=1), (shape[0] + 2, *shape[1:])

    def transpose(self):
        name, shape = self.tip
        return self.op("Transpose", name, perm=[0, 1, *range(self.rank + 1, 1, -1)]), (
            shape[0],
            *shape[:0:-1],
        )

    def grown(self, blocks):
        for block in blocks:
            self.tip = getattr(self, block)()
        self.tip = self.convolve(self.tip, 2, 3, 1, 1)
        return self

    def model(self, activation):
        last = node(activation, [self.tip[0]], ["y"])
        return build([*self.nodes, last], {"x": (1, *self.shape)}, weights=self.weights)

    def root(self, work):
        """Interval bounds, on a box in which a few inputs are pinned."""
        size = int(np.prod(self.shape))
        lower = self.rng.integers(-64, 64, size) / 64
        self.box = lower, lower + self.rng.choice([0, 1, 2, 3, 4], size) / 32
        model = load_model(self.model("Relu"))
        text = vnnlib("(>= Y_0 1)", box=list(zip(*self.box, strict=True)), outputs=model.output_count)
        (cases,) = Problem(model, read_property(text, "p")).cases()
        circuit = build_circuit(model.graph, cases, work, covers_model=True)
        return by_intervals(circuit, *({0: ends[:, circuit.free]} for ends in (cases.lower, cases.upper)))


BLOCKS = (
    ["activation"] * 3 + ["residual"] * 2 + ["conv", "pad", "crop", "pool", "scale", "concat", "transpose"]
)
SHAPES = [(2, 11, 9), (1, 8, 13), (4, 6, 6), (2, 30), (1, 5, 4, 6)]
NETS = st.builds(
    lambda seed, shape, blocks: Net(seed, shape).grown(blocks),
    st.integers(0, 10**6),
    st.sampled_from(SHAPES),
    st.lists(st.sampled_from(BLOCKS), min_size=2, max_size=5),
)


@pytest.fixture(autouse=True, scope="module")
def windows_on_small_maps():
    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setattr(enclosure, "CHEAPEST_LOCAL_ROW", 0)
        patch.setattr(patches, "WORTHWHILE_SHARE", np.inf)
        patch.setattr("boxrl.prove.build.MERGE_BUDGET", 0)
        yield


def all_rows(root, k):
    neurons = np.arange(root.circuit.layers[k].size)
    return both_sides(np.zeros_like(neurons), neurons, root.centre)


def local_bounds(root, k):
    rows = all_rows(root, k)
    bounds = np.full(len(rows[0]), np.nan)
    for chunk in root.bound_chunks(k, rows[1]):
        bounds[chunk] = root.neuron_bounds(k, *(column[chunk] for column in rows))
    return bounds


def assert_as_dense(root, tolerance):
    for k in root.circuit.layers:
        rows = all_rows(root, k)
        expected = root.minimum(root.neuron_planes(k, *rows), rows[0])
        np.testing.assert_allclose(local_bounds(root, k), expected, atol=tolerance * np.abs(expected).max())


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    NETS, st.sampled_from([(SINGLE, 1e-5), (DOUBLE, 1e-13)]), st.sampled_from([frames.FULLEST_WINDOW, np.inf])
)
def test_windows_give_the_bounds_of_dense_rows(net, precision, fullest):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "FULLEST_WINDOW", fullest)
        patch.setattr(patches, "FULLEST_WINDOW", fullest)
        assert_as_dense(net.root(precision[0]), precision[1])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(NETS)
def test_bounds_enclose_what_onnxruntime_computes(net):
    root = net.root(SINGLE)
    k = root.circuit.last - 1
    bounds = local_bounds(root, k).reshape(-1, 2)
    # The corners at which some of the planes are least come nearest to their bounds.
    rows = [column[:: len(column) // 6 + 1] for column in all_rows(root, k)]
    points = np.tile(net.box[0], (len(rows[0]), 1))
    points[:, root.circuit.free] = root.worst_points(root.neuron_planes(k, *rows), rows[0])
    for point in points.clip(*net.box).astype(np.float32):
        values = run_model(net.model("Identity"), {"x": point.reshape(1, *net.shape)})[0].ravel()
        assert (bounds[:, 0] <= values).all()
        assert (values <= -bounds[:, 1]).all()


@pytest.mark.parametrize("block", ["residual", "conv", "pad", "crop", "pool", "scale", "concat"])
def test_rows_reach_the_inputs_as_windows(block):
    roots = [Net(seed, (2, 24, 24)).grown(["activation", block]).root(SINGLE) for seed in range(4)]
    routes = [patches.find_route(root.circuit, root.circuit.last - 1) for root in roots]
    assert any(route and route.dense_from == 0 for route in routes)


def test_rows_turn_dense_once_their_windows_fill_the_map():
    net = Net(0, (2, 8, 8))
    for _ in range(6):
        net.tip = net.bend(net.convolve(net.tip, 2, 3, 1, 1))
    root = net.grown([]).root(SINGLE)
    assert 0 < patches.find_route(root.circuit, 7).dense_from < 6
    assert_as_dense(root, 1e-5)


def test_a_pad_that_repeats_the_edge_adds_up_its_copies():
    net = Net(0, (2, 12, 12))
    name, _ = net.bend(net.convolve(net.tip, 2, 3, 1, 1))
    net.tip = net.op("Pad", name, np.array([0, 0, 1, 1] * 2), mode="edge"), (2, 14, 14)
    assert_as_dense(net.grown([]).root(DOUBLE), 1e-13)


def test_a_shortcut_between_convolutions_ends_at_the_border():
    net = Net(0, (2, 10, 10))
    inner = net.convolve(net.tip, 1, 3, 1, 1)  # too small to become a layer of its own
    total = net.op("Add", inner[0], net.convolve(inner, 1, 3, 1, 1)[0])
    net.tip = net.bend((total, inner[1]))
    assert_as_dense(net.grown([]).root(DOUBLE), 1e-13)


def test_the_work_of_a_row_does_not_grow_with_the_map():
    def costs(side):
        net = Net(0, (1, side, side))
        net.tip = net.bend(net.convolve(net.tip, 8, 3, 1, 1))
        root = net.grown([]).root(SINGLE)
        return root.bound_cost(2), root.circuit.cost[2]

    (small, small_dense), (large, large_dense) = costs(10), costs(30)
    assert large == small < small_dense < large_dense / 8
