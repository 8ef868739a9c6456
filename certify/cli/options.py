"""The groups of flags that say how to read a source, how to run and what to gate."""

from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, fields
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

from certify.cli.command import Jobs, Panel, Scheduler, option
from certify.cli.output import progress_bar, warn
from certify.model.head import Head
from certify.pipeline.checking import Source
from certify.pipeline.gate import Gate
from certify.sources.choices import Choices, flag

# Any other field is typed as text: a name or a path, where Python may also pass the values.
_PARSED_TYPES = (bool, bool | None, int | None, float | None)


def _flags_of(options: Any, panel: Panel) -> Signature:
    """A flag for each field of a dataclass, which has its help as metadata."""

    def parameter(one: Field[Any]) -> Parameter:
        spelling = flag(one.name) + f"/{flag('no_' + one.name)}" * (one.type == bool | None)
        kind = one.type if one.type in _PARSED_TYPES else str | None
        described = option(spelling, one.metadata["help"], one.metadata.get("metavar"), panel)
        annotation = Annotated[kind, described]  # type: ignore[valid-type]
        return Parameter(
            one.name, Parameter.KEYWORD_ONLY, default=one.default, annotation=annotation
        )

    return Signature(list(map(parameter, fields(options))))


class SourceOptions(Choices):
    __signature__ = _flags_of(Choices, Panel.SOURCE)

    def source(self, name: str, warnings: Callable[[Head], Iterable[str]] | None = None) -> Source:
        """Its warnings, by default the reader's, are shown as soon as it is loaded."""

        def announce(head: Head, from_inputs: bool) -> None:
            warn(warnings(head) if warnings else head.origin.warnings_for(from_inputs=from_inputs))
            if progress := progress_bar():
                progress("preparing", 0, 0)

        return Source(name, self, announce)


class GateOptions(Gate):
    __signature__ = _flags_of(Gate, Panel.GATE)

    def gate(self) -> Gate | None:
        return None if self == GateOptions() else self


@dataclass(frozen=True)
class RunOptions:
    solver: Annotated[
        Literal["auto", "highs", "ecos", "clarabel", "scs"],
        option(
            "--solver",
            "For hard classes: auto, highs, ecos, clarabel or scs.",
            "NAME",
            Panel.RUNNING,
        ),
    ] = "auto"
    no_screen: Annotated[
        bool, option("--no-screen", "Send every class to the solver.", None, Panel.RUNNING)
    ] = False
    device: Annotated[
        Literal["auto", "cpu", "cuda", "mps"],
        option("--device", "For the sweep and the searches.", "auto|cpu|cuda|mps", Panel.RUNNING),
    ] = "auto"
    time_limit: Annotated[
        float | None,
        option("--time-limit", "Then stop, with a partial proof.", "SECONDS", Panel.RUNNING),
    ] = None
    jobs: Jobs = None
    scheduler: Scheduler = None

    def keywords(self) -> dict[str, Any]:
        """As `prove` and `survey` take them."""
        return {
            "solver": self.solver,
            "screen": not self.no_screen,
            "device": self.device,
            "time_limit": self.time_limit,
            "jobs": self.jobs,
            "client": self.scheduler,
            "progress": progress_bar(),
        }
