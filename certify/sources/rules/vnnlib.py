"""A VNN-LIB file is one rule, which holds if its query is unsat."""

import math
import os
from pathlib import Path

from certify.kernel.errors import InputError, require
from certify.model.head import Head
from certify.model.operators import Column, Reshape, Shape
from certify.model.whole import whole_model
from certify.sources.foreign import VNNLIB_SUFFIXES
from certify.sources.rules.book import Notes, Rule, RuleBook
from certify.sources.rules.logic import Unbounded, breaches, no_breach
from certify.sources.rules.vnnlib_assertions import Assertions
from certify.sources.rules.vnnlib_float32 import has_rounding
from certify.sources.rules.vnnlib_syntax import Query, Variable, read_query


def is_vnnlib(rules: object) -> bool:
    return isinstance(rules, str | os.PathLike) and str(rules).lower().endswith(VNNLIB_SUFFIXES)


def read_vnnlib(path: Path, head: Head) -> RuleBook:
    return rule_book(Assertions(read_query(path)), head)


def rule_book(assertions: Assertions, head: Head) -> RuleBook:
    query = assertions.query
    _require_fit(query, head)
    names, formula = list(query.inputs), assertions.formula()
    try:
        claims = breaches(formula, len(names)) or [no_breach(len(names))]
    except Unbounded as open_end:
        raise InputError(
            f"{query.path}: {names[open_end.position]} has no {open_end.side} bound of its own; "
            "every input needs both, in every case of a disjunction"
        ) from None
    except InputError as error:
        raise InputError(f"{query.path}: {error}") from None
    rule = Rule(query.path.name, "no input meets all of its assertions", [claims])
    exact_sums = (
        f"the sums and products in {query.path} are taken exactly, and only the network's in "
        "float32; `certify verify` allows for the rounding of both"
    )
    rounds = query.in_float32 and any(map(has_rounding, query.assertions))
    notes = Notes(
        precision="fp32" if query.in_float32 else None,
        path=str(query.path),
        warnings=[exact_sums] if rounds else [],
    )
    return RuleBook(query.output.size, [rule], list(map(Column, names)), notes=notes)


def _require_fit(query: Query, head: Head) -> None:
    name = head.origin.name
    require(
        head.origin.raw_output,
        f"VNN-LIB is about a model's own output, and {name} was read for its head: load or export "
        "the model with --raw-output (raw_output=True in Python)",
    )
    network = whole_model(head).network
    assert network
    assert head.graph
    # The features are the output, flattened. An export has forgotten its shape.
    features = head.graph.features
    output = features.inputs[0] if isinstance(features.operator, Reshape) else features
    for variable, shape, size in (
        (query.input, head.graph.input_shape, network.inputs),
        (query.output, output.shape, head.shape[0]),
    ):
        if not _fits(variable, actual := shape or (size,)):
            role = "input" if variable is query.input else "output"
            raise InputError(
                f"{query.path} declares {variable}, and the {role} of {name} is {list(actual)}"
            )
    if query.in_float32 and (reason := head.origin.unknown_rounding):
        raise InputError(
            f"{query.path} declares float32, and {reason}; declare real to ask about {name} in "
            "exact arithmetic"
        )


def _fits(variable: Variable, shape: Shape) -> bool:
    """Axes of length 1 change no order, and a flat list is taken in row-major order."""
    declared, actual = ([x for x in lengths if x != 1] for lengths in (variable.shape, shape))
    is_flat = min(len(declared), len(actual)) <= 1
    return declared == actual or (is_flat and variable.size == math.prod(shape))
