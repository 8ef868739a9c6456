"""Real examples, a batch at a time, as the points and the features that a statement is about."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, Indices, row_slices
from certify.machine.budget import Budget
from certify.model import operators as ops
from certify.model.graph import HeadedGraph, Node, ancestors, evaluate
from certify.model.head import Head
from certify.sources.data import TARGET_NAME, Data, named_arrays, one_each, read_data
from certify.sources.guards import first_line, listed
from certify.sources.names import model_order, places
from certify.sources.text import Warn
from certify.text import shown_label

NO_LABEL = -1
# A batch holds about this many of the widest layer's values.
BATCH_CELLS = 2**22
# Where that width is not known, it holds this many rows.
NAMED_AT_ONCE = 32


@dataclass(frozen=True)
class Batch:
    # The number of its first row, from 0.
    start: int
    # The head's features, or the inputs if the statement is about those.
    values: Floats
    # The true class at each row, or NO_LABEL.
    labels: Indices


class Examples:
    """Rows of a table or an array. Text has a class of its own."""

    noun, count = "row", 0
    # Whether the features are those that the model itself computed.
    from_the_model = False
    # The true class of each example, unless they have none.
    labels: Indices | None = None
    why_unlabelled: str | None = 'the data has no labels, such as a column named "label"'

    def batches(self) -> Iterator[Batch]:
        raise NotImplementedError

    def place(self, row: int) -> tuple[int, str | None]:
        """The number by which a user finds a row, and the text that leads up to it."""
        return row + 1, None

    def _batch(self, part: slice, values: Floats, head: Head) -> Batch:
        count, d = part.stop - part.start, head.shape[1]
        if self.from_the_model and values.size != count * d:
            raise InputError(
                f"{head.origin.name} predicts at several places of each input: give its features "
                f"as the data, {d:,} a row"
            )
        labels = np.full(count, NO_LABEL) if self.labels is None else self.labels[part]
        return Batch(part.start, values.reshape(count, -1), labels)

    def take_labels(self, labels: Sequence[Any], head: Head, warn: Warn) -> None:
        """A label of the model's wins over an index, as in classes 1 to 5. A blank is none."""
        texts, positions = np.unique([_as_text(x) for x in labels], return_inverse=True)
        given = set(texts.tolist()) - {""}
        known = {_as_text(x): k for k, x in reversed(list(enumerate(head.labels or ())))}
        indices = {str(k): k for k in range(head.shape[0])}
        if given <= indices.keys() and (head.origin.vocabulary or not given <= known.keys()):
            known = indices
        if strange := sorted(given - known.keys()):
            self.why_unlabelled = f"the model has no class {shown_label(strange[0])}"
            warn(f"the data's labels are not used: {self.why_unlabelled}")
        elif given:
            self.labels = np.array([known[x] if x else NO_LABEL for x in texts])[positions]
            self.why_unlabelled = None


class Rows(Examples):
    def __init__(
        self, head: Head, data: object, inputs: int | None, warn: Warn, budget: Budget
    ) -> None:
        self.head, shape = head, head.graph and head.graph.input_shape
        if inputs:
            self.data = read_data(data, shape or (inputs,), "inputs", warn, budget)
        else:
            self.data, self.from_the_model = _inputs_or_features(head, data, warn, budget)
        noun = "input" if inputs or self.from_the_model else "feature"
        if order := model_order(self.data.names, head, noun, "the data"):
            self.data.rows = self.data.rows[:, order]
        self.count = len(self.data.rows)
        if self.data.labels is not None and not head.multi_label:
            self.take_labels(self.data.labels, head, warn)

    def batches(self) -> Iterator[Batch]:
        graph, rows = self.head.graph, self.data.rows
        widths = [rows.shape[1], *(node.size or 0 for node in (graph.nodes if graph else ()))]
        for part in row_slices(self.count, max(widths), BATCH_CELLS):
            values = rows[part]
            if graph and self.from_the_model:
                # A runtime may make a number of a missing value, or refuse the whole batch.
                complete = np.asarray(~np.isnan(values).any(axis=1))
                if complete.any():
                    values = np.where(complete[:, None], values, values[complete.argmax()])
                values = _features(graph, values, self.head.origin.name)
                values = np.where(complete[:, None], values.reshape(len(complete), -1), np.nan)
            yield self._batch(part, values, self.head)


