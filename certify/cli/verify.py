"""`certify verify`, as the VNN-LIB standard defines it."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import numpy as np

from certify.cli.command import OUTPUT, Exit, Jobs, argument, command, option
from certify.cli.exits import Process
from certify.cli.output import say, warn
from certify.kernel.errors import require
from certify.pipeline.proving import Run
from certify.pipeline.verifying import Answer, answer
from certify.sources import load
from certify.sources.guards import first_bytes
from certify.sources.rules.vnnlib_syntax import Query, read_query

# The search stops this early, to save its work, and the process half as early.
SPARE_SECONDS, SPARE_SHARE = 0.5, 0.2
# Enough for any float64. An entry that is no finite decimal, such as 1/3, gets the fewer.
EXACT_DIGITS, ROUNDED_DIGITS = 1200, 40


@command
def verify(
    path: Annotated[Path, argument("QUERY", "A VNN-LIB file, plain or gzipped.")],
    networks: Annotated[
        list[str] | None, option("--network", "The query's network, and its file.", "NAME=MODEL")
    ] = None,
    timeout: Annotated[
        int | None, option("--timeout", "For the whole process.", "SECONDS", min=1)
    ] = None,
    output: Annotated[
        Path | None, option("-o --output", "Write the certificate here.", "CERT"), OUTPUT
    ] = None,
    jobs: Jobs = None,
) -> Exit:
    """Answer a VNN-LIB query: sat, unsat, unknown or timed-out.

    Exits 0 for all four. The kernel has checked the evidence for any sat or unsat.
    """
    started, seconds = Process.started or time.time(), timeout or math.inf
    spare = min(SPARE_SECONDS, SPARE_SHARE * seconds)
    with _ended_at(started + seconds - spare / 2) as reply:
        query = read_query(path)
        head = load(_model(query, networks or []), raw_output=True)
        run = Run(time_limit=timeout and timeout - spare, jobs=jobs, started=started)
        found = answer(query, head, run, output)
        warn(head.origin.warnings_for(from_inputs=True))
        if head.graph and not head.graph.self_test.ran:
            warn([f"{head.origin.name} was not self-tested: {head.graph.self_test.note}"])
        if found.reason:
            say("reason: ", found.reason, stderr=True)
        reply("\n".join([found.word, *(_assignment(query, found) if found.word == "sat" else ())]))
    return Exit.DONE


def _model(query: Query, networks: list[str]) -> Path:
    """Version 1.0 names no network, so any name will do there."""
    wanted = f"--network {query.network or 'NAME'}=MODEL"
    require(len(networks) == 1, f"{query.path} is about one network: give {wanted} once")
    name, _, file = networks[0].partition("=")
    require(
        file and query.network in (None, name), f"{query.path} needs {wanted}, not {networks[0]}"
    )
    # Otherwise a mistyped path would be looked for on Hugging Face.
    first_bytes(model := Path(os.path.expanduser(file)))  # noqa: PTH111  (never raises)
    return model


@contextmanager
def _ended_at(deadline: float) -> Iterator[Callable[[str], None]]:
    """Ends the process in time: reading, checking and unloading libraries cannot be interrupted.

    Gives the function that prints the answer. Only the first answer is printed.
    """
    speaker, answered = threading.RLock(), threading.Event()

    def reply(text: str) -> None:
        with speaker:
            if not answered.is_set():
                print(text, flush=True)
                answered.set()

    def give_up() -> None:
        with speaker:
            if not timer.finished.is_set():
                reply("timed-out")
                os._exit(Exit.DONE)

    timer = threading.Timer(min(deadline - time.time(), threading.TIMEOUT_MAX), give_up)
    timer.daemon = True
    if Process.started:
        timer.start()
    try:
        yield reply
    except BaseException:
        # A refusal keeps its own exit code.
        with speaker:
            timer.cancel()
        raise


def _assignment(query: Query, found: Answer) -> Iterator[str]:
    """Numbers have no exponent, as in a query."""
    yield str(query.input)
    yield from map(_decimal, found.inputs)
    yield str(query.output)
    if query.in_float32:
        yield from (_decimal(Fraction(y)) for y in found.outputs)
    else:
        yield from (np.format_float_positional(y, trim="0") for y in found.outputs)


def _decimal(value: Fraction) -> str:
    is_finite = pow(10, EXACT_DIGITS, value.denominator) == 0
    digits = Context(prec=2 * EXACT_DIGITS if is_finite else ROUNDED_DIGITS)
    text = f"{digits.divide(Decimal(value.numerator), Decimal(value.denominator)):f}"
    return text if "." in text else f"{text}.0"
