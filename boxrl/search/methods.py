"""Which methods suit a problem, and what share of the work each begins with."""

from collections.abc import Iterator
from contextlib import suppress

from boxrl.errors import Unsupported
from boxrl.search import polishing, quasinewton
from boxrl.search.descent import descend
from boxrl.search.exploring import explore
from boxrl.search.flipping import flip
from boxrl.search.lattice import Lattice, enumerate_lattice
from boxrl.search.resampling import resample
from boxrl.search.sampling import FEW_INPUTS, Sampling
from boxrl.search.slopes import Exact, Slopes, fine_slopes
from boxrl.search.starts import Starts
from boxrl.search.sweeping import sweep
from boxrl.search.traits import is_combinatorial, rounds_its_inputs
from boxrl.search.trials import Trials
from boxrl.search.turns import TURN_WORK, Method

LATTICE_WORK = 60e6  # the most microseconds that a whole lattice may cost
SOLVER_WORK = 25_000.0  # about what HiGHS takes to import


def choose_methods(trials: Trials, sampling: Sampling) -> list[Method]:
    methods = list(_lattices(trials))
    if trials.region.size:
        few = min(FEW_INPUTS / trials.region.size, 1.0)
        slopes = fine_slopes(trials.runner, trials.region, trials.deadline)
        methods += _without_gradients(trials, sampling, slopes if isinstance(slopes, Exact) else None, few)
        methods += _descents(trials, slopes, 1.0 - 0.4 * few)
        methods += _polishers(trials, slopes, few)
    return methods


def _lattices(trials: Trials) -> Iterator[Method]:
    everything = Lattice(trials.region, whole_numbers=False)
    if everything.size * trials.point_work <= LATTICE_WORK or not trials.region.size:
        # A lattice that takes seconds leaves room for the methods that steer.
        share = 8.0 if everything.size * trials.point_work < 25 * TURN_WORK else 1.0
        yield Method("enumeration", enumerate_lattice(trials, everything), share, is_complete=True)
        return
    whole = Lattice(trials.region, whole_numbers=True)
    if 1 < whole.size <= LATTICE_WORK / trials.point_work:
        is_quick = whole.size * trials.point_work < LATTICE_WORK / 20
        share = (20.0 if is_quick else 3.0) if rounds_its_inputs(trials) else 0.1
        yield Method("whole numbers", enumerate_lattice(trials, whole), share)


def _without_gradients(
    trials: Trials, sampling: Sampling, exact: Exact | None, few: float
) -> Iterator[Method]:
    yield Method("exploration", explore(trials), max(1.5 * few**2, 0.02))
    starts = Starts(trials)
    yield Method(
        "resampling",
        resample(trials, starts),
        max(few**2, 0 if exact else min(3 * few, 0.25), 0.03),
        follower=starts,
    )
    yield Method("sampling", sampling.run(), max(0.1 * few, 0.02))
    yield Method("sweeping", sweep(trials, Starts(trials)), 0.03 if exact else 1.0 - 0.8 * few)
    if few < 1:
        share = 3.0 if is_combinatorial(trials) else 0.03
        yield Method("corner flips", flip(trials, Starts(trials), exact), share)


def _descents(trials: Trials, slopes: Slopes, share: float) -> Iterator[Method]:
    starts = Starts(trials)
    if not isinstance(slopes, Exact):
        if slopes.passes * trials.point_work < TURN_WORK:
            yield Method("finite differences", descend(trials, starts, slopes), 0.15, follower=starts)
        return
    from boxrl.search.surrogate import Surrogate

    with suppress(Unsupported):
        surrogate = Surrogate(trials)
        batches = descend(trials, Starts(trials), surrogate, surrogate.anneal)
        yield Method("surrogate gradient", batches, share * (1.5 if surrogate.has_steps else 0.6))
        share *= 0.2 if surrogate.has_steps else 1.0
    yield Method("gradient", descend(trials, starts, slopes), share, follower=starts)


def _polishers(trials: Trials, slopes: Slopes, few: float) -> Iterator[Method]:
    if not isinstance(slopes, Exact) and slopes.passes * trials.point_work > 10 * TURN_WORK:
        return
    if polishing.can_program(trials, slopes):
        # With many inputs, gradient steps already solve the program of a single row.
        is_needed = trials.objective.members.shape[1] > 1 or few == 1
        programs = polishing.polish_linearly(trials, Starts(trials), slopes)
        yield Method("linear programs", programs, 0.4 if is_needed else 0.03, after=SOLVER_WORK)
    if trials.region.size * quasinewton.SETUP_WORK < 10 * TURN_WORK:
        smooth = polishing.polish_smoothly(trials, Starts(trials), slopes)
        yield Method("L-BFGS-B", smooth, 0.05, after=6 * quasinewton.IMPORT_WORK)
