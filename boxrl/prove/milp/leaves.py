"""One subproblem's whole relaxation as a linear program, for where gradient steps find no multipliers.

HiGHS only suggests. Its multipliers steer one backward pass, whose rounding is allowed for like any other's.
"""

from typing import NamedTuple

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.enclosure import Enclosure, choose_lines
from boxrl.prove.frontier import Batch, layered, select
from boxrl.prove.goal import Goal
from boxrl.prove.parts import OFFSET, OFFSET_CHANGE, SLOPE, SLOPE_CHANGE
from boxrl.prove.rounding import DOUBLE
from boxrl.spec.cases import Cases

MOST_NUMBERS = 1 << 22  # variables times neurons
MOST_ITERATIONS = 5000
# Microseconds: before a program's first iteration, for one that may stand in for tuning, and for all such.
SOLVER_WORK, CHEAP_WORK, ROUND_WORK = 900.0, 10_000, 200_000
TOLERANCE = 1e-9


class Leaf(NamedTuple):
    is_refuted: bool
    work: float
    point: Array | None = None  # in the free inputs, where the relaxation meets the rows best
    # For each neuron, over all layers side by side: by how much the relaxation errs there, past its noise.
    # None if no split would help.
    errors: Array | None = None


class _Block(NamedTuple):
    """Constraints `forms @ (variables, 1) <= 0`, each with `factors` times one neuron in it."""

    layer: int
    neurons: Array
    factors: Array
    forms: Array


def solve_leaves(
    root: Enclosure, cases: Cases, batch: Batch, stuck: Array, can_split: Array, deadline: Deadline
) -> dict[int, Leaf]:
    """Programs for the stuck subproblems, up to one that stays so, and then for those that need them.

    Where one closes what tuning could not, tuning is failing on the whole batch, which is marked for it.
    """
    leaves, work = {}, 0.0
    for row in np.argsort(~stuck, kind="stable").tolist():
        if not stuck[row] and (work > ROUND_WORK or not batch["needs program"][row]):
            continue
        one = select(batch, slice(row, row + 1))
        goal = Goal(cases, one["box"], root.within(layered(one, "lower"), layered(one, "upper")))
        leaf = leaves[row] = solve_leaf(goal, np.unique(cases.members[one["case"]]), can_split[row], deadline)
        work += leaf.work
        if stuck[row] and leaf.is_refuted:
            batch["needs program"] |= leaf.work < CHEAP_WORK
        elif stuck[row] and leaf.errors is None:
            break
    return leaves


def solve_leaf(goal: Goal, rows: Array, can_split: Array, deadline: Deadline) -> Leaf:
    """Try to refute that all `rows` are met in the goal's one subproblem."""
    enclosure = goal.enclosure
    program = _Program(enclosure)
    if program.size * enclosure.circuit.neurons > MOST_NUMBERS:
        return Leaf(False, 0.0)
    on_rows = goal.rows[rows].astype(DOUBLE) @ program.carry().T
    on_rows[:, -1] -= goal.limits[0, rows]
    values, multipliers, work = _least_violation(
        np.vstack([on_rows, *(block.forms for block in program.blocks)]), deadline
    )
    work += program.size * enclosure.circuit.cost[-1]
    if values is None:
        return Leaf(False, work)
    multipliers /= max(multipliers[: len(rows)].max(), 1e-6 * multipliers.max(), 1e-300)
    if _bound(goal, rows, multipliers[: len(rows)], program.pushes(multipliers[len(rows) :])) > 0:
        return Leaf(True, work)
    point = enclosure.centre[0] + enclosure.radius[0] * values[: enclosure.centre.shape[1]]
    errors = np.where(can_split, np.fmax(program.errors(np.append(values, 1)), 0), 0)
    return Leaf(False, work, point, errors if errors.any() else None)


def _is_hinge(enclosure: Enclosure, k: int) -> Array:
    least, most = enclosure.circuit.layers[k].free_slopes
    return np.asarray((enclosure.lower[k][0] < 0) & (enclosure.upper[k][0] > 0) & (most > least))


