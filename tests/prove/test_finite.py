import numpy as np
import pytest

from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.options import Options
from boxrl.problem import Problem
from boxrl.prove.finite.cut import cut_at_truncations, read_positions
from boxrl.prove.finite.narrow import NarrowNetwork, NarrowPass
from boxrl.schedule import decide
from boxrl.spec.read import read_property
from tests.front.support import vnnlib
from tests.models import build, cnn, mlp, node

INT64, FLOAT = 7, 1


def looking_up(table, extra=(), result="picked"):
    """y = table[int(x0), int(x1)] + x2, through slices whose places no static graph can hold."""
    nodes = [
        node("Slice", ["x", "zero", "two"], ["both"]),
        node("Cast", ["both"], ["start"], to=INT64),
        node("Add", ["start", "one"], ["end"]),
        node("Slice", ["table", "start", "end"], ["cell"]),
        node("Reshape", ["cell", "one"], ["picked"]),
        node("Gather", ["x", "two"], ["x2"]),
        *extra,
        node("Add", [result, "x2"], ["y"]),
    ]
    weights = {"table": np.float32(table), "zero": [0], "one": [1], "two": [2]}
    return load_model(build(nodes, {"x": (3,)}, weights=weights))


def outcome(model, condition, box):
    problem = Problem(model, read_property(vnnlib(condition, box=box), "p"))
    return decide(problem, Options(search=False), Deadline(20))


@pytest.mark.parametrize("seed", range(8))
def test_a_table_is_proved_just_past_its_largest_entry_and_never_at_it(seed):
    rng = np.random.default_rng(seed)
    table = rng.uniform(1, 2, (4, 5)).astype(np.float32)
    table[(3, 4) if seed < 2 else (rng.integers(4), rng.integers(5))] = 2.5
    box = ((0, 3), (0.5, 4), (0, seed % 2))
    model, largest = looking_up(table), 2.5 + seed % 2
    assert outcome(model, f"(>= Y_0 {largest})", box).verdict != "holds"
    proof = outcome(model, f"(>= Y_0 {largest + 0.001})", box)
    assert (proof.verdict, proof.method) == ("holds", "bounds on each integer case")


def test_an_input_that_is_also_used_whole_keeps_its_fraction():
    extra = [node("Gather", ["x", "zero"], ["x0"]), node("Mul", ["picked", "x0"], ["scaled"])]
    model, box = looking_up([[0.0], [4.0], [0.0]], extra, "scaled"), ((0, 2), (0, 0), (0, 0))
    assert outcome(model, "(>= Y_0 7.99)", box).verdict != "holds"
    assert outcome(model, "(>= Y_0 8.01)", box).verdict == "holds"


@pytest.mark.parametrize("reader", ["the model", "the property"])
def test_cells_with_equal_entries_differ_to_whatever_reads_the_input(reader):
    extra = [node("Gather", ["x", "zero"], ["x0"]), node("Add", ["picked", "x0"], ["moved"])]
    model = looking_up(np.ones((5, 1)), *((extra, "moved") if reader == "the model" else ()))
    total, box = "Y_0" if reader == "the model" else "(+ Y_0 X_0)", ((0, 4.5), (0, 0), (0, 0))
    assert outcome(model, f"(= {total} 4.123046875)", box).verdict != "holds"
    assert outcome(model, f"(>= {total} 5.51)", box).verdict == "holds"


def test_inputs_that_only_the_front_reads_tell_no_cells_apart():
    back = cut_at_truncations(looking_up(np.ones((2, 2)))).back
    assert read_positions(back.graph).tolist() == [2, 3]


def test_rounding_after_the_truncation_is_left_to_the_bounds():
    extra = [node("Mul", ["picked", "picked"], ["squared"])]
    cut = cut_at_truncations(looking_up([[0.1]], extra, "squared"))
    assert [port.name for port in cut.front.outputs] == ["picked"]
    assert cut.positions.tolist() == [0, 1]


def test_a_cell_where_the_model_fails_is_not_proved():
    result = outcome(looking_up(np.ones((2, 2))), "(>= Y_0 5)", ((0, 2), (0, 1), (0, 0)))
    assert result.verdict == "unknown"
    assert "truncates its inputs to [2, 0]" in result.reason


