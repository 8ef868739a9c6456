"""Runs tasks on this machine's cores."""

import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, Protocol

from certify.kernel.errors import require
from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.machine.devices import blas_threads, may_be_a_gpu
from certify.model.head import Head
from certify.model.whole import model_for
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


class Runner(Protocol):
    jobs: int

    @property
    def may_use_a_gpu(self) -> bool: ...

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        """Outcomes as they come."""


@contextmanager
def open_runner(
    head: Head, statement: Statement, settings: Settings, jobs: int | None, client: Any
) -> Iterator[Runner]:
    """Threads here, or the workers of a Dask client or scheduler address."""
    jobs = job_count(jobs)
    if client is not None:
        from certify.pipeline.cluster import open_cluster

        with open_cluster(client, head, statement, settings) as cluster:
            yield cluster
        return
    with thread_pool(jobs, settings.budget) as pool, blas_threads(jobs):
        yield Threads(Worker(model_for(head, statement.domain), statement, settings), pool, jobs)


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

    @property
    def may_use_a_gpu(self) -> bool:
        return may_be_a_gpu(self.worker.settings.device)

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        if not tasks:
            return
        threads = max(1, self.jobs // len(tasks))
        uses_torch = tasks[0].uses_torch
        with blas_threads(threads), _torch_threads(threads, uses_torch):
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
