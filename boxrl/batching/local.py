"""Running a plan on this machine: a warm single-threaded process for each core."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from boxrl.batching.plan import Job, Plan
from boxrl.batching.solver import Solver
from boxrl.batching.tasks import Answer

TICK_SECONDS = 0.1


def run_locally(plan: Plan, jobs: int, tick: Callable[[], None]) -> None:
    solvers = [Solver() for _ in range(min(jobs, plan.count))]
    running: dict[Future[Answer], tuple[int, Job]] = {}
    threads = ThreadPoolExecutor(jobs, "boxrl batch")

    def start(worker: int) -> None:
        if job := plan.next_job(worker):
            running[threads.submit(solvers[worker].solve, job.models, job.task)] = worker, job

    try:
        for worker in range(len(solvers)):
            start(worker)
        while running:
            for future in wait(running, TICK_SECONDS, FIRST_COMPLETED).done:
                worker, job = running.pop(future)
                plan.finish(job, future.result())
                start(worker)
            tick()
    finally:
        for solver in solvers:
            solver.cancel()
        threads.shutdown()
        for solver in solvers:
            solver.close()