def test_too_many_cells_are_refused():
    result = outcome(looking_up(np.ones((2, 2))), "(>= Y_0 5)", ((0, 2000), (0, 2000), (0, 0)))
    assert result.verdict == "unknown"
    assert "more than 1,048,576 cases" in result.reason


def gated(seed):
    """Products, a quotient and a maximum of a network's outputs, and whether the first one wins."""
    model = mlp([3, 12, 12, 4], seed=seed)
    model.graph.node[-1].output[0] = "logits"
    model.graph.node.extend(
        [
            node("Split", ["logits"], ["a", "b", "c", "d"], axis=1, num_outputs=4),
            node("ArgMax", ["logits"], ["best"], axis=1),
            node("Cast", ["best"], ["number"], to=FLOAT),
            node("Sub", ["a", "a"], ["nothing"]),
            node("Sign", ["number"], ["lost"]),
            node("Mul", ["a", "b"], ["product"]),
            node("Max", ["product", "c"], ["larger"]),
            node("Exp", ["d"], ["positive"]),
            node("Div", ["larger", "positive"], ["quotient"]),
            node("Concat", ["quotient", "lost", "number", "nothing"], ["y"], axis=1),
        ]
    )
    return model


NETWORKS = {
    "relu": lambda seed: mlp([4, 16, 16, 16, 16, 3], seed=seed),
    "tanh": lambda seed: mlp([4, 10, 10, 10, 3], "Tanh", seed),
    "leaky": lambda seed: mlp([4, 10, 10, 3], "LeakyRelu", seed, np.float64),
    "pooled": lambda seed: cnn(4, 1, seed=seed),
    "gated": gated,
}


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("radius", [0, 1e-3, 0.1])
def test_narrow_bounds_hold_what_onnxruntime_returns(kind, radius):
    for seed in range(4):
        model, rng = load_model(NETWORKS[kind](seed)), np.random.default_rng(seed)
        network = NarrowNetwork(model.graph, covers_model=True)
        centre = rng.normal(size=model.input_count)
        lower, upper = ((centre + side * radius).astype(np.float32).astype(float) for side in (-1, 1))
        corners = np.where(rng.random((64, len(centre))) < 0.5, lower, upper)
        y = np.array([model.replay(x) for x in (*corners, (lower + upper) / 2)])
        for onset in (0, 1e-3, np.inf):
            with np.errstate(all="ignore"):
                low, high = NarrowPass(network, onset, Deadline()).outputs(lower, upper)
            assert ((low <= y) & (y <= high)).all()


def test_rows_tame_the_growth_of_intervals():
    model = load_model(mlp([4, *[64] * 12, 2]))
    network, point = NarrowNetwork(model.graph, covers_model=True), np.ones(4)
    by_rows, by_intervals = (
        np.ptp(NarrowPass(network, o, Deadline()).outputs(point, point), axis=0) for o in (0, np.inf)
    )
    assert by_rows.max() < 1e-3 < 0.1 < by_intervals.min()


def test_whole_numbers_stay_exact_even_beside_a_tie_for_second_place():
    nodes = [
        node("ArgMax", ["x"], ["best"]),
        node("Cast", ["best"], ["number"], to=FLOAT),
        node("Equal", ["number", "label"], ["same"]),
        node("Cast", ["same"], ["y"], to=FLOAT),
    ]
    model = load_model(build(nodes, {"x": (3,)}, weights={"label": np.float32([1])}))
    centre, network = np.array([0.3, 2.1, 0.3]), NarrowNetwork(model.graph, covers_model=True)
    assert NarrowPass(network, 0, Deadline()).outputs(centre - 0.1, centre + 0.1) == (1, 1)


def test_a_sum_that_may_overflow_has_no_bounds():
    model = load_model(build([node("Add", ["x", "x"], ["z"]), node("Sub", ["z", "x"], ["y"])], {"x": (1,)}))
    point = np.array([3e38])
    with np.errstate(all="ignore"):
        assert (
            NarrowPass(NarrowNetwork(model.graph, covers_model=True), 0, Deadline()).outputs(point, point)
            is None
        )
