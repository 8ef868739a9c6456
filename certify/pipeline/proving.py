"""Decides every claim that is asked about."""

import math
import os
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from certify.kernel.certificate import Verdicts
from certify.kernel.domains import Domain
from certify.kernel.errors import InputError
from certify.kernel.floats import positive_number
from certify.kernel.problem import Problem
from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.machine.files import require_distinct, require_writable
from certify.model.head import Head
from certify.model.whole import model_for
from certify.pipeline.asking import QuestionOptions, asks_about_labels, cautions, state
from certify.pipeline.campaign import Campaign
from certify.pipeline.checking import load_for
from certify.pipeline.deployment import in_two_parts
from certify.pipeline.ledger import Ledger
from certify.pipeline.observing import observe
from certify.pipeline.result import Result, result_of
from certify.pipeline.runners import Progress, open_runner
from certify.pipeline.saved_work import SavedWork, open_saved_work
from certify.pipeline.strategies import STRATEGIES
from certify.pipeline.strategies.screens import require_device
from certify.pipeline.worker import RESUME_GRACE_SECONDS, RESUMED, Settings, Task
from certify.search.cvxpy_problem import margin_problem
from certify.search.solvers import SOLVERS
from certify.sources.class_lists import ClassNames, Names

if TYPE_CHECKING:
    import cvxpy

DEVICES = ("auto", "cpu", "cuda", "mps")


def prove(
    source: object,
    domain: Domain | None = None,
    *,
    classes: Names | None = None,
    margin: float = 0.0,
    exclude: Names = (),
    data: object = None,
    output: str | os.PathLike[str] | None = None,
    solver: str = "auto",
    screen: bool = True,
    device: str = "auto",
    time_limit: float | None = None,
    jobs: int | None = None,
    client: Any = None,
    progress: Progress | None = None,
    **question: Unpack[QuestionOptions],
) -> Result:
    """Decide which classes can win in `domain`: by default the own range, or else unbounded.

    `source` is anything that `load` takes. With `output`, the certificate is written there and an
    interrupted run is resumed. `client` is a Dask client or a scheduler's address. `data` is a
    file or an array of real points, which are tried first. Further keywords, such as `argmin` or
    `label_sets`, ask another question.
    """
    settings = settings_for(solver, device, time_limit)
    if output is not None:
        require_writable(output)
    head = load_for(source, multi_label=asks_about_labels(question))
    statement = state(head, domain, classes=classes, margin=margin, exclude=exclude, **question)
    return decide(
        head,
        statement,
        settings,
        data=data,
        output=output,
        screen=screen,
        jobs=jobs,
        client=client,
        progress=progress,
    )


def settings_for(solver: str, device: str, time_limit: float | None) -> Settings:
    """The time limit counts from now."""
    seconds = math.inf if time_limit is None else positive_number(time_limit, "the time limit")
    _require_choice("solver", solver, ("auto", *SOLVERS))
    _require_choice("device", device, DEVICES)
    return Settings(device=device, solver=solver, budget=Budget(time.time() + seconds))


def decide(
    head: Head,
    statement: Statement,
    settings: Settings,
    *,
    data: object = None,
    output: str | os.PathLike[str] | None = None,
    screen: bool = True,
    jobs: int | None = None,
    client: Any = None,
    progress: Progress | None = None,
) -> Result:
    """Try each strategy in turn on the claims that are still open."""
    if settings.solver == "highs" and statement.domain.radius_squared is not None:
        raise InputError(
            f"HiGHS solves LPs and cannot pose the {statement.domain}: use ecos, clarabel or scs"
        )
    if statement.domain.inputs and settings.solver not in ("auto", "highs"):
        raise InputError(f"a network's leaves are LPs, which go to HiGHS and not {settings.solver}")
    if output is not None:
        require_distinct(output, head.origin.source, data)
    model = model_for(head, statement.domain)
    observation = None if data is None else observe(head, statement, data)
    warnings = cautions(head, statement)

    def search(statement: Statement, saved: SavedWork | None) -> tuple[Ledger, Verdicts]:
        # A runner cancels its budget when it closes.
        problem, budget = Problem(model, statement), settings.budget.extended(0)
        ledger = Ledger(statement, saved, ["data", *(s for x in STRATEGIES for s in x.stages)])
        with open_runner(head, statement, replace(settings, budget=budget), jobs, client) as runner:
            if settings.device in ("cuda", "mps"):
                list(runner.run([Task(require_device, (), 0)]))
            campaign = Campaign(problem, ledger, runner, budget, progress)
            if saved:
                campaign.judge(RESUMED, saved.second if statement.lenient else saved.evidence)
                saved.rechecked &= not budget.extended(RESUME_GRACE_SECONDS).spent
            if observation:
                campaign.judge("data", observation.evidence)
            for strategy in STRATEGIES:
                wanted = strategy.accepts(problem) and (screen or not strategy.screens)
                wanted &= strategy.through_layers or not model.network
                if wanted and ledger.open.any() and not budget.spent:
                    strategy.run(campaign)
            reason = "the time limit was reached" if budget.spent else "the search failed"
        warnings.extend(ledger.warnings)
        return ledger, ledger.verdicts(_hints(head), reason)

    with nullcontext() if output is None else open_saved_work(Path(output), statement) as saved:
        ledger, verdicts = search(statement, saved)
        if statement.precision and len(verdicts.refuted):
            _, second = search(replace(statement, claims=verdicts.refuted, lenient=True), saved)
            verdicts = in_two_parts(verdicts, second)
        if saved:
            saved.finish(verdicts.certificate)
            warnings += saved.warnings
    result = result_of(head, verdicts, ledger.decided_by, warnings)
    return observation.added_to(result) if observation else result


def as_cvxpy(
    source: object,
    index: int | str,
    domain: Domain | None = None,
    *,
    exclude: Names = (),
    **question: Unpack[QuestionOptions],
) -> "cvxpy.Problem":
    """Maximise one claim's margin over all its rows. The variables are "point" and "margin".

    A solver's answer to it is a float estimate and proves nothing.
    """
    head = load_for(source, multi_label=asks_about_labels(question))
    statement = state(head, domain, classes=[index], exclude=exclude, **question)
    if not statement.question.every_row:
        raise InputError(f"the question {statement.question.kind} is not one of a margin")
    if statement.domain.inputs:
        raise InputError("a box of a network's inputs is not a convex problem")
    return margin_problem(Problem(head, statement), ClassNames(head, statement.question).one(index))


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
