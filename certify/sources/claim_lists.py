"""Label sets, top sets and rankings as people give them: in lines, JSON, a matrix or Python."""

import json
import operator
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import Indices
from certify.kernel.questions import Listed
from certify.model.head import Head
from certify.sources.class_lists import GROUPS, ClassNames, class_indices
from certify.sources.files import open_tensors
from certify.sources.list_text import matrix_rows, split_lines
from certify.sources.text import Row, read_json, read_text
from certify.text import counted, shown_class, shown_label

# Where a list stands, for messages, and its entries: indices, or text as a class list has it.
_Entry = tuple[str, Iterable[Any]]
_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth")
_HEADING = re.compile(
    r"(?i)((class(es)?|labels?|tokens?|index|indices|ids?|sets?|top|rank(ing)?s?|first|second|third)"
    r"[ _-]*\d*)+"
)


def read_lists(given: object, head: Head, kind: type[Listed]) -> tuple[Indices, Indices]:
    """The sizes of the lists, and their members one after another."""
    is_path = isinstance(given, str | os.PathLike)
    source = str(given) if is_path else f"the {kind.noun}s"
    entries = (
        _of_file(Path(source), head, kind) if is_path else _of_object(given, head, kind, source)
    )
    names, lists = ClassNames(head), []
    for where, entry in entries:
        try:
            lists.append(_checked([k for name in entry for k in _classes(name, names)], head, kind))
        except InputError as error:
            raise InputError(f"{source}, {where}: {error}") from error
    require(lists, f"{source} holds no {kind.noun}" if is_path else f"no {kind.noun} is given")
    sizes = np.array([len(members) for members in lists], np.int64)
    return sizes, np.array([k for members in lists for k in members], np.int64)


def _classes(name: Any, names: ClassNames) -> list[int]:
    if not isinstance(name, str):
        require(not isinstance(name, bool | np.bool_), "a 0/1 matrix needs a column for each class")
        return class_indices([name], names.count).tolist()
    # A ranking of tokens such as `added` is about those tokens.
    classes = (names.by_label.get(name) if name in GROUPS else None) or names.written(name)
    if len(classes) > 1 and len({names.labels[k] for k in classes if names.labels}) == 1:
        raise InputError(f"{len(classes)} classes are labelled {shown_label(name)}: give an index")
    return classes


def _checked(members: list[int], head: Head, kind: type[Listed]) -> list[int]:
    n, size = head.shape[0], len(members)
    if len(set(members)) < size:
        [(repeated, _)] = Counter(members).most_common(1)
        hint = f"; a 0/1 matrix needs {n} columns, and this has {size}"
        hint = hint if kind.of_labels and max(members) <= 1 and size != n else ""
        raise InputError(f"class {shown_class(head, repeated)} is listed twice{hint}")
    if not kind.allows(n, np.array([size]))[0]:
        require(size, f"a {kind.noun} cannot be empty")
        require(size < n, f"a {kind.noun} of all {counted(n, 'class')} has nothing to beat")
        raise InputError(f"{size:,} classes over {n - size:,} are more than 2^24 comparisons")
    return members if kind.ordered else sorted(members)


def _of_object(given: Any, head: Head, kind: type[Listed], source: str) -> Iterator[_Entry]:
    if hasattr(given, "toarray"):
        given = given.toarray()
    if hasattr(given, "__array__") and getattr(given, "ndim", 0) == 2:
        titles = [str(name) for name in getattr(given, "columns", ())]
        if kind.of_labels and (kept := _among_others(titles, head)):
            given, titles = given.iloc[:, kept], [titles[j] for j in kept]
        table = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
        if kind.of_labels and table.shape[1] == head.shape[0] and np.isin(table, (0, 1)).all():
            order = _column_order(titles, head, source)
            given = (order[np.flatnonzero(row)].tolist() for row in table)
        else:
            given = table.tolist()
    require(isinstance(given, Iterable), f"{source} must be a file, or lists of classes")
    rows = list(given)
    for position, row in enumerate(rows):
        is_list = isinstance(row, Iterable) and not isinstance(row, str | bytes | dict)
        require(is_list, f"{source}, entry {position}: a {kind.noun} must be a list of classes")
        require(not (kind.ordered and isinstance(row, set | frozenset)), "a set has no order")
    rows = [list(row) for row in rows]
    n = head.shape[0]
    # Among three or more zeros and ones, one is repeated, so they cannot be indices.
    if kind.of_labels and n > 2 and all(len(row) == n and _are_bits(row) for row in rows):
        rows = [np.flatnonzero(row).tolist() for row in rows]
    for position, row in enumerate(rows):
        yield f"entry {position}", map(_as_written, row)


