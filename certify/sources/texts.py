"""Real text for a language model: plain text, a table, or JSON lines of texts and chats."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from certify.kernel.errors import InputError, require
from certify.sources.guards import listed
from certify.sources.text import Warn, read_text, split_rows

_JSON_SUFFIXES, _TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_SHAPES = 'a string, a list of messages, or an object with "text", "messages" or "prompt"'


@dataclass(frozen=True)
class Text:
    """Marks data as text: a file's path, or a list of what the lines of a JSON file would hold."""

    source: Any

    @property
    def path(self) -> str | None:
        return os.fspath(self.source) if isinstance(self.source, str | os.PathLike) else None


@dataclass(frozen=True)
class Document:
    line: int
    # Text, or chat messages.
    content: str | list[Mapping[str, Any]]
    # Whether it is a stretch of a plain file, so that each of its newlines starts another line.
    plain: bool = False
    tools: Any = None
    label: Any = None


def data_or_text(data: object, text: object) -> object:
    """The two keywords of the exported functions, as one value."""
    require(data is None or text is None, "--data and --text cannot be combined: give one")
    return data if text is None else Text(text)


def path_of(data: object) -> str | None:
    return (data if isinstance(data, Text) else Text(data)).path


def read_documents(text: Text, lines_at_once: int, warn: Warn) -> list[Document]:
    """A plain file is cut into stretches of so many lines."""
    if text.path is None:
        require(isinstance(text.source, Iterable), f"text is a path, or a list of: {_SHAPES}")
        documents = [_document(x, i, "the text") for i, x in enumerate(text.source, 1)]
    else:
        documents = list(_read_file(Path(text.path), lines_at_once, warn))
    documents = [x for x in documents if not isinstance(x.content, str) or x.content.strip()]
    require(documents, f"{text.path or 'the list'} holds no text")
    return documents


def _read_file(path: Path, lines_at_once: int, warn: Warn) -> Iterator[Document]:
    whole = read_text(path, warn)
    require("\0" not in whole, f"{path} is not a text file")
    if path.suffix.lower() in _TABLE_SUFFIXES:
        yield from _table_rows(whole, str(path))
        return
    lines = whole.split("\n")
    first = next((line for line in lines if line.strip()), "")
    if path.suffix.lower() not in _JSON_SUFFIXES and not isinstance(_parsed(first), dict):
        for start in range(0, len(lines), lines_at_once):
            end = start + lines_at_once
            stretch = "\n".join(lines[start:end]) + "\n" * (end < len(lines) and lines_at_once > 1)
            yield Document(start + 1, stretch, plain=True)
    elif _parsed(first) is None or first.strip() == whole.strip():
        # One value, as `json.dump` writes it. Its entries are numbered in place of lines.
        value = _json(whole if whole.strip() else "[]", 1, path)
        entries = value if isinstance(value, list) and not _is_chat(value) else [value]
        yield from (_document(x, i, str(path)) for i, x in enumerate(entries, 1))
    else:
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield _document(_json(line, number, path), number, str(path))


def _table_rows(text: str, name: str) -> Iterator[Document]:
    """Under a header, which names the columns as the keys of JSON lines would."""
    names: list[str] = []
    for row in split_rows(text, name, spaces=False):
        if not names:
            headings = [cell.strip().casefold() for cell in row.cells]
            names = headings if {"text", "prompt"}.intersection(headings) else []
        elif row.filled:
            crowded = f"{name}, line {row.line}: it has more cells than the header; quote the text"
            require(not "".join(row.cells[len(names) :]).strip(), crowded)
            fields = dict(zip_longest(names, row.cells, fillvalue=""))
            yield _document(fields, row.line, name)
    require(names, f'{name} has no column named "text"; if it is plain text, name it .txt')


def _json(text: str, line: int, path: Path) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        where = f"{path}, line {line + error.lineno - 1}"
        raise InputError(f"{where}: it is not JSON ({cause})") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {line}: it cannot be read ({error})") from error


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _document(value: Any, line: int, name: str) -> Document:
    fields = value if isinstance(value, Mapping) else {"text": value}
    content: Any = fields.get("messages", fields.get("text", fields.get("prompt")))
    if content is fields.get("prompt") and type(fields.get("completion")) is type(content):
        content = content and content + fields["completion"]
    if not (isinstance(content, str) or _is_chat(content)):
        keys = f" (it has {listed(list(map(str, value)))})" if isinstance(value, Mapping) else ""
        raise InputError(f"{name}, line {line}: each must be {_SHAPES}{keys}")
    return Document(line, content, tools=fields.get("tools"), label=fields.get("label"))


def _is_chat(value: Any) -> bool:
    messages = value if isinstance(value, list) else []
    return bool(messages) and all(isinstance(x, Mapping) and "role" in x for x in messages)
