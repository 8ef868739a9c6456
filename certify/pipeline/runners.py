"""Cuts work into portions, and runs them on this machine's cores. No verdict depends on a cut."""

import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from certify.kernel.checker import Checker, Judgement
from certify.kernel.errors import require
from certify.kernel.evidence import RULES, Evidence
from certify.kernel.floats import row_slices
from certify.kernel.rules.item import SingleItem
from certify.kernel.rules.point import WitnessBlock
from certify.kernel.rules.split import TreeRefutation
from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.machine.devices import blas_threads, may_be_a_gpu
from certify.machine.walking import Walkers
from certify.model.head import Head
from certify.model.whole import model_for
from certify.pipeline.cluster import Cluster, open_cluster
from certify.pipeline.worker import Outcome, Settings, Task, Worker

# Called with a stage's name, the claims that it has been through, and how many it has in all.
Progress = Callable[[str, int, int], None]

# Enough to keep a core busy while outcomes are saved.
QUEUED_PER_JOB = 4

# Pools are kept between runs, by size: torch never frees the memory of a thread that has used it.
_idle_pools: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)
if sys.platform != "win32":
    # A fork has none of their threads.
    os.register_at_fork(after_in_child=_idle_pools.clear)


@contextmanager
def open_runner(
    head: Head, statement: Statement, settings: Settings, jobs: int | None, client: Any
) -> Iterator["Runner"]:
    """Threads here, or the workers of a Dask client or scheduler address."""
    jobs = job_count(jobs)
    if client is not None:
        with open_cluster(client, head, statement, settings) as cluster:
            yield cluster
        return
    with thread_pool(jobs, settings.budget) as pool, blas_threads(jobs):
        worker = Worker(model_for(head, statement.domain), statement, settings, Walkers(jobs))
        yield Threads(worker, pool, jobs)


@contextmanager
def thread_pool(jobs: int, budget: Budget) -> Iterator[ThreadPoolExecutor]:
    try:
        pool = _idle_pools[jobs].pop()
    except IndexError:
        pool = ThreadPoolExecutor(jobs)
    try:
        yield pool
    except BaseException:
        # After Ctrl-C or an error, this ends the tasks that are running and their children.
        budget.cancel()
        pool.shutdown(cancel_futures=True)
        raise
    budget.cancel()
    _idle_pools[jobs].append(pool)


def job_count(jobs: int | None = None) -> int:
    """By default, every core that this process may use."""
    if jobs is None:
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    require(jobs >= 1, f"the number of jobs must be at least 1, not {jobs}")
    return jobs


class Threads:
    """Threads share the head, and the heavy work is in BLAS, torch or a child, outside the GIL."""

    def __init__(self, worker: Worker, pool: ThreadPoolExecutor, jobs: int) -> None:
        self.worker, self.pool, self.jobs = worker, pool, jobs

    def needs_children(self, tasks: int) -> bool:
        """For tasks that are mostly Python, for which threads would wait."""
        return min(tasks, self.jobs) > 1

    @property
    def may_use_a_gpu(self) -> bool:
        return may_be_a_gpu(self.worker.settings.device)

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        """Outcomes as they come."""
        if not tasks:
            return
        threads = max(1, self.jobs // len(tasks))
        with blas_threads(threads), _torch_threads(threads, any(x.uses_torch for x in tasks)):
            waiting = deque(tasks)
            running: dict[Future[Outcome], Task] = {}
            while self._submit(waiting, running, threads):
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()

    def _submit(
        self, waiting: deque[Task], running: dict[Future[Outcome], Task], threads: int
    ) -> bool:
        """Top up `running` and say if it has any. A short queue ends soon after the time limit."""
        while waiting and len(running) < QUEUED_PER_JOB * self.jobs:
            task = waiting.popleft()
            if not self._too_late(task):
                running[self.pool.submit(self._run, task, threads)] = task
        return bool(running)

    def _too_late(self, task: Task) -> bool:
        return self.worker.budget.spent and not task.essential

    def _run(self, task: Task, threads: int) -> Outcome:
        if self._too_late(task):
            return Outcome()
        if task.uses_torch:
            import torch

            # Each thread keeps the number that it first saw.
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
        return task.run(self.worker)


Runner = Threads | Cluster


@contextmanager
def _torch_threads(threads: int, uses_torch: bool) -> Iterator[None]:
    if not uses_torch:
        yield
        return
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def block_size(count: int, cost: int, jobs: int) -> int:
    """Claims a task: about a second's work at `cost` products a claim, and some for every job."""
    size = min(max(2**34 // cost, 256), 4096)
    blocks = -(-count // (size * jobs)) * jobs
    return max(1, -(-count // max(1, blocks)))


def portions(
    evidence: Evidence, statement: Statement, jobs: int, *, exact: bool = False
) -> Iterator[list[Evidence]]:
    """Portions in groups, one for each basis, since the filter keeps one projection at a time."""
    n, d = statement.shape
    for block in evidence.of_kind(WitnessBlock):
        count, m = len(block.claims), block.coordinates.shape[1]
        size = block_size(count, n * (m + 1), jobs)
        if exact:
            size = max(1, 2**20 // (n * d))
        elif block.basis is None and count > 2 * m:
            size = max(size, min(2 * m, 4096))
        yield [Evidence((block.select(part),)) for part in row_slices(count, 1, size)]
    for kind in RULES:
        items = [item for item in evidence.items if type(item) is kind]
        if issubclass(kind, SingleItem) and items:
            parts = row_slices(
                len(items), 1, 1 if kind is TreeRefutation else max(1, 2**19 // d**2)
            )
            yield [Evidence.of(items[part]) for part in parts]


def judge_on_threads(checker: Checker, evidence: Evidence, jobs: int) -> Iterator[Judgement]:
    pool, exact = ThreadPoolExecutor(jobs), checker.filter is None
    try:
        for group in portions(evidence, checker.problem.statement, jobs, exact=exact):
            yield from pool.map(checker.judge, group)
    finally:
        pool.shutdown(cancel_futures=True)
