"""Real inputs or features, one for each row of a table or of an array, with any labels."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, as_floats
from certify.machine.budget import Budget
from certify.model.operators import Shape
from certify.sources.files import TABLE, format_of, open_tensors
from certify.sources.formats.long_table import LongTable, sample_of
from certify.sources.formats.table_layout import INDEX_NAME, Layout, lay_out
from certify.sources.guards import listed
from certify.sources.numerals import counts_up, is_missing, is_word, parse_with_gaps
from certify.sources.text import Warn, read_text, split_rows

TARGET_NAME = re.compile(r"(?i)(y|targets?|labels?|class(es)?|category)([ _-].*)?")


@dataclass
class Data:
    # Flattened samples. A missing value is NaN.
    rows: Floats
    # Those of a table's columns.
    names: Sequence[str] | None = None
    # The true class of each row, as it is written.
    labels: Sequence[Any] | None = None
    # The names of the arrays that it was read from.
    arrays: Sequence[str] = ()

    def __post_init__(self) -> None:
        # One label for a whole sequence says nothing of each of its positions.
        if self.labels is not None and len(self.labels) != len(self.rows):
            self.labels = None


def read_data(data: object, shape: Shape, noun: str, warn: Warn, budget: Budget) -> Data:
    """Samples of this shape, from a file or from memory. `noun` names their entries."""
    if not isinstance(data, str | os.PathLike):
        return _from_memory(data, shape, noun)
    path = Path(data)
    if format_of(path) is TABLE:
        return read_table(path, math.prod(shape), noun, warn, budget)
    tensors = stored = list(open_tensors(path).values())
    targets = [x for x in stored if TARGET_NAME.fullmatch(x.name)] if len(stored) > 1 else []
    if len(stored) > 1:
        fitting = [x for x in stored if _fits(x.shape, math.prod(shape), noun)]
        tensors = [x for x in fitting if x not in targets]
        if not tensors:
            raise InputError(
                f"{path} has no array with {math.prod(shape):,} {noun} a row: it holds "
                + listed([str(x) for x in stored])
            )
        if len(tensors) > 1:
            warn(f"{path}: the rows of {listed([x.name for x in tensors])} are all taken as data")
    require(tensors, f"{path} holds no array")
    rows = np.concatenate([_samples(x.numbers(), shape, noun, str(path)) for x in tensors])
    # As in x_train and y_train, an array's labels have the same ending.
    own = [[y for y in targets if _ending(y.name) == _ending(x.name)] for x in tensors]
    own = [targets] if len(tensors) == len(targets) == 1 else own
    labels = None
    if all(
        len(y) == 1 and y[0].shape[:1] == x.shape[:1] for x, y in zip(tensors, own, strict=True)
    ):
        labels = [label for [y] in own for label in one_each(y.read())]
    return Data(rows, None, labels, [x.name for x in tensors])


def named_arrays(data: object) -> Mapping[str, Any]:
    """Those of a mapping or of a file of arrays, as they are stored. Other data has none."""
    if not isinstance(data, str | os.PathLike):
        return data if isinstance(data, Mapping) else {}
    tensors = {} if format_of(Path(data)) is TABLE else open_tensors(Path(data))
    return {name: tensor.read() for name, tensor in tensors.items()}


def _from_memory(data: Any, shape: Shape, noun: str) -> Data:
    """An array, a pair of one and its labels, or a DataFrame that may have a column of labels."""
    labels, names = None, None
    is_pair = isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) > 1
    if is_pair and len(data[0]) == len(data[1]) and np.ndim(data[1]) == 1:
        data, labels = data[0], one_each(data[1])
    if hasattr(data, "columns"):
        spare = [x for x in data.columns if TARGET_NAME.fullmatch(str(x))]
        if len(spare) == 1 and len(data.columns) == math.prod(shape) + 1:
            data, labels = data.drop(columns=spare), list(data[spare[0]])
        names = list(data.columns) if all(isinstance(x, str) for x in data.columns) else None
    return Data(_samples(as_floats(data, "the data"), shape, noun, "the data"), names, labels)


def one_each(labels: Any) -> list[Any]:
    """From a vector, a column, or one-hot rows."""
    array = np.asarray(labels)
    array = array.reshape(len(array), -1)
    return (array[:, 0] if array.shape[1] == 1 else array.argmax(axis=1)).tolist()


def _ending(name: str) -> str:
    return "".join(re.split("[ _-]", name)[1:]).casefold()


def _fits(shape: Shape, width: int, noun: str) -> bool:
    """Features may also be hidden states, of shape (batch, sequence, width)."""
    return math.prod(shape[1:]) == width or (noun == "features" and shape[2:] == (width,))


def _samples(array: Floats, shape: Shape, noun: str, name: str) -> Floats:
    width = math.prod(shape)
    if array.ndim < 2 and width in (1, array.size):
        array = array.reshape(-1, width)
    if array.ndim < 2 or not _fits(array.shape, width, noun):
        raise InputError(
            f"{name} has shape {array.shape}, where rows of {width:,} {noun} are needed"
        )
    given, wanted = ([size for size in axes if size != 1] for axes in (array.shape[1:], shape))
    if len(given) > 1 and len(wanted) > 1 and given != wanted:
        raise InputError(
            f"{name} has samples of shape {array.shape[1:]}, and the model takes {shape}: "
            "put their axes in the model's order"
        )
    require(len(array), f"{name} has no rows")
    return array.reshape(-1, width)


def read_table(path: Path, width: int, noun: str, warn: Warn, budget: Budget) -> Data:
    """The `width` columns that hold inputs, and any that holds labels, while time lasts."""
    name, lines = str(path), read_text(path, warn).rstrip("\n").split("\n")
    sample = sample_of(lines)
    layout, columns = _find_inputs("\n".join(sample), name, width, noun, warn)
    spare = [j for j in range(layout.width) if j not in columns]
    inputs, label = layout.only(columns), _label_column(layout, spare)
    rows = parse_with_gaps(inputs.body, name)
    labels = None if label is None else layout.column(label)
    if len(lines) > len(sample):
        table = LongTable(name, lines, layout, columns).read(budget)
        rows = np.column_stack([table[j] for j in columns])
        labels = None if label is None else table[label].tolist()
    _name_gaps(rows, inputs.names, name, noun, warn)
    return Data(rows, inputs.names, labels)


def _name_gaps(rows: Floats, names: list[str] | None, name: str, noun: str, warn: Warn) -> None:
    gaps = np.isnan(rows)
    if (incomplete := np.flatnonzero(gaps.any(axis=1))).size:
        j = int(gaps.sum(axis=0).argmax())
        column = names[j] if names else f"number {j + 1} of the {noun}"
        require(len(incomplete) < len(gaps), f"{name}: every row lacks a value, such as {column}")
        which = listed([str(k + 1) for k in incomplete.tolist()])
        warn(f"{name}, row {which}: left out, as a value such as {column} is missing")


def _find_inputs(
    text: str, name: str, width: int, noun: str, warn: Warn
) -> tuple[Layout, list[int]]:
    layout = lay_out(split_rows(text, name), name, None, warn, gaps=True)
    # Even at the right width: a label in place of a missing column must not pass for an input.
    spare = [j for j in range(layout.width) if _is_no_input(layout, j, layout.width > width)]
    # Beside another column of labels, y is a coordinate.
    named_y = [j for j in spare if layout.names and layout.names[j].lower() == "y"]
    besides_y = [j for j in spare if j not in named_y]
    if layout.width - len(besides_y) == width and _label_column(layout, besides_y) is not None:
        spare = besides_y
    columns = [j for j in range(layout.width) if j not in spare]
    titles = listed([(layout.names and layout.names[j]) or f"column {j + 1}" for j in spare])
    if len(columns) != width:
        raise InputError(
            f"{name} has {len(columns):,} columns{f' besides {titles}' if spare else ''}, and the "
            f"model takes {width:,} {noun}; a column of labels may be headed label or target"
        )
    if spare and spare != [_label_column(layout, spare)]:
        warn(f"{name}: {titles} is not taken for one of the {noun}")
    first, *others = layout.body
    if layout.names is None and width > 2 and counts_up([first.cells[j] for j in columns], (0,)):
        require(others, f"{name} holds no rows of numbers")
        warn(f"{name}, line {first.line}: skipped, as it only numbers the columns")
        return Layout(None, others), columns
    return layout, columns


def _label_column(layout: Layout, spare: list[int]) -> int | None:
    """The one that is headed so, or else the only one of words."""
    titled = [j for j in spare if layout.names and TARGET_NAME.fullmatch(layout.names[j])]
    found = titled or [j for j in spare if all(map(is_word, layout.column(j)))]
    return found[0] if len(found) == 1 else None


def _is_no_input(layout: Layout, j: int, has_spare: bool) -> bool:
    """A column of text, of labels or of row numbers."""
    cells, title = layout.column(j), layout.names and layout.names[j]
    present = [cell for cell in cells if not is_missing(cell)]
    is_text = all(map(is_word, present)) and (present or has_spare)
    if is_text or (title and re.fullmatch("(?i)label|target", title)):
        return True
    if isinstance(title, str):
        return has_spare and bool(TARGET_NAME.fullmatch(title) or INDEX_NAME.fullmatch(title))
    return has_spare and j == 0 and len(cells) > 2 and counts_up(cells)
