"""Decides every claim that is asked about."""

import math
import os
import time
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from certify.kernel.certificate import Verdicts
from certify.kernel.domains import Domain
from certify.kernel.errors import require
from certify.kernel.floats import positive_number
from certify.kernel.problem import Problem
from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.machine.files import require_distinct, require_writable
from certify.model.head import Head
from certify.model.whole import model_for
from certify.pipeline.asking import Request, SomeClasses, SomeDomain, cautions
from certify.pipeline.campaign import Campaign, Ledger, in_two_parts
from certify.pipeline.checking import PASSED_OVER, load_for
from certify.pipeline.gate import Gate, Watch
from certify.pipeline.label_order import LABELS, label_hint
from certify.pipeline.observing import Observation
from certify.pipeline.premises import require_premises
from certify.pipeline.replay import Replay, failures_in_words
from certify.pipeline.result import Result, result_of
from certify.pipeline.runners import Progress, open_runner
from certify.pipeline.saved_work import SavedWork, open_saved_work
from certify.pipeline.strategies import STRATEGIES
from certify.pipeline.strategies.replaying import replay_and_replace
from certify.pipeline.strategies.screens import require_device
from certify.pipeline.worker import RESUME_GRACE_SECONDS, RESUMED, Settings, Task
from certify.search.cvxpy_problem import margin_problem
from certify.search.solvers import SOLVERS
from certify.sources.class_lists import ClassNames, Names
from certify.sources.rules import RuleBook
from certify.sources.texts import data_or_text, path_of

if TYPE_CHECKING:
    import cvxpy

DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass(frozen=True)
class Run:
    """The options that say how to search. None of them changes what is proved."""

    solver: str = "auto"
    screen: bool = True
    device: str = "auto"
    time_limit: float | None = None
    jobs: int | None = None
    client: Any = None
    progress: Progress | None = None
    # The time limit counts from here.
    started: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        for name, choices in (("solver", ("auto", *SOLVERS)), ("device", DEVICES)):
            value, known = getattr(self, name), ", ".join(choices)
            require(value in choices, f"the {name} must be one of {known}, not {value!r}")
        self.settings()

    def settings(self) -> Settings:
        """What each worker needs. A runner cancels the budget when it closes."""
        limit = self.time_limit
        seconds = math.inf if limit is None else positive_number(limit, "the time limit")
        return Settings(
            device=self.device, solver=self.solver, budget=Budget(self.started + seconds)
        )


def prove(
    source: object,
    domain: SomeDomain = None,
    *,
    classes: SomeClasses = None,
    margin: float | None = 0.0,
    exclude: SomeClasses = (),
    data: object = None,
    text: object = None,
    output: str | os.PathLike[str] | None = None,
    solver: str = "auto",
    screen: bool = True,
    device: str = "auto",
    time_limit: float | None = None,
    jobs: int | None = None,
    client: Any = None,
    progress: Progress | None = None,
    **question: Any,
) -> Result:
    """Decide which classes can win in `domain`: by default the own range, or else unbounded.

    `source` is anything that `load` takes. With `output`, the certificate is written there and an
    interrupted run is resumed. `client` is a Dask client or a scheduler's address. `data` is a
    file or an array of real points, which are tried first, and `text` is run through a language
    model for them. Further keywords, such as `argmin` or `label_sets`, ask another question, or
    set a gate, such as `require` or `min_recall`, whose outcome is the result's `passed`.
    """
    run = Run(solver, screen, device, time_limit, jobs, client, progress)
    (gate, question), data = Gate.among(question), data_or_text(data, text)
    request = Request(domain, classes, margin, exclude, question)
    if output is not None:
        require_writable(output)
    head = load_for(source, multi_label=request.about_labels, rules=question.get("rules"))
    statement = request.statement(head)
    watch = gate and Watch(gate, head, statement, statement.claims, data)
    result = decide(head, statement, run, data=data, output=output)
    result = replace(result, warnings=(*result.warnings, *request.cautions))
    return watch.judged(result) if watch else result


