"""The flags that state a domain, a margin and exclusions, and those of the gate."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from certify.audit.gate import Gate
from certify.cli.command import Panel, number_or_file, option
from certify.kernel.domains import Ball, Box, Domain, InputBox
from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, positive_number
from certify.kernel.questions import Question
from certify.model.head import Head
from certify.model.whole import whole_model
from certify.pipeline.asking import named_claims
from certify.sources.class_lists import listed_classes, parse_classes


@dataclass(frozen=True)
class StatementOptions:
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

    def __post_init__(self) -> None:
        given = {
            "--radius": self.radius is not None,
            "--lower or --upper": self.lower is not None or self.upper is not None,
            "--input-lower": self.input_lower is not None,
            "--unbounded": self.unbounded,
            "--own-range": self.own_range,
        }
        if len(named := [flag for flag in given if given[flag]]) > 1:
            raise InputError(f"{named[0]} and {named[1]} state different domains: give one")
        if (self.input_lower is None) != (self.input_upper is None):
            raise InputError("--input-lower and --input-upper need each other: give both")
        if self.radius is not None:
            positive_number(self.radius, "the radius")
        elif self.norm is not None:
            raise InputError("--norm needs --radius")

    def domain(self, head: Head) -> Domain | None:
        if self.input_lower is not None and self.input_upper is not None:
            lower = _input_ends(self.input_lower, "--input-lower", head)
            return InputBox(lower, _input_ends(self.input_upper, "--input-upper", head))
        if self.radius is not None:
            return Box(-self.radius, self.radius) if self.norm == "inf" else Ball(self.radius)
        if self.lower is not None or self.upper is not None:
            lower = _ends(self.lower, "--lower", -math.inf, head)
            return Box(lower, _ends(self.upper, "--upper", math.inf, head))
        if self.own_range and head.own_range is None:
            raise InputError(f"--own-range: the range of {head.origin.name} is not known")
        return head.own_range if self.own_range else Box() if self.unbounded else None

    def excluded(self, head: Head) -> list[int] | None:
        if self.exclude is None:
            return None
        if self.exclude == "suppressed":
            if not head.origin.suppressed:
                raise InputError(f"--exclude: {head.origin.name} lists no suppressed tokens")
            return list(head.origin.suppressed)
        if set(self.exclude) <= set("0123456789,- "):
            return parse_classes(self.exclude, head, "--exclude")
        return listed_classes(self.exclude, head, "--exclude")

    @property
    def files(self) -> list[str | None]:
        """The values that may name a file."""
        return [self.lower, self.upper, self.input_lower, self.input_upper, self.exclude]


def _ends(text: str | None, flag: str, default: float, head: Head) -> float | Floats:
    if text is None:
        return default
    ends = number_or_file(text, flag)
    if not isinstance(ends, float) and len(ends) != head.shape[1]:
        raise InputError(f"{flag}: {text} holds {len(ends)} numbers for {head.shape[1]} features")
    return ends


def _input_ends(text: str, flag: str, head: Head) -> float | Floats:
    ends = number_or_file(text, flag)
    network = None if isinstance(ends, float) else whole_model(head).network
    if network and (count := np.size(ends)) != network.inputs:
        raise InputError(f"{flag}: {text} holds {count} numbers for {network.inputs} inputs")
    return ends


@dataclass(frozen=True)
class GateOptions:
    fail_on_unargmaxable: Annotated[
        bool, option("--fail-on-unargmaxable", "Exit 1 on any finding.", panel=Panel.GATE)
    ] = False
    require: Annotated[
        str | None,
        option(
            "--require", "Exit 1 unless these can win: 4,7-9, labels or a file.", "LIST", Panel.GATE
        ),
    ] = None
    allow: Annotated[
        str | None, option("--allow", "Exit 1 on any finding but these.", "LIST", Panel.GATE)
    ] = None

    def gate(self, head: Head, question: Question, claims: list[int] | None) -> Gate | None:
        """Watches the claims that this command names, never those that a certificate chose."""
        if self == GateOptions():
            return None

        def listed(value: str | None, flag: str) -> frozenset[int]:
            named = [] if value is None else listed_classes(value, head, flag, question)
            return frozenset(named_claims(named, question).tolist())

        required = listed(self.require, "--require")
        if self.require is not None and not required:
            raise InputError(f"--require: {self.require} names no {question.noun}")
        watching = self.fail_on_unargmaxable or self.allow is not None
        return Gate(
            required=required,
            watched=frozenset((claims or range(question.count)) if watching else ()),
            allowed=listed(self.allow, "--allow"),
            suppressed=frozenset(head.origin.suppressed),
        )


def asked_claims(classes: str | None, head: Head, question: Question) -> list[int] | None:
    """What `--classes` names."""
    if classes is None:
        return None
    return named_claims(parse_classes(classes, head, "--classes", question), question).tolist()