class _Program:
    """Variables lie in [-1, 1]: the inputs, and each bent result's depth under its upper line."""

    def __init__(self, enclosure: Enclosure) -> None:
        self._enclosure = enclosure
        self._bent = {
            k: np.flatnonzero(layer.bent(enclosure.lower[k], enclosure.upper[k]))
            for k, layer in enclosure.circuit.layers.items()
        }
        self.size = enclosure.centre.shape[1] + sum(map(len, self._bent.values()))
        self.blocks: list[_Block] = []
        # Affine forms are (variables + 1, neurons), with the constant last.
        self._neurons: dict[int, Array] = {}
        self._lines: dict[int, Array] = {}

    def carry(self) -> Array:
        """Gather every layer's constraints, and return the forms of the property's terms."""
        enclosure, start = self._enclosure, self._enclosure.centre.shape[1]
        results = {0: np.eye(self.size + 1, start) * enclosure.radius}
        results[0][-1] = enclosure.centre
        for k, layer in enclosure.circuit.layers.items():
            neurons = self._neurons[k] = np.array(layer.link.push([results[j] for j in layer.link.sources]))
            neurons[-1] += layer.link.bias
            table, bent, noise = (
                enclosure.tables[k][:, 0].astype(DOUBLE),
                self._bent[k],
                enclosure.noise[k][0],
            )
            lower, upper = enclosure.lower[k][0] - noise, enclosure.upper[k][0] + noise
            for sign, ends in ((-1, lower), (1, upper)):
                self._add(k, np.arange(layer.size), np.full(layer.size, sign), -sign * ends, 0.0)
            is_hinge = _is_hinge(enclosure, k)[bent]
            tilts = np.where(
                is_hinge, layer.free_slopes[:, bent] - table[SLOPE, bent], table[SLOPE_CHANGE, bent]
            )
            depths = table[OFFSET_CHANGE].copy()
            depths[bent] += (
                np.minimum(tilts * lower[bent], tilts * upper[bent]).max(axis=0).clip(max=0) * ~is_hinge
            )
            drops = np.zeros_like(neurons)
            drops[-1], drops[start + np.arange(len(bent)), bent] = depths / 2, depths[bent] / 2
            start += len(bent)
            for tilt, wanted in zip(tilts, (np.ones_like(is_hinge), is_hinge), strict=True):
                chosen = bent[wanted]
                self._add(k, chosen, tilt[wanted], table[OFFSET_CHANGE, chosen], drops[:, chosen])
            lines = self._lines[k] = neurons * table[SLOPE] + drops
            lines[-1] += table[OFFSET]
            results[k] = layer.gather(lines)
        return np.asarray(results[enclosure.circuit.last])

    def _add(self, k: int, neurons: Array, factors: Array, constants: Array, most: Array | float) -> None:
        """`factors * neurons + constants <= most`, except where the variables' own limits ensure it."""
        forms = self._neurons[k][:, neurons] * factors - most
        forms[-1] += constants
        kept = np.abs(forms[:-1]).sum(axis=0) + forms[-1] > 0
        self.blocks.append(_Block(k, neurons[kept], factors[kept], forms[:, kept].T))

    def pushes(self, multipliers: Array) -> dict[int, Array]:
        """What the constraints add to each neuron's coefficient."""
        pushes = {k: np.zeros(layer.size) for k, layer in self._enclosure.circuit.layers.items()}
        parts = np.split(multipliers, np.cumsum([len(block.neurons) for block in self.blocks]))
        for block, part in zip(self.blocks, parts, strict=False):
            pushes[block.layer][block.neurons] += part * block.factors
        return pushes

    def errors(self, values: Array) -> Array:
        enclosure, errors = self._enclosure, []
        for k, layer in enclosure.circuit.layers.items():
            at = (values @ self._neurons[k])[None]
            error = np.abs(layer.gather((values @ self._lines[k])[None]) - layer.image(at, at)[0])
            errors.append(layer.spread(error)[0] - 8 * enclosure.noise[k][0])
        return np.concatenate(errors)


def _least_violation(forms: Array, deadline: Deadline) -> tuple[Array | None, Array, float]:
    """The variables that make the largest scaled form least, the forms' multipliers, and the work."""
    import highspy

    scales = np.abs(forms).sum(axis=1) + 1e-300
    if not np.isfinite(scales).all():
        return None, scales, 0.0
    count, size = forms.shape
    matrix = forms / scales[:, None]
    limits = -matrix[:, -1]
    matrix[:, -1] = -1
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("primal_feasibility_tolerance", TOLERANCE)
    solver.setOptionValue("dual_feasibility_tolerance", TOLERANCE)
    solver.setOptionValue("simplex_iteration_limit", MOST_ITERATIONS)
    solver.setOptionValue("time_limit", min(deadline.remaining, 1e6))
    ends = np.append(np.ones(size - 1), 2)
    solver.addVars(size, -ends, ends)
    solver.changeColCost(size - 1, 1.0)
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(count))
    solver.addRows(count, np.full(count, -np.inf), limits, len(rows), starts, columns, matrix[rows, columns])
    solver.run()
    deadline.check()
    work = SOLVER_WORK + len(rows) * (0.2 + 0.004 * solver.getInfo().simplex_iteration_count)
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        return None, scales, work
    solution = solver.getSolution()
    return np.array(solution.col_value[:-1]), np.maximum(-np.array(solution.row_dual), 0) / scales, work


def _bound(goal: Goal, rows: Array, weights: Array, pushes: dict[int, Array]) -> float:
    """A bound on a mixture of the rows that holds for any weights up to 1, and any pushes."""
    enclosure, owners = goal.enclosure, np.zeros(1, int)
    arithmetic = enclosure.circuit.arithmetic

    def choose(k: int, coefficients: Array) -> tuple[Array, Array]:
        """Come as near to the wanted coefficient as a line can, and pay the rest at the neuron's ends."""
        layer, table = enclosure.circuit.layers[k], enclosure.tables[k].copy()
        wanted = coefficients * table[SLOPE] + pushes[k]
        slopes = np.clip(np.nan_to_num(wanted / coefficients), *layer.free_slopes)
        np.copyto(table[SLOPE_CHANGE], slopes - table[SLOPE], "unsafe", _is_hinge(enclosure, k))
        on_neurons, gain = choose_lines(coefficients, table, owners, layer.link.bias)
        rest = (on_neurons - wanted).astype(arithmetic.work)
        ends = np.where(rest > 0, enclosure.lower[k], enclosure.upper[k]).astype(DOUBLE)
        slack = enclosure.noise[k] + 2 * arithmetic.dot_error * (np.abs(ends) + np.abs(layer.link.bias))
        return on_neurons - rest, gain + (rest * (ends - layer.link.bias) - np.abs(rest) * slack).sum(axis=1)

    planes = goal.mixture_planes(owners, rows[None], weights[None].astype(arithmetic.work), choose)
    return float(enclosure.minimum(planes, owners)[0])
