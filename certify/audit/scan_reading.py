"""A scanner's claims, from a file or from memory."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from certify.audit.scan_tables import read_table
from certify.audit.scans import FLAG_KEYS, VERDICTS, Scan
from certify.kernel.errors import InputError, require
from certify.kernel.statement import Statement
from certify.machine.files import starts_with
from certify.model.head import Head
from certify.sources.formats.numpy import NPY_MAGIC, open_tensors
from certify.sources.text import Row, read_json, read_text, split_rows
from certify.text import shown_label

_ZIP_MAGIC = b"PK\3\4"


def read_scan(
    claims: Any, witnesses: Mapping[Any, Any] | None, head: Head, statement: Statement
) -> Scan:
    scan, is_file = Scan(head, statement), isinstance(claims, str | os.PathLike)
    name, content = (claims, _content(Path(claims))) if is_file else ("the claims", claims)
    if hasattr(content, "to_csv"):
        content = split_rows(content.to_csv(lineterminator="\n"), name, ragged=True)
    elif hasattr(content, "tolist"):
        content = _entries(content.tolist(), name)
    try:
        if isinstance(content, list) and content and isinstance(content[0], Row):
            read_table(scan, content)
        else:
            _read_document(scan, content, labels=not is_file)
        _read_witnesses(scan, {} if witnesses is None else witnesses, labels=True)
    except InputError as error:
        raise InputError(f"{name}, {scan.where}: {error}") from error
    if not scan.flagged and not scan.witnesses:
        subject = name if is_file else "the scan"
        scan.warnings.append(
            f"{subject} names no class, so the scanner is taken to have flagged none"
        )
    return scan


def _content(path: Path) -> Any:
    if not starts_with(path, NPY_MAGIC, _ZIP_MAGIC):
        text = read_text(path)
        is_json = text.lstrip().startswith(("[", "{"))
        return read_json(path) if is_json else split_rows(text, str(path), ragged=True)
    arrays = open_tensors(path)
    names = [name for name in FLAG_KEYS if name in arrays] or list(arrays)
    require(
        len(names) == 1 and names != ["argmaxable"],
        f'{path} needs one array of what was flagged, named "flagged"',
    )
    return arrays[names[0]].read()


def _entries(values: Any, name: object) -> list[Any]:
    """An array's entries. `np.where` gives one row, and `np.argwhere` one column."""
    shape = np.shape(values)
    require(
        sum(size > 1 for size in shape) <= 1,
        f"{name}: an array of shape {shape} is neither indices nor a mask",
    )
    return np.ravel(np.array(values, object)).tolist()


def _read_document(scan: Scan, document: Any, *, labels: bool) -> None:
    entries, witnesses = document, {}
    if isinstance(document, Mapping):
        key = next((key for key in (*FLAG_KEYS, "classes") if key in document), None)
        entries, witnesses = document.get(key), document.get("witnesses", {})
    if isinstance(entries, tuple) and len(entries) == 1 and np.ndim(entries[0]) == 1:
        entries = entries[0]  # as `np.where` returns them
    require(
        isinstance(entries, Iterable) and not isinstance(entries, str | Mapping),
        'expected a list, or {"unargmaxable": [4], "witnesses": {"0": [1, 2]}}',
    )
    placed = [(f"entry {number}", entry) for number, entry in enumerate(entries, 1)]
    scan.add_values([pair for pair in placed if not isinstance(pair[1], Mapping)], labels=labels)
    for scan.where, entry in placed:
        if not isinstance(entry, Mapping):
            continue
        k = scan.index(entry.get("class"))
        if "point" in entry:
            scan.add_witness(k, entry["point"])
        if "verdict" in entry or "point" not in entry:
            scan.add_verdict(k, entry.get("verdict"), VERDICTS)
    # As in JSON, whose keys can only be strings.
    _read_witnesses(scan, witnesses, labels=False)


def _read_witnesses(scan: Scan, witnesses: Any, *, labels: bool) -> None:
    require(
        isinstance(witnesses, Mapping),
        'the witnesses must map classes to points, as in {"0": [1, 2]}',
    )
    for key, point in witnesses.items():
        scan.where = f"witness {shown_label(str(key))}"
        scan.add_witness(scan.names.one(key) if labels else scan.index(key), point)
