"""The inputs of an exported pipeline as one table: an input for each column, and its encoders.

In the graph, a column that a OneHotEncoder takes is one entry of 0 or 1 for each category.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model import operators as ops
from certify.model.graph import Node, NotUnderstood, require
from certify.sources.formats.onnx.program import RESHAPES, Call, Program, names, operator
from certify.sources.formats.onnx.step import Translated

# A stored input, and one of its columns.
_Place = tuple[str, int]
# A cast to one of these types keeps every category that is at most this large.
_ROOMY_TYPES, _LARGEST_CATEGORY = ("float32", "float64", "int32", "int64"), 2**24


@dataclass(frozen=True)
class InputTable:
    node: Node
    # One for each entry, if each column is an input of its own.
    entry_names: list[str] | None
    # The stored inputs and the encoders' outputs.
    values: dict[str, Translated]
    spans: Mapping[_Place, range]
    categories: Mapping[_Place, Any]
    types: Mapping[str, Any]

    def feeds(self, sample: Floats) -> tuple[Floats, dict[str, Any]]:
        """The nearest entries that the model can be given, and the same as a row of each input."""
        entries, rows = sample.astype(np.float64), dict[str, list[Any]]()
        for place, span in self.spans.items():
            kind = self.types[place[0]]
            if place in self.categories:
                chosen = entries[span].argmax()
                entries[span], cell = np.arange(len(span)) == chosen, self.categories[place][chosen]
            elif kind.hasobject:
                cell = ""
            else:
                entries[span] = cell = entries[span.start].astype(kind)
            rows.setdefault(place[0], []).append(cell)
        return entries, {name: np.array(row, self.types[name]) for name, row in rows.items()}


def input_table(program: Program) -> InputTable | None:
    """None unless the model has a OneHotEncoder, or several inputs that are one column each."""
    try:
        return _table(program)
    except NotUnderstood:
        return None


def _table(program: Program) -> InputTable:
    widths = {name: _width(program, name) for name in program.stored.inputs}
    encoders = [call for call in program.calls if operator(call) == "OneHotEncoder"]
    named = len(widths) > 1 and set(widths.values()) == {1}
    require(named or encoders)
    types = {name: _type(program, program.types[name]) for name in widths}
    encoded = {call.output[0]: _places(program, call.input[0]) for call in encoders}
    categories: dict[_Place, Any] = {}
    for call in encoders:
        for place in encoded[call.output[0]]:
            own = _categories(program, call, types[place[0]])
            require(categories.setdefault(place, own) == own)
    places = [(name, k) for name, width in widths.items() for k in range(width)]
    ends = accumulate((len(categories.get(place, [0])) for place in places), initial=0)
    spans = {place: range(*pair) for place, pair in zip(places, pairwise(ends), strict=True)}
    columns = tuple(
        ops.Column(
            name if named else f"x{j}",
            tuple(map(str, categories[name, k])) if (name, k) in categories else None,
            whole=types[name].kind in "iub" and (name, k) not in categories,
            ignored=not program.uses[name],
            values=tuple(categories.get((name, k), ())),
        )
        for j, (name, k) in enumerate(places)
    )
    node = Node(ops.Input(columns), (), (spans[places[-1]].stop,))
    values = {}
    for name, width in widths.items():
        own = [(spans[name, k], categories.get((name, k))) for k in range(width)]
        values[name] = Translated(node.then(_raw(name, own, types[name], node.size or 0)))
    for output, own in encoded.items():
        positions = np.array([spans[place] for place in own])
        values[output] = Translated(
            node.then(ops.Select(positions.reshape(program.sample(output) or -1)))
        )
    entry_names = [name for column in columns for name in column.entry_names] if named else None
    return InputTable(node, entry_names, values, spans, categories, types)


def _width(program: Program, value: str) -> int:
    dims = program.dims.get(value, ())
    require(len(dims) == 2 and dims[0] == program.batch and dims[1])
    return int(dims[1] or 0)


def _type(program: Program, code: int) -> Any:
    return program.onnx.helper.tensor_dtype_to_np_dtype(code)


def _categories(program: Program, call: Call, kind: Any) -> list[Any]:
    """`zeros` says what becomes of an unknown category, and no input has one."""
    options = program.attributes(call)
    require(options.keys() <= {"cats_strings", "cats_int64s", "zeros"})
    if kind.hasobject:
        found: list[Any] = names(np.array(options.get("cats_strings", ()), object))
    else:
        found = list(options.get("cats_int64s", ()))
        require(all(abs(x) <= _LARGEST_CATEGORY and np.array(x).astype(kind) == x for x in found))
    require(0 < len(found) == len(set(found)))
    return found


def _places(program: Program, value: str) -> list[_Place]:
    """The columns that a value holds unchanged, in order."""
    if value in program.stored.inputs:
        return [(value, k) for k in range(_width(program, value))]
    require(call := program.maker(value))
    op, options = operator(call), program.attributes(call)
    if op == "Concat":
        require(options["axis"] in (1, -1) and _width(program, value))
        return [place for part in call.input for place in _places(program, part)]
    before = _places(program, call.input[0])
    if op == "ArrayFeatureExtractor" or (op == "Gather" and options.get("axis") in (1, -1)):
        chosen = program.array(call.input[1])
        require(chosen is not None and _width(program, call.input[0]))
        return [before[k] for k in np.ravel(chosen).tolist()]
    keeps = op == "Cast" and _type(program, options["to"]).name in _ROOMY_TYPES
    require(keeps or op == "Identity" or (op in RESHAPES and program.sample(value)))
    return before


def _raw(name: str, columns: list[tuple[range, Any]], kind: Any, entries: int) -> ops.Operator:
    """What gives a stored input's numbers. A category's is a sum over the column's entries."""
    if kind.hasobject:
        return ops.Opaque(f"the text {name}", (len(columns),), weighted=False)
    if not any(categories for _, categories in columns):
        return ops.Select(np.array([span.start for span, _ in columns]), name=name)
    weights = np.zeros((len(columns), entries))
    for row, (span, categories) in zip(weights, columns, strict=True):
        row[span] = categories or 1
    return ops.Dense(weights)
