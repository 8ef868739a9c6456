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
from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.sources import read_numbers


class Panel(StrEnum):
    """The groups of flags in a command's help, in order."""

    FEATURES = "Domain: where the head's features lie (by default the model's own range)"
    INPUTS = "Domain: the whole network, from its inputs"
    GATE = "Gates, for CI"
    WINNING = "What counts as a win"
    QUESTION = "Other questions"
    SOURCE = "Reading the source (rarely needed)"
    RUNNING = "Running"


def option(flag: str, text: str, metavar: str | None = None, panel: Panel | None = None) -> Any:
    return typer.Option(
        *flag.split(), help=text, metavar=metavar, rich_help_panel=panel, show_default=False
    )


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text, show_default=False)


Source = Annotated[str, argument("SOURCE", "A file, a model folder or a Hugging Face name.")]
CertificatePath = Annotated[Path, argument("CERT", "A certificate made by `certify prove`.")]
AsJson = Annotated[bool, option("--json", "Print one JSON document.")]
Classes = Annotated[str | None, option("--classes", "Only these, such as 0-99,512.", "LIST")]
Data = Annotated[
    Path | None, option("--data", "Real inputs, or features: which classes occur?", "FILE")
]
Jobs = Annotated[int | None, option("--jobs", "Cores to use; by default all.", "N", Panel.RUNNING)]
Scheduler = Annotated[
    str | None,
    option("--scheduler", "Use this Dask scheduler's workers.", "ADDRESS", Panel.RUNNING),
]


def number_or_file(text: str, flag: str) -> float | Floats:
    try:
        return float(text)
    except ValueError:
        if not Path(text).exists():
            raise InputError(f"{flag}: {text!r} is neither a number nor a file") from None
    return read_numbers(text)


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

    @functools.wraps(function)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        raise typer.Exit(int(function(**values)))

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    vars(run)["__signature__"] = signature
    run.__annotations__ = {p.name: p.annotation for p in flat}
    return run