class NamedInputs(Examples):
    """For a model that takes several inputs, or one of any size: an array for each, by name."""

    from_the_model = True

    def __init__(self, head: Head, arrays: Mapping[str, Any], warn: Warn) -> None:
        assert head.graph
        self.head, self.graph = head, head.graph
        self.inputs = {name: np.asarray(arrays[name]) for name in _input_names(head.graph)}
        [self.count, *others] = {len(array) for array in self.inputs.values()}
        require(self.count and not others, "the data's arrays must have equally many rows")
        targets = [x for x in arrays if TARGET_NAME.fullmatch(x) and len(arrays[x]) == self.count]
        if len(targets) == 1 and not head.multi_label:
            self.take_labels(one_each(arrays[targets[0]]), head, warn)

    def batches(self) -> Iterator[Batch]:
        for part in row_slices(self.count, 1, NAMED_AT_ONCE):
            inputs = {name: array[part] for name, array in self.inputs.items()}
            yield self._batch(part, _features(self.graph, inputs, self.head.origin.name), self.head)


def examples_of(
    head: Head, data: object, inputs: int | None, warn: Warn, budget: Budget
) -> Examples:
    """`inputs` is their number, if the statement is about a box of them."""
    graph = head.graph
    if (
        graph
        and not (graph.input_shape or inputs)
        and graph.runtime
        and graph.runtime.evaluate_named
    ):
        arrays = named_arrays(data)
        if arrays.keys() >= set(_input_names(graph)):
            return NamedInputs(head, arrays, warn)
    return Rows(head, data, inputs, warn, budget)


def _input_names(graph: HeadedGraph) -> list[str]:
    return [node.operator.name for node in graph.inputs]


def _as_text(label: Any) -> str:
    text = "" if label is None or label != label else str(label).strip()
    return text.removesuffix(".0") if text.lstrip("-").replace(".", "", 1).isdecimal() else text


def _inputs_or_features(head: Head, data: object, warn: Warn, budget: Budget) -> tuple[Data, bool]:
    """The rows, and whether they are inputs. Their width tells which."""
    graph, d = head.graph, head.shape[1]
    if not (graph and graph.before_head):
        return read_data(data, (d,), "features", warn, budget), False
    shape, problems = graph.input_shape, []
    if shape and math.prod(shape) == d:
        found = read_data(data, shape, "inputs", warn, budget)
        if places(found.names or (), graph.input_names or (), "the data"):
            return found, True
        if found.arrays in (["inputs"], ["features"]):
            return found, found.arrays == ["inputs"]
        warn(
            f"the model has as many inputs as features, and the data is taken for its "
            f"{'features' if found.labels is None else 'inputs'}: an npz array named inputs or "
            "features says which"
        )
        return found, found.labels is not None
    for wanted, noun in (shape, "inputs"), ((d,), "features"):
        remarks: list[str] = []
        try:
            found = (
                read_data(data, wanted, noun, remarks.append, budget)
                if wanted
                else _no_shape(graph)
            )
        except InputError as error:
            problems.append(str(error))
            continue
        for remark in remarks:
            warn(remark)
        return found, noun == "inputs"
    raise InputError("; ".join(dict.fromkeys(problems)))


def _no_shape(graph: HeadedGraph) -> Data:
    if graph.runtime and graph.runtime.evaluate_named:
        raise InputError(f"inputs must be an npz with the arrays {listed(_input_names(graph))}")
    raise InputError("the model cannot be given inputs, as their number or their size is open")


def _features(graph: HeadedGraph, inputs: Floats | Mapping[str, Any], name: str) -> Floats:
    """From the model's own runtime as far as that shows them, and from the graph after that."""
    runtime = graph.runtime
    if runtime and runtime.fills_inputs and not isinstance(inputs, Mapping):
        # Its other way in is for random numbers, which it may change to suit the model.
        inputs = {_input_names(graph)[0]: inputs.reshape(len(inputs), *(graph.input_shape or ()))}
    given: dict[Node, Any] = {} if isinstance(inputs, Mapping) else {graph.inputs[0]: inputs}
    shown = [node for node in (runtime.keys if runtime else ()) if node not in given]
    nodes = ancestors([graph.features], [*given, *shown])
    for node in nodes:
        if isinstance(node.operator, ops.Opaque) and node not in shown:
            why = f"{runtime.name} does not show its result" if runtime else graph.self_test.note
            raise InputError(f"{name} cannot be run on inputs, as it has {node.operator}: {why}")
    if runtime and (wanted := [node for node in nodes if node in shown]):
        try:
            if isinstance(inputs, Mapping) and runtime.evaluate_named:
                values = runtime.evaluate_named(inputs, [runtime.keys[node] for node in wanted])
            else:
                values = runtime.values(graph.inputs[0], given[graph.inputs[0]], wanted)
        except Exception as error:  # The model's own code ran.
            cause = first_line(error)
            raise InputError(f"{runtime.name} cannot run {name} on the data ({cause})") from error
        given |= zip(wanted, values, strict=True)
    return evaluate(given, [graph.features])[0]
