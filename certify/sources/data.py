"""Real inputs or features, one for each row of a table or of an array."""

import math
import os
import re
from pathlib import Path

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, as_floats
from certify.model.operators import Shape
from certify.sources.files import format_of, open_tensors
from certify.sources.formats.table_layout import INDEX_NAME, Layout, lay_out
from certify.sources.guards import listed
from certify.sources.numerals import counts_up, is_word, parse_numbers
from certify.sources.text import Row, Warn, read_text, split_rows

_TARGET_NAME = re.compile(r"(?i)(y|targets?|labels?|class(es)?|category)([ _-].*)?")


def read_data(data: object, shape: Shape, noun: str, warn: Warn) -> Floats:
    """Flattened samples of this shape, from a file or an array. `noun` names their entries."""
    if not isinstance(data, str | os.PathLike):
        return _samples(as_floats(data, "the data"), shape, noun, "the data")
    path = Path(data)
    if format_of(path) == "table":
        return _read_table(path, math.prod(shape), noun, warn)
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
    if not tensors:
        raise InputError(f"{path} holds no array")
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
    if not len(array):
        raise InputError(f"{name} has no rows")
    return array.reshape(len(array), width)


def _read_table(path: Path, width: int, noun: str, warn: Warn) -> Floats:
    name = str(path)
    layout = lay_out(split_rows(read_text(path, warn), name), name, None, warn)
    columns = list(range(len(layout.body[0].cells)))
    # Even at the right width: a label in place of a missing column must not pass for an input.
    spare = [j for j in columns if _is_no_input(layout, j, has_spare=len(columns) > width)]
    columns = [j for j in columns if j not in spare]
    titles = listed([(layout.names and layout.names[j]) or f"column {j + 1}" for j in spare])
    if len(columns) != width:
        raise InputError(
            f"{name} has {len(columns):,} columns{f' besides {titles}' if spare else ''}, and the "
            f"model takes {width:,} {noun}; a column of labels may be headed label or target"
        )
    if spare:
        warn(f"{name}: {titles} is not taken for one of the {noun}")
    body = layout.body
    if layout.names is None and width > 2 and counts_up([body[0].cells[j] for j in columns], (0,)):
        warn(f"{name}, line {body[0].line}: skipped, as it only numbers the columns")
        body = body[1:]
    if not body:
        raise InputError(f"{name} holds no rows of numbers")
    return parse_numbers([Row(row.line, [row.cells[j] for j in columns]) for row in body], name)


def _is_no_input(layout: Layout, j: int, *, has_spare: bool) -> bool:
    """A column of labels or row numbers."""
    cells, title = [row.cells[j] for row in layout.body], layout.names and layout.names[j]
    if all(map(is_word, cells)) or (title and re.fullmatch("(?i)label|target", title)):
        return True
    if isinstance(title, str):
        return has_spare and bool(_TARGET_NAME.fullmatch(title) or INDEX_NAME.fullmatch(title))
    return has_spare and j == 0 and len(cells) > 2 and counts_up(cells)
