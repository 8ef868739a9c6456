"""The scikit-learn steps that treat a table column by column.

In the graph, a column that a OneHotEncoder takes is one entry of 0 or 1 for each category.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from certify.model.attributes import Attributes
from certify.model.building import concatenate
from certify.model.graph import Node, NotUnderstood, require
from certify.model.operators import Clip, Dense, Scale, Select
from certify.sources.live.sklearn_steps import (
    HARMLESS,
    NamedStep,
    choosing,
    flattened,
    operators_of,
    own_class,
)

# The categories of the columns that have them, by position.
Categories = Mapping[int, Any]

# The fitted attributes show what these did, and every input is of a known category.
_OF_THE_ENCODER = {
    "categories",
    "drop",
    "min_frequency",
    "max_categories",
    "handle_unknown",
    "dtype",
}


def categories_of(steps: list[NamedStep]) -> Categories:
    """Of the columns that reach an encoder through these steps unchanged."""
    step: Any = next((one for _, one in steps if own_class(one) != "SimpleImputer"), None)
    if own_class(step) == "OneHotEncoder":
        return dict(enumerate(step.categories_))
    parts = _parts(step) if own_class(step) == "ColumnTransformer" else ()
    return {
        columns[k]: categories
        for inner, columns in parts
        for k, categories in categories_of(inner).items()
    }


def dropped_by(step: Any) -> set[int]:
    """The columns that a ColumnTransformer gives to none of its parts."""
    if own_class(step) != "ColumnTransformer":
        return set()
    return set(range(step.n_features_in_)).difference(*(columns for _, columns in _parts(step)))


def entries_of(width: int, categories: Categories) -> list[range]:
    """Where each column is among the graph's entries."""
    sizes = (len(categories[k]) if k in categories else 1 for k in range(width))
    return list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(sizes)])))


def transformed(
    node: Node, categories: Categories, step: Any, name: str
) -> tuple[Node, Categories]:
    """What a step makes of the node, and the columns that still have categories after it."""
    if own_class(step) == "ColumnTransformer":
        return _by_column(node, categories, step, name), {}
    if own_class(step) == "OneHotEncoder":
        return _encoded(node, categories, step, name), {}
    operators = operators_of(step, name)
    require(not (operators and categories), "of a column that is also one-hot encoded")
    return node.then(*operators), categories


def _parts(step: Any) -> Iterator[tuple[list[NamedStep], list[int]]]:
    """The steps of each part of a ColumnTransformer, and its columns."""
    for name, part, _ in step.transformers_:
        columns = [k % step.n_features_in_ for k in step._transformer_to_input_indices[name]]
        if columns and not (isinstance(part, str) and part == "drop"):
            yield flattened([(name, part)]), columns


def _by_column(node: Node, categories: Categories, step: Any, name: str) -> Node:
    with Attributes(step.get_params(deep=False), HARMLESS) as given:
        given.expect("transformer_weights", None, {})
    entries, results = entries_of(step.n_features_in_, categories), []
    for steps, columns in _parts(step):
        part = node.then(Select(np.concatenate([entries[k] for k in columns]), name=name))
        left: Categories = {k: categories[c] for k, c in enumerate(columns) if c in categories}
        for inner_name, inner in steps:
            try:
                part, left = transformed(part, left, inner, inner_name)
            except NotUnderstood as reason:
                raise NotUnderstood(f"with {type(inner).__name__} {reason}".strip()) from None
        require(not left, "that passes on a column that is also one-hot encoded")
        results.append(part)
    joined = None if categories else _as_one_scaler(node, results, name)
    return joined or concatenate(results, 0, name)


def _as_one_scaler(node: Node, parts: list[Node], name: str) -> Node | None:
    """Where the parts only scale their columns, the model needs no merge."""
    columns, factors, shifts = [], [], []
    for part in parts:
        scalers = []
        while isinstance(part.operator, Scale):
            scalers.append(part.operator)
            part = part.inputs[0]
        if not isinstance(part.operator, Select) or part.inputs != (node,):
            return None
        factor, shift = np.ones(part.shape or ()), np.zeros(part.shape or ())
        for scaler in reversed(scalers):
            factor, shift = scaler.factor * factor, scaler.factor * shift + scaler.shift
        columns += part.operator.positions.tolist()
        factors.append(factor)
        shifts.append(shift)
    (width,) = node.shape or ()
    chosen = node if columns == list(range(width)) else node.then(choosing(columns, width, name))
    return chosen.then(Scale(np.concatenate(factors), np.concatenate(shifts), name=name))


def _encoded(node: Node, categories: Categories, step: Any, name: str) -> Node:
    """The entries less those that are dropped, with the infrequent ones of a column summed."""
    with Attributes(step.get_params(deep=False), HARMLESS | _OF_THE_ENCODER):
        own = dict(enumerate(step.categories_))
    require(as_text(own) == as_text(categories), "of a column that is not the model's own input")
    groups: list[list[int]] = []
    for k, entries in enumerate(entries_of(len(own), own)):
        infrequent = getattr(step, "infrequent_categories_", [None] * len(own))[k]
        rare = set(map(str, () if infrequent is None else infrequent))
        merged = [entry for entry, value in zip(entries, own[k], strict=True) if str(value) in rare]
        outputs = [[entry] for entry in entries if entry not in merged] + [merged] * bool(merged)
        dropped = None if step.drop_idx_ is None else step.drop_idx_[k]
        groups += [group for group in outputs if dropped is None or entries[dropped] not in group]
    require(groups, "that leaves nothing")
    if max(map(len, groups)) == 1:
        return node.then(Select(np.ravel(groups), name=name))
    every = np.arange(entries.stop)
    sums = Dense(np.array([np.isin(every, group) for group in groups], float), name=name)
    # The clip changes no row of categories, and shows the range.
    return node.then(sums, Clip(0.0, 1.0, name=name))


def as_text(categories: Categories) -> dict[int, tuple[str, ...]]:
    """Text can be compared, even where a category is NaN."""
    return {k: tuple(map(str, values)) for k, values in categories.items()}
