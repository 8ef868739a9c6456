"""Matches the names in a user's file with the model's."""

import difflib
import re
from collections.abc import Collection, Sequence

from certify.kernel.errors import InputError
from certify.model import operators as ops
from certify.model.head import Head
from certify.sources.guards import listed, quoted

# After these, each feature is still one of the inputs.
_ENTRYWISE = (ops.Scale, ops.Clip)


def meant(name: str, known: Collection[str]) -> str | None:
    """The known name that is the same, or the same as skl2onnx spells it."""
    return next((x for x in (name, re.sub(r"\W|^(?=\d)", "_", name)) if x in known), None)


def nearest(name: str, known: Collection[str]) -> str:
    """The end of a message about a name that is not known."""
    if close := _closest(name, known):
        return f"; did you mean {quoted(close)}?"
    return f"; there are {listed([quoted(x) for x in known])}" if known else ""


def _closest(name: str, known: Collection[str]) -> str | None:
    folded = {x.casefold(): x for x in known}
    return next((folded[x] for x in difflib.get_close_matches(name.casefold(), folded, 1)), None)


def places(header: Sequence[str], wanted: Collection[str], source: str) -> dict[str, int]:
    """Where each of the wanted names is in the header, if it is there."""
    found: dict[str, int] = {}
    for place, title in enumerate(header):
        if (name := meant(title, wanted)) is not None and found.setdefault(name, place) != place:
            raise InputError(f"{source} names {quoted(name)} twice")
    return found


def order_of(header: Sequence[str], wanted: Sequence[str], source: str) -> list[int]:
    """Where each of the wanted names is in the header. All must be there."""
    found = places(header, dict.fromkeys(wanted), source)
    for name in wanted:
        if name not in found:
            spare = [title for j, title in enumerate(header) if j not in found.values()]
            close = _closest(name, spare)
            has = f"; it has {listed([quoted(x) for x in header])}"
            hint = f"; is {quoted(close)} a misspelling of it?" if close else has
            raise InputError(f"{source} has nothing named {quoted(name)}{hint}")
    return [found[name] for name in wanted]


def model_order(
    names: Sequence[str] | None, head: Head, noun: str, source: str
) -> list[int] | None:
    """Where each of the model's inputs or features is among the names; None if either has none."""
    known, graph = head.origin.feature_names, head.graph
    if graph and (noun == "input" or all(isinstance(x, _ENTRYWISE) for x in graph.before_head)):
        known = tuple(graph.input_names or ())
    if not names or not known or len(set(known)) < len(known):
        return None
    # A table of weights may be headed w1, w2, and its features called anything else.
    shared = {x.casefold() for x in names} & {x.casefold() for x in known}
    return order_of(names, known, source) if graph or shared else None
