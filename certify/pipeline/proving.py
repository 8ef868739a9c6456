"""Decides every class that is asked about."""

import math
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from certify.base.budget import Budget
from certify.base.files import require_distinct, require_writable
from certify.base.head import Head
from certify.kernel.domains import Box, Domain
from certify.kernel.errors import InputError
from certify.kernel.evidence import Evidence
from certify.kernel.floats import positive_number
from certify.kernel.statement import state
from certify.pipeline.checking import Progress
from certify.pipeline.ledger import Ledger
from certify.pipeline.result import Result
from certify.pipeline.runners import open_runner
from certify.pipeline.saved_work import SavedWork
from certify.pipeline.stages import Stages
from certify.pipeline.worker import Settings, Task, Worker
from certify.search.cvxpy_problem import margin_problem
from certify.search.solvers import SOLVERS
from certify.sources import load

if TYPE_CHECKING:
    import cvxpy

DEVICES = ("auto", "cpu", "cuda", "mps")


def prove(
    source: object,
    domain: Domain | None = None,
    *,
    classes: Iterable[int] | None = None,
    margin: float = 0.0,
    exclude: Iterable[int] = (),
    output: str | os.PathLike[str] | None = None,
    solver: str = "auto",
    screen: bool = True,
    device: str = "auto",
    time_limit: float | None = None,
    jobs: int | None = None,
    client: Any = None,
    progress: Progress | None = None,
) -> Result:
    """Decide which classes can win in `domain`: by default the own range, or else unbounded.

    `source` is anything that `load` takes. With `output`, the certificate is written there and an
    interrupted run is resumed. `client` is a Dask client or a scheduler's address.
    """
    seconds = math.inf if time_limit is None else positive_number(time_limit, "the time limit")
    budget = Budget(time.time() + seconds)
    _require_choice("solver", solver, ("auto", *SOLVERS))
    _require_choice("device", device, DEVICES)
    if output is not None:
        require_writable(output)
    head = load(source)
    statement = state(head, domain, classes=classes, margin=margin, exclude=exclude)
    if solver == "highs" and not isinstance(statement.domain, Box):
        raise InputError(
            f"HiGHS solves LPs and cannot pose the {statement.domain}: use ecos or scs"
        )
    saved = None
    if output is not None:
        require_distinct(output, head.origin.source)
        saved = SavedWork(Path(output), statement)
    earlier = saved.load() if saved else Evidence()

    ledger = Ledger(statement, saved)
    settings = Settings(device=device, solver=solver, budget=budget)
    with open_runner(head, statement, settings, jobs, client) as runner:
        if device in ("cuda", "mps"):
            list(runner.run([Task(Worker.require_device, (), 0)]))
        stages = Stages(head, ledger, runner, budget, progress)
        stages.judge("resumed", earlier)
        screens = [stages.duplicates, stages.starts, stages.frank_wolfe] if screen else []
        for stage in (*screens, stages.solvers):
            if ledger.open.any() and not budget.spent:
                stage()
        reason = "the time limit was reached" if budget.spent else "the search failed"
    result = ledger.result(head, _hints(head), reason)
    if output is not None and saved:
        result.save(output)
        if not result.undecided:
            saved.discard()
    return result


def as_cvxpy(
    source: object, index: int, domain: Domain | None = None, *, exclude: Iterable[int] = ()
) -> "cvxpy.Problem":
    """Maximise one class's margin over all its rivals. The variables are "point" and "margin".

    A solver's answer to it is a float estimate and proves nothing.
    """
    head = load(source)
    return margin_problem(head, state(head, domain, classes=[index], exclude=exclude), index)


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"the {name} must be one of {', '.join(choices)}, not {value!r}")


def _hints(head: Head) -> dict[str, str]:
    origin = head.origin
    hints = {
        "source": origin.name,
        "flags": origin.flags,
        "revision": origin.revision,
        "weight": origin.weight,
        "bias": origin.bias,
    }
    return {name: value for name, value in hints.items() if value}
