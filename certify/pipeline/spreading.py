"""Proves many heads: small ones side by side, and any other on all cores at once."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.model.head import Head
from certify.pipeline.cluster import connected
from certify.pipeline.proving import Run, decide
from certify.pipeline.result import Result
from certify.pipeline.runners import job_count

# A head with fewer weights spends its time in Python, where threads take turns.
SMALL_HEAD = 20_000
# A process takes as long to start as about this many small heads take to prove.
HEADS_PER_PROCESS = 100

# Waits for a head's result and the seconds that it took, or raises what went wrong.
Pending = Callable[[], tuple[Result, float]]


def _timed(
    head: Head, statement: Statement, run: Run, data: object, output: Path | None = None
) -> tuple[Result, float]:
    """Each head has the whole time limit, from its own start."""
    run = replace(run, started=time.time())
    return decide(head, statement, run, data=data, output=output), time.time() - run.started


class Spreader:
    """`cleanup` ends the processes and the connection that it opens."""

    def __init__(self, run: Run, data: object, cleanup: ExitStack) -> None:
        self.jobs, self.data, self.cleanup = job_count(run.jobs), data, cleanup
        self.run = replace(run, client=None, progress=None)
        self.pool: Executor | None = None
        # How many heads are being proved side by side.
        self.width, self.client = 0, None
        if run.client is not None:
            client = self.client = cleanup.enter_context(connected(run.client, Budget()))
            self.pool, self.width = client.get_executor(pure=False), sum(client.nthreads().values())
            cleanup.callback(self.pool.shutdown, wait=False)

    def start(self, head: Head, statement: Statement, output: Path | None, left: int) -> Pending:
        """`left` counts this head and those to come."""
        small = head.weights.size < SMALL_HEAD and head.graph is None
        resumes = output is not None and os.path.lexists(output)
        # Workers may have neither the data's file nor a live model to run text through.
        if not small or resumes or self.data is not None or not (pool := self._pool_for(left)):
            run = self.run if small else replace(self.run, client=self.client)
            # Saving each block of a small head would cost more than proving it again.
            saved = output if resumes or not small else None
            done = _timed(head, statement, run, self.data, saved)
            if output and not saved:
                done[0].save(output)
            return lambda: done
        return partial(
            _collect, pool.submit(_timed, head, statement, replace(self.run, jobs=1), None), output
        )

    def _pool_for(self, left: int) -> Executor | None:
        processes = min(self.jobs, left // HEADS_PER_PROCESS)
        if self.pool is None and processes > 1:
            # Unlike the standard library's processes, these do not run the user's script again.
            import loky

            # Nothing is written to this pipe. It closes when this process ends, however that is.
            lifeline, _ = map(self.cleanup.enter_context, multiprocessing.Pipe(duplex=False))
            pool = loky.ProcessPoolExecutor(
                processes, initializer=_end_with_parent, initargs=(lifeline,)
            )
            self.cleanup.callback(pool.shutdown, kill_workers=True)
            self.pool, self.width = pool, processes
        return self.pool


def _end_with_parent(lifeline: Connection) -> None:
    def watch() -> None:
        try:
            lifeline.poll(None)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _collect(future: Future[tuple[Result, float]], output: Path | None) -> tuple[Result, float]:
    result, seconds = future.result()
    if output:
        result.save(output)
    return result, seconds
