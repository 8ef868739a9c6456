"""Tasks, and the worker that holds the model while they run. A strategy supplies what they do."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from certify.kernel.checker import Checker, Judgement
from certify.kernel.errors import CertifyError
from certify.kernel.evidence import Evidence
from certify.kernel.filters import Sweep
from certify.kernel.floats import Indices
from certify.kernel.model import Model
from certify.kernel.rules.point import WitnessBlock
from certify.kernel.statement import Statement
from certify.machine.budget import Budget, OutOfTime
from certify.machine.devices import choose_device, has_cuda
from certify.machine.walking import Walkers

_Shared = TypeVar("_Shared")

# The stage that judges saved work. It may run a little past the time limit, so that a short limit
# does not disown what is already proved.
RESUMED, RESUME_GRACE_SECONDS = "resumed", 3.0
# A sweep over fewer pairs of a claim and a class is over before CUDA has started.
PAIRS_FOR_A_GPU = 2**28


@dataclass(frozen=True, kw_only=True)
class Settings:
    device: str = "auto"
    solver: str = "auto"
    use_floats: bool = True
    budget: Budget = field(default_factory=Budget)


@dataclass
class Outcome:
    """What came of one block of claims."""

    # Each with the stage that proposed its evidence.
    judgements: list[tuple[str, Judgement]] = field(default_factory=list)
    # Working sets, for the next strategy to begin with.
    leads: dict[int, Indices] = field(default_factory=dict)
    # Why a claim was not decided.
    reasons: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # A tree that is not finished, or a share of one. Checking must not import its type.
    growth: Any = None

    def evidence(self) -> Any:
        """For an outcome about one claim: the item that was accepted, or None."""
        item = next((x.accepted.items[0] for _, x in self.judgements), None)
        return item.witness(0) if isinstance(item, WitnessBlock) else item


class Worker:
    """Holds one model and statement. Tasks may use it from several threads at once."""

    def __init__(
        self, model: Model, statement: Statement, settings: Settings, walkers: Walkers | None = None
    ) -> None:
        self.settings, self.budget = settings, settings.budget
        sweep = sweep_for(settings.device, statement)
        self.checker = Checker(
            model,
            statement,
            use_floats=settings.use_floats,
            sweep=sweep,
            walker=walkers or Walkers(1),
        )
        self.problem = self.checker.problem
        self._shared: dict[object, Any] = {}
        self._lock = threading.RLock()

    def shared(self, build: Callable[["Worker"], _Shared]) -> _Shared:
        """What `build` makes of this worker, made once for all tasks."""
        with self._lock:
            if build not in self._shared:
                self._shared[build] = build(self)
            return self._shared[build]


def sweep_for(device: str, statement: Statement) -> Sweep:
    """torch's sweep on CUDA. Anywhere else it is the kernel's own, as MPS has no float64."""
    large = len(statement.claims) * statement.shape[0] >= PAIRS_FOR_A_GPU
    if device == "cuda" or (device == "auto" and large and has_cuda()):
        from certify.machine.torch_sweep import TorchSweep

        return TorchSweep(choose_device("cuda"))
    return None


@dataclass(frozen=True)
class Task:
    # Takes a worker and the arguments. It is defined in a module, so that Dask can send it.
    function: Callable[..., Outcome]
    arguments: tuple[object, ...]
    # How many claims it works on, for the progress bar.
    size: int
    uses_torch: bool = False

    @property
    def essential(self) -> bool:
        """Later strategies make up for a search that fails, but nothing does for the checker."""
        return self.function is judge

    @np.errstate(all="ignore")
    def run(self, worker: Worker) -> Outcome:
        try:
            return self.function(worker, *self.arguments)
        except OutOfTime:
            return Outcome()
        except Exception as error:
            if isinstance(error, CertifyError) or self.essential:
                raise
            return Outcome(warnings=[f"the stage {self.function.__name__} failed: {error!r}"])


def judge(worker: Worker, stage: str, evidence: Evidence) -> Outcome:
    worker.budget.extended(RESUME_GRACE_SECONDS if stage == RESUMED else 0).check()
    return Outcome([(stage, worker.checker.judge(evidence))])


def judging(stage: str, portions: list[Evidence]) -> list[Task]:
    return [Task(judge, (stage, portion), len(portion.claims)) for portion in portions]
