"""Proves many heads: small ones side by side, and any other on all cores at once."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.model.head import Head
from certify.pipeline.cluster import connected
from certify.pipeline.proving import decide, settings_for
from certify.pipeline.result import Result
from certify.pipeline.runners import job_count

# A head with fewer weights spends its time in Python, where threads take turns.
SMALL_HEAD = 20_000
# A process takes as long to start as about this many small heads take to prove.
HEADS_PER_PROCESS = 100

# Waits for a head's result and the seconds that it took, or raises what went wrong.
Pending = Callable[[], tuple[Result, float]]


@dataclass(frozen=True)
class Method:
    solver: str
    screen: bool
    device: str
    # For each head, from its own start.
    time_limit: float | None

    def __post_init__(self) -> None:
        settings_for(self.solver, self.device, self.time_limit)

    def prove(self, head: Head, statement: Statement, **where: Any) -> tuple[Result, float]:
        started = time.monotonic()
        settings = settings_for(self.solver, self.device, self.time_limit)
        result = decide(head, statement, settings, screen=self.screen, **where)
        return result, time.monotonic() - started


class Spreader:
    def __init__(self, method: Method, jobs: int, client: Any, cleanup: ExitStack) -> None:
        self.method, self.jobs, self.client, self.cleanup = method, jobs, client, cleanup
        self.pool: Executor | None = None
        # How many heads are being proved side by side.
        self.width = 0
        if client is not None:
            self.pool, self.width = client.get_executor(pure=False), sum(client.nthreads().values())
            cleanup.callback(self.pool.shutdown, wait=False)

    def start(self, head: Head, statement: Statement, output: Path | None, left: int) -> Pending:
        """`left` counts this head and those to come."""
        small = head.weights.size < SMALL_HEAD and head.chain is None
        resumes = output is not None and os.path.lexists(output)
        if not small or resumes or not (pool := self._pool_for(left)):
            client = None if small else self.client
            # Saving each block of a small head would cost more than proving it again.
            saved = output if resumes or not small else None
            done = self.method.prove(head, statement, output=saved, jobs=self.jobs, client=client)
            if output and not saved:
                done[0].save(output)
            return lambda: done
        return partial(_collect, pool.submit(self.method.prove, head, statement, jobs=1), output)

    def _pool_for(self, left: int) -> Executor | None:
        processes = min(self.jobs, left // HEADS_PER_PROCESS)
        if self.pool is None and processes > 1:
            # Unlike the standard library's processes, these do not run the user's script again.
            import loky

            pool = loky.ProcessPoolExecutor(processes)
            self.cleanup.callback(pool.shutdown, kill_workers=True)
            self.pool, self.width = pool, processes
        return self.pool


def _collect(future: Future[tuple[Result, float]], output: Path | None) -> tuple[Result, float]:
    result, seconds = future.result()
    if output:
        result.save(output)
    return result, seconds


@contextmanager
def open_spreader(method: Method, jobs: int | None, client: Any) -> Iterator[Spreader]:
    jobs = job_count(jobs)
    with ExitStack() as cleanup:
        if client is not None:
            client = cleanup.enter_context(connected(client, Budget()))
        yield Spreader(method, jobs, client, cleanup)
