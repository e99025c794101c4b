import numpy as np
import pytest

from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.search.boundary import boundary_check
from boxrl.search.extrema import extrema_of, refine_extrema, sample_box
from boxrl.search.ranges import RangeSearch
from tests.models import build, layered, mlp, node
from tests.search.problems import linear, opaque, pose, total


def bowl(centre):
    nodes = [node("Sub", ["x", "c"], ["d"]), node("Mul", ["d", "d"], ["s"]), node("ReduceSum", ["s"], ["y"])]
    return build(nodes, {"x": (1, len(centre))}, weights={"c": np.float32(centre)})


def ranges(model, lower, upper, cases=None, work=3e5):
    search = RangeSearch(model, lower, upper, np.random.default_rng(0), Deadline(), cases)
    while work > 0 and not search.settled:
        work -= search.step().work
    return search


@pytest.mark.parametrize("wrap", [lambda proto: proto, opaque], ids=["exact", "differences"])
def test_lbfgsb_reaches_an_interior_extremum_that_samples_miss(wrap):
    centre = [0.3, -0.2, 0.6, 0.1, -0.7, 0.45]
    model, lower, upper = load_model(wrap(bowl(centre))), np.full(6, -1.0), np.full(6, 1.0)
    sampled = extrema_of(sample_box(model, lower, upper, 120, "mdu", np.random.default_rng(0), Deadline()))
    refined = refine_extrema(model, lower, upper, sampled, Deadline())
    assert sampled.lower[0] > 0.05
    assert refined.lower[0] < 1e-4
    assert refined.lower_at[0] == pytest.approx(centre, abs=0.01)
    assert refined.upper[0] > sampled.upper[0]
    assert model.replay(refined.upper_at[0]) == pytest.approx(refined.upper)


def test_refining_at_the_deadline_keeps_the_samples():
    model, lower, upper = load_model(mlp([3, 8, 2])), np.zeros(3), np.ones(3)
    sampled = extrema_of(sample_box(model, lower, upper, 20, "mdu", np.random.default_rng(0), Deadline()))
    assert (refine_extrema(model, lower, upper, sampled, Deadline(0)).lower == sampled.lower).all()


@pytest.mark.parametrize(
    ("assertion", "answer"),
    [
        ("(>= Y_0 0.9)", "sat"),
        ("(>= Y_0 1)", "sat"),
        ("(> Y_0 1)", "unsat"),
        ("(>= Y_1 Y_0)", "unsat"),
        ("(or (>= Y_0 5) (<= Y_1 -2.5))", "sat"),
        ("(<= (+ Y_0 X_1) 1.9)", "unsat"),
        ("(<= (+ Y_0 X_1) 2.1)", "sat"),
    ],
)
def test_the_boundary_check_tells_a_reachable_violation_from_one_out_of_range(assertion, answer):
    formula = pose(mlp([2, 2]), 2, 3, assertion).prop.formula
    assert boundary_check(formula, np.array([0, -3]), np.array([1, -2]), Deadline()) == answer


@pytest.mark.parametrize("outputs", [1, 1000])
def test_ranges_of_a_linear_map_are_attained(outputs):
    weights = np.random.default_rng(0).normal(size=(40, outputs)).astype(np.float32)
    model = load_model(layered([(weights, np.zeros(outputs))]))
    found = ranges(model, -np.ones((1, 40)), np.ones((1, 40)), work=2e4 + 2e3 * outputs).extrema
    assert found.upper == pytest.approx(np.abs(weights).sum(axis=0), rel=1e-4)
    assert found.lower == pytest.approx(-found.upper, rel=1e-4)
    assert model.replay(found.lower_at[-1])[-1] == pytest.approx(found.lower[-1], rel=1e-4)


@pytest.mark.parametrize("wrap", [lambda proto: proto, opaque], ids=["exact", "black box"])
def test_ranges_respect_side_constraints(wrap):
    problem = pose(wrap(linear([1, 2, 3])), 0, 1, f"(<= {total(range(3))} 1.5)", "(>= Y_0 100)")
    (cases,) = problem.cases()
    found = ranges(problem.model, cases.inner_lower, cases.inner_upper, cases).extrema
    assert 3.95 < found.upper[0] <= 4
    assert found.upper_at[0].sum() <= 1.5


def test_ranges_meet_equalities_among_inputs():
    problem = pose(linear(np.arange(10)), 0, 1, f"(= {total(range(10))} 1)", "(>= Y_0 100)")
    (cases,) = problem.cases()
    found = ranges(problem.model, cases.inner_lower, cases.inner_upper, cases).extrema
    assert 8.5 < found.upper[0] <= 9
    assert found.upper_at[0].sum() == found.lower_at[0].sum() == 1


def test_ranges_take_suggestions_and_settle():
    model = load_model(bowl([0.123, 0.456]))
    search = RangeSearch(model, -np.ones((1, 2)), np.ones((1, 2)), np.random.default_rng(0), Deadline())
    assert search.extrema is None
    search.suggest(np.array([[0.123, 0.456]]))
    assert search.extrema.lower[0] == 0
    assert ranges(model, -np.ones((1, 2)), np.ones((1, 2)), work=3e6).settled
