"""The groups of flags: how to read a source, what to state and to gate, and how to run."""

from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, fields, make_dataclass
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from certify.cli.command import Jobs, Panel, Scheduler, option
from certify.cli.output import progress_bar, warn
from certify.kernel.domains import Ball, Between, Box, Domain, InputBox
from certify.kernel.errors import require
from certify.kernel.floats import Floats, positive_number
from certify.model.head import Head
from certify.model.whole import whole_model
from certify.pipeline.asking import KEYWORDS, Flag
from certify.pipeline.checking import Source
from certify.pipeline.gate import Gate
from certify.sources.bounds import box_of
from certify.sources.choices import Choices, flag
from certify.sources.class_lists import listed_classes
from certify.sources.vectors import Vector, read_vector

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


def _field(one: Flag) -> tuple[str, Any, Any]:
    panel = Panel.WINNING if one.winning else Panel.QUESTION
    kind = (str if one.kind is Floats else one.kind) | None
    return one.name, Annotated[kind, option(flag(one.name), one.help, one.metavar, panel)], None


_QuestionFlags = make_dataclass(
    "QuestionFlags", map(_field, KEYWORDS.values()), frozen=True, kw_only=True
)


@dataclass(frozen=True)
class StatementOptions(_QuestionFlags):  # type: ignore[misc, valid-type]
    radius: Annotated[
        float | None, option("--radius", "The ball ‖z‖ ≤ R.", "R", Panel.FEATURES)
    ] = None
    norm: Annotated[
        Literal["2", "inf"] | None,
        option("--norm", "With inf, --radius gives a cube.", "2|inf", Panel.FEATURES),
    ] = None
    lower: Annotated[
        str | None,
        option("--lower", "z ≥ L: a number, or a file of d numbers.", "L", Panel.FEATURES),
    ] = None
    upper: Annotated[
        str | None,
        option("--upper", "z ≤ U: a number, or a file of d numbers.", "U", Panel.FEATURES),
    ] = None
    input_lower: Annotated[
        str | None,
        option(
            "--input-lower",
            "Prove the whole network, for inputs ≥ L: a number or a file.",
            "L",
            Panel.INPUTS,
        ),
    ] = None
    input_upper: Annotated[
        str | None,
        option("--input-upper", "And for inputs ≤ U. Both must be finite.", "U", Panel.INPUTS),
    ] = None
    unbounded: Annotated[bool, option("--unbounded", "Any z at all.", panel=Panel.FEATURES)] = False
    own_range: Annotated[
        bool,
        option(
            "--own-range", "The model's own range: the default, if known.", panel=Panel.FEATURES
        ),
    ] = False
    margin: Annotated[
        float | None,
        option(
            "--margin",
            "A win must be by more than M logits; M may be negative.",
            "M",
            Panel.WINNING,
        ),
    ] = None
    exclude: Annotated[
        str | None,
        option(
            "--exclude", "Leave out rivals: 4,7-9, a file, or 'suppressed'.", "LIST", Panel.WINNING
        ),
    ] = None

    @property
    def _domain_flags(self) -> list[str]:
        given = {
            "--radius": self.radius is not None,
            "--lower or --upper": self.lower is not None or self.upper is not None,
            "--input-lower": self.input_lower is not None,
            "--unbounded": self.unbounded,
            "--own-range": self.own_range,
        }
        return [name for name in given if given[name]]

    def __post_init__(self) -> None:
        named = self._domain_flags
        require(len(named) < 2, f"{' and '.join(named[:2])} state different domains: give one")
        both_or_neither = (self.input_lower is None) == (self.input_upper is None)
        require(both_or_neither, "--input-lower and --input-upper need each other: give both")
        require(self.norm is None or self.radius is not None, "--norm needs --radius")
        if self.radius is not None:
            positive_number(self.radius, "the radius")

    def keywords(self) -> dict[str, Any]:
        """As the exported functions take them."""
        question = {
            name: _number_or_file(value, flag(name)).numbers
            if KEYWORDS[name].kind is Floats
            else value
            for name in KEYWORDS
            if (value := getattr(self, name)) is not None
        }
        return {
            "domain": self._domain if self._domain_flags else None,
            "margin": self.margin,
            "exclude": None if self.exclude is None else partial(_excluded, self.exclude),
            **question,
        }

    def warnings(self, head: Head) -> list[str]:
        """What to know of a head before this is proved about it."""
        from_inputs = bool(self.rules) or self.input_lower is not None
        warnings = list(head.origin.warnings_for(from_inputs=from_inputs))
        if not (from_inputs or self._domain_flags or head.own_range) and (
            note := head.origin.range_note
        ):
            warnings.append(f"range unknown, so unbounded unless a domain is given: {note}")
        return warnings

    def _domain(self, head: Head) -> Domain | None:
        if self.input_lower is not None and self.input_upper is not None:
            return _box(InputBox, self.input_lower, self.input_upper, head)
        if self.radius is not None:
            return Box(-self.radius, self.radius) if self.norm == "inf" else Ball(self.radius)
        if self.lower is not None or self.upper is not None:
            lower = "-inf" if self.lower is None else self.lower
            return _box(Box, lower, "inf" if self.upper is None else self.upper, head)
        unknown = self.own_range and head.own_range is None
        require(not unknown, f"--own-range: the range of {head.origin.name} is not known")
        return head.own_range if self.own_range else Box()


def _excluded(text: str, head: Head) -> list[int]:
    origin = head.origin
    if text == "suppressed":
        require(origin.suppressed, f"--exclude: {origin.name} lists no suppressed tokens")
        return list(origin.suppressed)
    return listed_classes(text, head, "--exclude")


def _number_or_file(text: str, flag: str, side: str | None = None) -> Vector:
    try:
        return Vector(np.array(float(text)))
    except ValueError:
        require(Path(text).exists(), f"{flag}: {text!r} is neither a number nor a file")
    return read_vector(Path(text), side)


def _box(kind: type[Between], lower: str, upper: str, head: Head) -> Domain:
    """Each end is one bound for all the features or inputs, or a file with one for each."""
    ends = []
    for text, side in ((lower, "lower"), (upper, "upper")):
        name = f"--input-{side}" if kind is InputBox else f"--{side}"
        ends.append(vector := _number_or_file(text, name, side))
        if vector.numbers.ndim:
            network = whole_model(head).network if kind is InputBox else None
            count, given = network.inputs if network else head.shape[1], len(vector.numbers)
            wrong = f"{name}: {text} holds {given} numbers for {count} {kind.entry_name}s"
            require(given == count, wrong)
    return box_of(kind, ends[0], ends[1], head)
