"""What the schedule relies on."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import boxrl
from boxrl.deadline import Deadline
from boxrl.errors import OutOfTime
from boxrl.network.model import load_model
from boxrl.network.ports import Port
from boxrl.problem import Problem
from boxrl.search.lattice import Lattice
from boxrl.search.linear_region import LinearRegions
from boxrl.search.objective import Objective
from boxrl.search.portfolio import Search
from boxrl.search.region import Region
from boxrl.search.spread import far_apart
from boxrl.spec.read import read_property
from tests.models import build, cnn, mlp, node
from tests.search.problems import begin, distance_to, hunt, linear, opaque, pose, vnnlib, with_input_type


def spend(search, work):
    steps = []
    while work > 0:
        steps.append(search.step())
        work -= steps[-1].work
    return steps


def test_the_first_step_imports_nothing_heavy(tmp_path):
    proto = mlp([30, 16, 2])
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    (tmp_path / "p.vnnlib").write_bytes(vnnlib(proto, 0, 1, "(>= Y_0 100)"))
    script = """
import sys, numpy
from boxrl.deadline import Deadline
from boxrl.network.model import load_model
from boxrl.search.portfolio import Search
from boxrl.spec.read import read_property
from boxrl.spec.split import split_cases
model = load_model(sys.argv[1] + "/m.onnx")
(cases,) = split_cases(read_property(open(sys.argv[1] + "/p.vnnlib", "rb").read(), "p"), model.inputs)
before, search = set(sys.modules), Search(model, cases, numpy.random.default_rng(0), Deadline())
heavy = lambda: sorted({"onnx", "scipy", "z3", "highspy", "numpy.ma"} & set(sys.modules) - before)
search.step(), print(heavy()), search.step(), search.step(), print("scipy" in heavy())
"""
    run = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert run.stdout.split() == ["[]", "False"]


def test_a_seed_fixes_the_witness_even_on_a_model_that_has_been_used():
    problem = pose(distance_to([0.3, 0.6, 0.1]), 0, 1, "(<= Y_0 0.0001)")
    first, again, other = (hunt(problem, seed=seed).x for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("wrap", [lambda proto: proto, opaque], ids=["graph", "black box"])
def test_a_long_search_uses_every_method_and_reports_its_closest_point(wrap):
    problem = pose(wrap(distance_to(np.linspace(0.1, 0.9, 14))), 0, 1, "(<= Y_0 -1)")
    search = begin(problem)
    steps = spend(search, 1.7e6)
    assert {step.method for step in steps} >= {"exploration", "linear programs", "L-BFGS-B", "corner flips"}
    assert all(step.candidates is None and 0 < step.work < 1e5 for step in steps)
    point, margin = search.closest
    assert margin == search.margins.min() == pytest.approx(problem.model.replay(point)[0] + 1)
    assert margin < 1.01


def test_a_near_miss_promises_more_than_a_far_one():
    near, far = (begin(pose(linear([1, 1]), 0, 1, f"(>= Y_0 {limit})")) for limit in (2.001, 10))
    spend(near, 5e4), spend(far, 5e4)
    assert near.promise > 0.5 > 0.1 > far.promise


def test_the_boundary_check_lowers_the_promise_of_a_case_out_of_range():
    search = begin(pose(linear([1, 1]), 0, 1, "(>= Y_0 2.001)"))
    spend(search, 1e5)
    before = search.promise
    spend(search, 3e5)
    assert search.promise < 0.6 * before


def test_no_point_is_offered_twice():
    search = begin(pose(with_input_type(linear([1, 1]), np.int32), 0, 9, "(>= Y_0 3)"))
    offered = []
    while not search.exhausted:
        if (candidates := search.step().candidates) is not None:
            offered += map(tuple, candidates)
    assert sorted(offered) == [(a, b) for a in range(10) for b in range(10) if a + b >= 3]


@pytest.mark.parametrize("upper", [1, 1 + 2**-18])
def test_a_small_finite_region_is_exhausted(upper):
    problem = pose(linear([1, 1]), 1, upper, "(>= Y_0 3)")
    search = begin(problem)
    assert not hunt(problem, 1e5, search=search)
    assert search.exhausted
    assert search.closest[0].tolist() == [upper, upper]


def test_proved_cases_get_no_more_effort():
    problem = pose(distance_to([0.123456]), 0, 1, "(or (<= Y_0 0.0000001) (>= Y_0 5))")
    search = begin(problem)
    search.restrict(np.array([[False, False]]))
    assert search.exhausted
    assert search.step().candidates is None


def test_extrema_of_one_property_start_another_warm():
    proto = distance_to([0.31, 0.62, 0.17, 0.73, 0.44, 0.29])
    earlier = begin(pose(proto, 0, 1, "(< Y_0 0)"))
    spend(earlier, 2e5)
    problem = pose(proto, 0, 1, "(<= Y_0 0.0001)")
    assert not hunt(problem, work=1)
    assert hunt(problem, work=1, search=begin(problem, starts=earlier.extrema))


def test_outputs_that_are_not_finite_are_no_candidates():
    proto = build([node("Log", ["x"], ["y"])], {"x": (1, 2)})
    search = begin(pose(proto, -1, 0, "(<= Y_0 -200)"))
    assert all(step.candidates is None for step in spend(search, 1e5))


def test_the_deadline_stops_a_step():
    problem, deadline = pose(mlp([3, 8, 1]), 0, 1, "(>= Y_0 100)"), Deadline()
    search = Search(problem.model, next(problem.cases()), np.random.default_rng(0), deadline)
    spend(search, 2e4)
    deadline.cancel()
    with pytest.raises(OutOfTime):
        search.step()


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_count_gives_counterexamples_that_are_far_apart(jobs):
    proto = distance_to([0.5, 0.5, 0.5])
    prop = vnnlib(proto, 0, 1, "(<= 0.3 Y_0 0.3001)")
    result = boxrl.check(proto, prop, count=6, proof=False, jobs=jobs)
    points = [found.inputs["x"].ravel() for found in result.counterexamples]
    assert len(points) == 6
    assert pdist(points).min() > 0.1


def test_far_apart_ignores_units_and_repeats():
    points = np.array([[0, 0], [0, 0], [1e6, 0], [9e5, 1e-3], [1e5, 0]])
    assert far_apart(points, 2) == [0, 3]
    assert sorted(far_apart(points, 9)) == [0, 2, 3, 4]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.data(), st.lists(st.sampled_from(["f2", "f4", "f8", "i1", "i8", "?"]), min_size=1, max_size=3))
def test_points_lie_in_their_box_and_in_their_types(data, types):
    def limits(dtype):
        if dtype.kind == "f":
            return st.floats(allow_nan=False, allow_infinity=False, width=8 * dtype.itemsize)
        return st.integers(0, 1) if dtype.kind == "b" else st.integers(-128, 127)

    ports = [Port(str(i), (1,), np.dtype(name)) for i, name in enumerate(types)]
    sides = np.clip([[data.draw(limits(port.dtype)) for port in ports] for _ in range(2)], -1e300, 1e300)
    lower, upper = np.sort(sides, axis=0).astype(float)
    region, boxes = Region(ports, lower[None], upper[None]), np.zeros(50, int)
    with np.errstate(all="ignore"):
        placed = region.place(boxes, np.random.default_rng(0).random((50, region.size)).round(1))
        wild = region.snap(boxes, placed * np.resize([np.nan, np.inf, -3, 0.7], (50, 1)))
        lattice = Lattice(region, whole_numbers=False)
    batches = [placed, wild] + (
        [lattice.points(np.arange(50) % lattice.size)[1]] if lattice.size < 1e9 else []
    )
    for x in (region.expand(boxes, points) for points in batches):
        assert ((lower <= x) & (x <= upper)).all()
        assert all(
            (column.astype(port.dtype) == column).all() for port, column in zip(ports, x.T, strict=True)
        )


def test_slopes_of_polynomial_rows_match_finite_differences():
    problem = pose(mlp([2, 2]), -1, 1, "(<= (+ (* X_0 X_0 Y_1) (* 3 X_1)) Y_0)", "(>= (* Y_0 Y_1) X_0)")
    objective, rng = Objective(next(problem.cases())), np.random.default_rng(0)
    x, y, dx, dy, weights = rng.normal(size=(5, 1, 2))
    by_y, by_x = objective.slopes(weights, x, y)
    ahead, behind = (
        weights @ objective.excess(np.zeros(1, int), x + h * dx, y + h * dy) for h in (1e-6, -1e-6)
    )
    assert (by_x * dx + by_y * dy).sum() == pytest.approx((ahead - behind).item() / 2e-6)


@pytest.mark.parametrize(
    ("proto", "always_bends"), [(mlp([4, 12, 12, 2], "LeakyRelu"), True), (cnn(4, 1), False)]
)
def test_the_network_is_linear_up_to_its_regions_walls_and_no_further(proto, always_bends):
    graph, rng = load_model(proto).graph, np.random.default_rng(0)
    x, direction = rng.normal(size=(2, graph.inputs[0].size))
    normals, room = LinearRegions(graph).walls(x, direction[None])
    reach = (room[normals[:, 0] > 0] / normals[normals[:, 0] > 0, 0]).min()
    values = graph.trace(x + np.array([[0], [0.5], [1], [1.5]]) * reach * direction)
    bends = sum(np.abs(np.diff(value, 2, axis=0)).reshape(2, -1).sum(axis=1) for value in values.values())
    assert reach > 0
    assert bends[0] < 1e-9
    assert bends[1] > 1e-9 or not always_bends  # a pool has walls between its losers too


@pytest.mark.parametrize("seed", range(5))
def test_every_acas_xu_counterexample_is_found_with_little_work(benchmarks, seed):
    folder = benchmarks / "acasxu"
    rows = csv.DictReader((folder / "expected.csv").read_text().splitlines())
    for row in (row for row in rows if row["expected"] == "sat"):
        prop = read_property((folder / row["vnnlib"]).read_bytes(), row["vnnlib"])
        assert hunt(Problem(load_model(folder / row["onnx"]), prop), 3e5, seed), row
