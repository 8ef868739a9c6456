"""What all commands share: groups of flags, common parameters and exit codes."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from certify.cli.exits import Exit
from certify.machine.files import require_distinct, require_writable
from certify.pipeline.asking import Written


class Panel(StrEnum):
    """The groups of flags in a command's help, in order."""

    FEATURES = "Domain: where the head's features lie (by default the model's own range)"
    INPUTS = "Domain: the whole network, from its inputs"
    GATE = "Gates, for CI"
    WINNING = "What counts as a win"
    QUESTION = "Other questions"
    SOURCE = "Reading the source (rarely needed)"
    RUNNING = "Running"


def option(
    flag: str, text: str, metavar: str | None = None, panel: Panel | None = None, **more: Any
) -> Any:
    return typer.Option(
        *flag.split(), help=text, metavar=metavar, rich_help_panel=panel, show_default=False, **more
    )


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


SourceName = Annotated[str, argument("SOURCE", "A file, a model folder or a Hugging Face name.")]
CertificatePath = Annotated[Path, argument("CERT", "A certificate made by `certify prove`.")]
AsJson = Annotated[bool, option("--json", "Print one JSON document.")]
Classes = Annotated[
    Written | None,
    option("--classes", "Only these: 0-99,512,cat,added.", "LIST", parser=Written),
]
Data = Annotated[
    Path | None, option("--data", "Real inputs, or features: which classes occur?", "FILE")
]
TextFile = Annotated[
    Path | None, option("--text", "Text or JSON lines of chats, for a language model.", "FILE")
]
RefiningLimit = Annotated[
    float | None,
    option("--time-limit", "For refining; by default 600, or 15 for a network.", "SECONDS"),
]
Jobs = Annotated[int | None, option("--jobs", "Cores to use; by default all.", "N", Panel.RUNNING)]
Scheduler = Annotated[
    str | None,
    option("--scheduler", "Use this Dask scheduler's workers.", "ADDRESS", Panel.RUNNING),
]


# Marks a parameter that names a file to write. It must be writable, and none of the inputs.
OUTPUT = "output"
# Parameters whose values are words, even if some file has that name.
_NEVER_FILES = ("solver", "device", "norm", "precision", "duplicates", "scheduler")


def command(function: Callable[..., Exit]) -> Callable[..., None]:
    """Expand each dataclass parameter into its flags, and make the return value the exit code."""
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: p.annotation
        for name, p in parameters.items()
        if dataclasses.is_dataclass(p.annotation)
    }
    flat = [p for name, p in parameters.items() if name not in groups]
    flat += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]
    outputs = [p.name for p in flat if OUTPUT in p.annotation.__metadata__]

    @functools.wraps(function)
    def run(**values: Any) -> None:
        inputs = [x for name, x in values.items() if name not in (*outputs, *_NEVER_FILES)]
        for output in filter(None, map(values.get, outputs)):
            require_writable(output)
            require_distinct(output, *inputs)
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        raise typer.Exit(int(function(**values)))

    vars(run)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
