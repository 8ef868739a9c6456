"""Child processes, for Python that needs a core to itself and for solves that can hang or crash.

They are plain subprocesses because `multiprocessing` re-runs the caller's script and is not
allowed inside a Dask worker. An idle child is kept, as importing cvxpy takes over a second.
"""

import atexit
import contextlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from certify.machine.budget import Budget

T = TypeVar("T")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# glibc then keeps freed arrays for reuse, rather than ask the system for each afresh.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
_idle: queue.SimpleQueue["_Child"] = queue.SimpleQueue()


class SolveFailed(Exception):
    """A solve raised, crashed, hung or gave nothing usable."""


def isolated(
    function: Callable[..., T], *arguments: object, budget: Budget, patience: float = math.inf
) -> T:
    """`function(*arguments)` in a child, killed after `patience` seconds or when time is up."""
    budget.check()
    child = _take_child()
    finished, give_up = threading.Event(), time.monotonic() + patience

    def watch() -> None:
        while not finished.wait(0.05):
            if budget.spent or time.monotonic() > give_up:
                child.process.kill()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        succeeded, value = child.call(function, arguments)
    except BaseException as error:
        child.close()
        if not isinstance(error, OSError | EOFError | pickle.UnpicklingError):
            raise
        budget.check()
        hung = time.monotonic() > give_up
        raise SolveFailed(f"no answer in {patience:g} s" if hung else "it crashed") from error
    finally:
        finished.set()
        watcher.join()
    _idle.put(child)
    if not succeeded:
        raise SolveFailed(value)
    return value


class _Child:
    def __init__(self) -> None:
        path = os.pathsep.join(filter(None, sys.path))
        # Nothing is ever written to this pipe: it closes when this process ends, however that is.
        lifeline, held = os.pipe()
        self.lifeline = os.fdopen(held, "wb")
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve({lifeline})"],
            pass_fds=[lifeline] if os.name == "posix" else [],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **_ONE_THREAD, **_KEEP_MEMORY, "PYTHONPATH": path},
            # Ctrl-C must reach the parent alone: ECOS would take it for its own.
            start_new_session=True,
        )
        os.close(lifeline)

    def call(self, function: object, arguments: object) -> Any:
        pickle.dump((function, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.lifeline.close()
        self.process.stdout.close()
        with contextlib.suppress(OSError):
            self.process.stdin.close()


def _take_child() -> _Child:
    with contextlib.suppress(queue.Empty):
        while (child := _idle.get_nowait()).process.poll() is not None:
            child.close()
        return child
    return _Child()


@atexit.register
def _close_idle() -> None:
    while not _idle.empty():
        _idle.get_nowait().close()


def _end_with_parent(lifeline: int) -> None:
    if sys.platform == "linux":
        import fcntl

        # The kernel does it, as a solve that holds the GIL would keep the thread below waiting.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def serve(lifeline: int) -> None:
    """The child's loop. It ends with the parent, even in the middle of a solve."""
    if os.name == "posix":
        _end_with_parent(lifeline)
    replies = os.fdopen(os.dup(1), "wb")
    # Solvers print, and that must not mix with the replies.
    os.dup2(2, 1)
    while True:
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = True, function(*arguments)
        except Exception as error:
            reply = False, f"{type(error).__name__}: {error}"
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
