"""Runs tasks on the workers of a Dask cluster."""

import logging
import threading
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from certify.kernel.errors import InputError, require
from certify.kernel.model import Model
from certify.kernel.network.walk import Share
from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.machine.walking import MOST_PROCESSES, Outcomes, Walkers
from certify.model.head import Head
from certify.model.origin import Origin
from certify.model.whole import model_for
from certify.pipeline.worker import Outcome, Settings, Task, Worker
from certify.sources import load

CONNECT_SECONDS = 10
WAIT_FOR_WORKERS_SECONDS = 600

# In each worker process: the jobs that it has opened, by token.
_open: dict[str, Worker] = {}
_opening = threading.Lock()


@dataclass(frozen=True, eq=False)
class _Job:
    token: str
    # A head that exists only in memory has to travel; any other is opened where it is needed.
    head: Head | Origin
    statement: Statement
    settings: Settings
    # The workers' addresses, each once for every share of a tree that it can take.
    places: list[str]


@contextmanager
def connected(client: Any, budget: Budget) -> Iterator[Any]:
    """A client with a worker, from a client or a scheduler's address."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("a scheduler needs Dask: pip install 'argmax-certify[dask]'") from error
    with ExitStack() as stack:
        try:
            if isinstance(client, str):
                # A client that fails on its address stalls when it is collected.
                distributed.comm.get_address_host_port(client)
                stack.enter_context(_without_logging())
                own = distributed.Client(client, timeout=CONNECT_SECONDS, set_as_default=False)
                client = stack.enter_context(own)
            _wait_for_a_worker(client, budget)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use the scheduler {client}: {error}") from error
        yield client


@contextmanager
def open_cluster(
    client: Any, head: Head, statement: Statement, settings: Settings
) -> Iterator["Cluster"]:
    with connected(client, settings.budget) as client:
        import distributed

        threads = client.nthreads().items()
        places = [address for address, count in threads for _ in range(min(count, MOST_PROCESSES))]
        sent = head.origin if head.origin.source else head
        job = _Job(uuid.uuid4().hex, sent, statement, settings, places)
        try:
            yield Cluster(client, job)
        except Exception as error:
            cut_off = isinstance(error, CancelledError | distributed.comm.CommClosedError)
            if cut_off or not _connected(client):
                raise InputError("the connection to the scheduler was lost") from error
            raise
        finally:
            if _connected(client):
                with suppress(OSError):
                    client.run(_close, job.token, on_error="ignore")


def _connected(client: Any) -> bool:
    """Any request to a client that is not would wait for its time-out."""
    return client.status == "running"


@contextmanager
def _without_logging() -> Iterator[None]:
    """A client of our own would log, with tracebacks, the faults that are raised here."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _wait_for_a_worker(client: Any, budget: Budget) -> None:
    give_up = time.monotonic() + WAIT_FOR_WORKERS_SECONDS
    while not client.nthreads() and not budget.spent:
        if time.monotonic() > give_up:
            raise TimeoutError(f"it has had no worker for {WAIT_FOR_WORKERS_SECONDS} s")
        time.sleep(0.2)


class Cluster:
    def __init__(self, client: Any, job: _Job) -> None:
        self.client, self.budget, self.places = client, job.settings.budget, job.places
        self.may_use_a_gpu = job.settings.device != "cpu"
        self.jobs = max(1, sum(client.nthreads().values()))
        # Unlike scattered data, the result of a task is made again if its worker dies.
        self.job = client.submit(_same, job, key=f"job-{job.token}")

    def needs_children(self, tasks: int) -> bool:
        """Dask has its workers hand back all freed memory at once, which halves their speed."""
        return True

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Outcome]]:
        import distributed

        # Left to itself, the scheduler queues a few tasks at the one worker that has the job.
        places = self.places if len(tasks) <= len(self.places) else [None] * len(tasks)
        submitted = {self._submit(x, place): x for x, place in zip(tasks, places, strict=False)}
        # Workers stop at the deadline themselves; this covers having none left.
        patience = min(max(0.0, self.budget.deadline - time.time()) + 60, 1e9)
        try:
            for future in distributed.as_completed(
                submitted, loop=self.client.loop, timeout=patience
            ):
                yield submitted[future], _outcome(future, submitted[future])
        except TimeoutError:
            self.budget.cancel()
        finally:
            if _connected(self.client):
                self.client.cancel(list(submitted))

    def _submit(self, task: Task, place: str | None) -> Any:
        where = {"workers": place, "allow_other_workers": True} if place else {}
        with warnings.catch_warnings():
            # Its advice is for data that is sent more than once.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(_run, self.job, task, pure=False, **where)


def _outcome(future: Any, task: Task) -> Outcome:
    import distributed

    try:
        return future.result()
    except distributed.KilledWorker as error:
        problem = f"a block of the stage {task.function.__name__} kept killing its workers"
        if task.essential:
            raise InputError(problem) from error
        return Outcome(warnings=[problem])


def _same(job: _Job) -> _Job:
    return job


def _run(job: _Job, task: Task) -> Outcome:
    with _opening:
        if job.token not in _open:
            walkers = (
                Walkers(len(job.places), partial(_walk_on, job.places)) if job.places else None
            )
            _open[job.token] = Worker(_model(job), job.statement, job.settings, walkers)
        worker = _open[job.token]
    return task.run(worker)


def _walk_on(addresses: list[str], both: bytes, shares: list[Share]) -> Outcomes:
    """From within a task, which gives up its thread meanwhile."""
    import distributed

    by_worker = defaultdict(list)
    for address, share in zip(addresses, shares, strict=True):
        by_worker[address].append(share)
    with distributed.worker_client() as client:
        (sent,) = client.scatter([both], hash=False)
        futures = [
            client.submit(_walk, sent, own, workers=address, allow_other_workers=True)
            for address, own in by_worker.items()
        ]
        return [outcome for outcomes in client.gather(futures) for outcome in outcomes]


def _walk(both: bytes, shares: list[Share]) -> Outcomes:
    return Walkers(len(shares)).in_children(both, shares)


def _model(job: _Job) -> Model:
    if isinstance(job.head, Head):
        return model_for(job.head, job.statement.domain)
    try:
        model = model_for(load(job.head.source, **job.head.options), job.statement.domain)
    except InputError as error:
        raise InputError(f"a worker cannot open the source: {error}") from error
    require(
        model.sha256 == job.statement.sha256,
        f"a worker finds another head at {job.head.source}: its hash differs",
    )
    return model


def _close(token: str) -> None:
    if worker := _open.pop(token, None):
        worker.budget.cancel()