def decide(
    head: Head,
    statement: Statement,
    run: Run,
    *,
    data: object = None,
    output: str | os.PathLike[str] | None = None,
) -> Result:
    """Try each strategy in turn on the claims that are still open."""
    require(
        run.solver != "highs" or statement.domain.radius_squared is None,
        f"HiGHS solves LPs and cannot pose the {statement.domain}: use ecos, clarabel or scs",
    )
    require(
        not statement.domain.inputs or run.solver in ("auto", "highs"),
        f"a network's leaves are LPs, which go to HiGHS and not {run.solver}",
    )
    if output is not None:
        require_distinct(output, head.origin.source, path_of(data))
    model = model_for(head, statement.domain)
    observation, warnings, replays = None, cautions(head, statement), dict[int, Replay]()
    if data is not None:
        observation = Observation(head, statement, data, run.settings(), run.progress)
    if isinstance(book := statement.question, RuleBook):
        if output is not None:
            require_distinct(output, *book.files)
        warnings += require_premises(book, run.settings().budget)

    def search(statement: Statement, saved: SavedWork | None) -> tuple[Ledger, Verdicts]:
        problem, settings = Problem(model, statement), run.settings()
        budget = settings.budget
        ledger = Ledger(statement, saved, ["data", *(s for x in STRATEGIES for s in x.stages)])
        with open_runner(head, statement, settings, run.jobs, run.client) as runner:
            if settings.device in ("cuda", "mps"):
                list(runner.run([Task(require_device, (), 0)]))
            campaign = Campaign(problem, ledger, runner, budget, run.progress)
            if saved:
                campaign.judge(RESUMED, saved.second if statement.lenient else saved.evidence)
                saved.rechecked &= not budget.extended(RESUME_GRACE_SECONDS).spent
            if observation:
                campaign.judge("data", observation.evidence())
            for strategy in STRATEGIES:
                wanted = strategy.accepts(problem) and (run.screen or not strategy.screens)
                wanted &= strategy.through_layers or not model.network
                if wanted and ledger.open.any() and not budget.spent:
                    strategy.run(campaign)
            reason = "the time limit was reached" if budget.spent else "the search failed"
            if model.network:
                replays.update(replay_and_replace(head, campaign))
        warnings.extend(ledger.warnings)
        return ledger, ledger.verdicts(_hints(head, statement), reason)

    with nullcontext() if output is None else open_saved_work(Path(output), statement) as saved:
        ledger, verdicts = search(statement, saved)
        if statement.two_parts and len(verdicts.refuted):
            _, second = search(replace(statement, claims=verdicts.refuted, lenient=True), saved)
            verdicts = in_two_parts(verdicts, second)
        if saved:
            saved.finish(verdicts.certificate)
            warnings += saved.warnings
    if not statement.of_rules:
        warnings += failures_in_words(statement, replays)
    result = result_of(head, verdicts, ledger.decided_by, warnings, replays)
    return observation.added_to(result) if observation else result


def as_cvxpy(
    source: object,
    index: int | str,
    domain: Domain | None = None,
    *,
    exclude: Names = (),
    **question: Any,
) -> "cvxpy.Problem":
    """Maximise one claim's margin over all its rows. The variables are "point" and "margin".

    A solver's answer to it is a float estimate and proves nothing.
    """
    request = Request(domain, [index], None, exclude, question)
    head = load_for(source, multi_label=request.about_labels)
    statement = request.statement(head)
    kind = statement.question.kind
    require(statement.question.every_row, f"the question {kind} is not one of a margin")
    require(not statement.domain.inputs, "a box of a network's inputs is not a convex problem")
    return margin_problem(Problem(head, statement), ClassNames(head, statement.question).one(index))


def _hints(head: Head, statement: Statement) -> dict[str, str]:
    origin = head.origin
    hints = {
        "source": origin.name,
        "flags": origin.flags,
        "revision": origin.revision,
        "weight": origin.weight,
        "bias": origin.bias,
        LABELS: label_hint(head),
        PASSED_OVER: str(head.own_range) if head.own_range not in (None, statement.domain) else "",
    }
    return {name: value for name, value in hints.items() if value}
