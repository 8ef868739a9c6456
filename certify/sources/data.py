"""Real inputs or features, one for each row of a table or of an array."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Floats, as_floats
from certify.model.operators import Shape
from certify.sources.files import TABLE, format_of, open_tensors
from certify.sources.formats.table_layout import INDEX_NAME, Layout, lay_out
from certify.sources.guards import listed
from certify.sources.numerals import counts_up, is_word, parse_numbers
from certify.sources.text import Warn, delimiter_of, read_text, split_rows

# How many lines of a long table show its layout.
_SAMPLE_LINES = 1000
_TARGET_NAME = re.compile(r"(?i)(y|targets?|labels?|class(es)?|category)([ _-].*)?")


def read_data(data: object, shape: Shape, noun: str, warn: Warn) -> Floats:
    """Flattened samples of this shape, from a file or an array. `noun` names their entries."""
    if not isinstance(data, str | os.PathLike):
        return _samples(as_floats(data, "the data"), shape, noun, "the data")
    path = Path(data)
    if format_of(path) is TABLE:
        return read_table(path, math.prod(shape), noun, warn)[1]
    tensors = list(open_tensors(path).values())
    if len(tensors) > 1:
        fitting = [
            x
            for x in tensors
            if math.prod(x.shape[1:]) == math.prod(shape) and not _TARGET_NAME.fullmatch(x.name)
        ]
        if not fitting:
            raise InputError(
                f"{path} has no array with {math.prod(shape):,} {noun} a row: it holds "
                + listed([str(x) for x in tensors])
            )
        if len(fitting) > 1:
            warn(f"{path}: the rows of {listed([x.name for x in fitting])} are all taken as data")
        tensors = fitting
    require(tensors, f"{path} holds no array")
    return np.concatenate([_samples(x.numbers(), shape, noun, str(path)) for x in tensors])


def _samples(array: Floats, shape: Shape, noun: str, name: str) -> Floats:
    width = math.prod(shape)
    if array.ndim < 2 and width in (1, array.size):
        array = array.reshape(-1, width)
    if array.ndim < 2 or math.prod(array.shape[1:]) != width:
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
    return array.reshape(len(array), width)


def read_table(path: Path, width: int, noun: str, warn: Warn) -> tuple[list[str] | None, Floats]:
    """The names of the `width` columns that hold inputs, if they have names, and their numbers."""
    name, text = str(path), read_text(path, warn)
    if text.count("\n") > _SAMPLE_LINES:
        # Whatever is not plain is read cell by cell, which can say where a fault is.
        with suppress(ValueError):
            return _read_plain(text.split("\n"), name, width, noun, warn)
    layout, columns = _find_inputs(text, name, width, noun, warn)
    inputs = layout.only(columns)
    return inputs.names, parse_numbers(inputs.body, name)


def _read_plain(
    lines: list[str], name: str, width: int, noun: str, warn: Warn
) -> tuple[list[str] | None, Floats]:
    """A long table that goes on as it begins, at NumPy's speed. Raises ValueError for any other."""
    sample, remarks = "\n".join(lines[:_SAMPLE_LINES]), list[str]()
    layout, columns = _find_inputs(sample, name, width, noun, remarks.append)
    record = [(str(j), float if j in columns else "U1") for j in range(layout.width)]
    body = lines[layout.body[0].line - 1 :]
    table = np.loadtxt(body, record, comments=None, delimiter=delimiter_of(sample), quotechar='"')
    values = np.column_stack([table[str(j)] for j in columns])
    if not (np.abs(values) < 2**53).all():
        raise ValueError("a number is not finite, or may have been rounded")
    for remark in remarks:
        warn(remark)
    return layout.only(columns).names, values


def _find_inputs(
    text: str, name: str, width: int, noun: str, warn: Warn
) -> tuple[Layout, list[int]]:
    layout = lay_out(split_rows(text, name), name, None, warn)
    # Even at the right width: a label in place of a missing column must not pass for an input.
    spare = [j for j in range(layout.width) if _is_no_input(layout, j, layout.width > width)]
    columns = [j for j in range(layout.width) if j not in spare]
    titles = listed([(layout.names and layout.names[j]) or f"column {j + 1}" for j in spare])
    if len(columns) != width:
        raise InputError(
            f"{name} has {len(columns):,} columns{f' besides {titles}' if spare else ''}, and the "
            f"model takes {width:,} {noun}; a column of labels may be headed label or target"
        )
    if spare:
        warn(f"{name}: {titles} is not taken for one of the {noun}")
    first, *others = layout.body
    if layout.names is None and width > 2 and counts_up([first.cells[j] for j in columns], (0,)):
        require(others, f"{name} holds no rows of numbers")
        warn(f"{name}, line {first.line}: skipped, as it only numbers the columns")
        return Layout(None, others), columns
    return layout, columns


def _is_no_input(layout: Layout, j: int, has_spare: bool) -> bool:
    """A column of labels or row numbers."""
    cells, title = layout.column(j), layout.names and layout.names[j]
    if all(map(is_word, cells)) or (title and re.fullmatch("(?i)label|target", title)):
        return True
    if isinstance(title, str):
        return has_spare and bool(_TARGET_NAME.fullmatch(title) or INDEX_NAME.fullmatch(title))
    return has_spare and j == 0 and len(cells) > 2 and counts_up(cells)