def _are_bits(row: list[Any]) -> bool:
    return all(np.isscalar(cell) and cell in (0, 1) for cell in row)


def _as_written(name: Any) -> Any:
    """In Python and JSON, text is always a label. Arrays of floats may hold whole numbers."""
    if isinstance(name, float) and name.is_integer():
        return int(name)
    if isinstance(name, str):
        return json.dumps(name)
    return (
        name if isinstance(name, bool) or not hasattr(name, "__index__") else operator.index(name)
    )


def _of_file(path: Path, head: Head, kind: type[Listed]) -> Iterable[_Entry]:
    if path.suffix.lower() in _ARRAY_SUFFIXES:
        tensors = list(open_tensors(path).values())
        is_matrix = len(tensors) == 1 and len(tensors[0].shape) == 2
        require(is_matrix, f"{path} must hold one matrix, with a row for each {kind.noun}")
        return _of_object(tensors[0].read(), head, kind, str(path))
    text = read_text(path)
    if re.match(r"\s*\[\s*[\[\]]", text):
        return _of_object(read_json(path), head, kind, str(path))
    lines = split_lines(text, ClassNames(head).by_label)
    if kind.of_labels and lines and (kept := _among_others(lines[0].cells, head)):
        lines = [Row(x.line, [x.cells[j] for j in kept if j < len(x.cells)]) for x in lines]
    if kind.of_labels and (matrix := matrix_rows(lines, head.shape[0], str(path))):
        header, rows = matrix
        order = _column_order(header, head, str(path))
        return ((f"line {number}", order[columns].tolist()) for number, columns in rows)
    if lines and _is_heading(lines[0], head):
        lines = lines[1:]
    return ((f"line {line.line}", [] if line.filled == ["-"] else line.filled) for line in lines)


def _is_heading(line: Row, head: Head) -> bool:
    words = [cell.strip('"') for cell in line.filled]
    return all(_HEADING.fullmatch(word) and word not in (head.labels or ()) for word in words)


def _respelled(header: list[str], head: Head) -> list[str]:
    """With the head's labels for headings that differ only in case, if no two labels do."""
    folded = {label.casefold(): label for label in head.labels or ()}
    if len(folded) < head.shape[0]:
        return header
    return [folded.get(name.casefold(), name) for name in header]


def _among_others(header: list[str], head: Head) -> list[int]:
    """The columns of the labels, if each has one and there are more, such as an id or a text."""
    names, labels = _respelled([x.strip('"') for x in header], head), set(head.labels or ())
    kept = [j for j, name in enumerate(names) if name in labels]
    others = [name for name in names if name and name not in labels]
    return kept if others and len(kept) == head.shape[0] and labels.issubset(names) else []


def _column_order(header: list[str], head: Head, source: str) -> Indices:
    """The class of each column of a 0/1 matrix: by its heading, if that names one."""
    n, header = head.shape[0], _respelled(header, head)
    for names in (head.labels or (), [str(k) for k in range(n)]):
        if len(set(header)) == n and set(header) == set(names):
            position = {name: k for k, name in enumerate(names)}
            return np.array([position[name] for name in header])
    if head.labels and header and tuple(header) != head.labels:
        stranger = next((name for name in header if name not in head.labels), None)
        cause = f"no class is labelled {shown_label(stranger)}" if stranger else "one is repeated"
        raise InputError(f"{source}: the columns are not the head's labels: {cause}")
    return np.arange(n)
