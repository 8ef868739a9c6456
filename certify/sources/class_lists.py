"""Classes as people name them: by index, range or label, in a flag or a file."""

import json
import operator
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Indices
from certify.kernel.questions import Argmax, Question
from certify.model.head import Head
from certify.sources.text import read_text
from certify.text import plural, shown_label, shown_ranges

# Indices and labels, or one label.
Names = Iterable[int | str]

LARGEST_LABEL_SET = 10_000
_RANGE = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?(?:\s*[-–]\s*([0-9]{1,18}))?")
_SEPARATORS = re.compile(r"[,;\t]")
_HEADINGS = frozenset({"class", "classes", "index", "id", "label", "labels", "name", "token"})


class Labelled(NamedTuple):
    """All that names need of a head."""

    labels: tuple[str, ...] | None
    shape: tuple[int, int]


class ClassNames:
    """Resolves one name. A bare number is an index, and anything else is a label."""

    def __init__(self, head: Head | Labelled, question: Question | None = None) -> None:
        """With a question, it names that question's claims. Lists have numbers and no labels."""
        question = question or Argmax(head.shape[0])
        self.count, self.noun = question.count, question.noun
        self.listed = question.is_listed
        self.labels = () if self.listed else head.labels or ()

    @cached_property
    def by_label(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for k, label in enumerate(self.labels):
            found[label].append(k)
        return dict(found)

    @cached_property
    def numbered_otherwise(self) -> bool:
        """Whether the labels are numbers but not the indices, as in classes 1 to 5."""
        numbers = all(re.fullmatch(r"-?[0-9]+(\.0)?", label) for label in self.labels)
        return numbers and any(float(label) != k for k, label in enumerate(self.labels))

    def indices(self, text: str) -> list[int]:
        found = _RANGE.fullmatch(text.strip())
        if not found:
            raise InputError(f"{shown_label(text)} is not a class index or a range such as 7-9")
        first, last = int(found[1]), int(found[2] or found[1])
        if first > last:
            raise InputError(f"the range {text.strip()} runs backwards")
        class_indices([first, last], self.count, self.noun)
        return list(range(first, last + 1))

    def labelled(self, label: str) -> list[int]:
        """Every class with exactly this label."""
        if label in self.by_label:
            return self.by_label[label]
        if self.listed:
            raise InputError(f"name a {self.noun} by its position from 0, not {shown_label(label)}")
        near = [x for x in self.by_label if x.strip().casefold() == label.strip().casefold()]
        hint = f"; did you mean {json.dumps(near[0], ensure_ascii=False)}?" if near else ""
        cause = "" if self.labels else ": this head has no labels"
        raise InputError(f"no class is labelled {shown_label(label)}{cause}{hint}")

    def numbered(self, names: Names) -> Indices:
        """From Python, where a number is an index and a string is a label."""
        each = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        lists = (self.labelled(name) if isinstance(name, str) else [name] for name in each)
        return class_indices((k for found in lists for k in found), self.count, self.noun)

    def one(self, name: int | str) -> int:
        first, *others = self.numbered([name]).tolist()
        if others:
            classes = shown_ranges([first, *others])
            raise InputError(f"classes {classes} are all labelled {shown_label(str(name))}")
        return first

    def written(self, text: str) -> list[int]:
        """An entry of a file: `7`, `7-9`, `#7`, a label, or a label in JSON's quotes."""
        if text.startswith("#") and _RANGE.fullmatch(text[1:]):
            return self.indices(text[1:])
        if _RANGE.fullmatch(text):
            if self._ambiguous(text):
                raise InputError(
                    f'this head has labels like {text}: write "{text}" for a label or '
                    f"#{text} for an index"
                )
            return self.indices(text)
        if text in self.by_label:
            return self.by_label[text]
        if len(text) > 1 and text[0] == text[-1] == '"':
            try:
                label = json.loads(text)
            except ValueError:
                label = text[1:-1].replace('""', '"')
            return self.labelled(label) if self.labels else self.indices(label)
        parts = [part.strip() for part in _SEPARATORS.split(text) if part.strip()]
        if parts != [text] and (len(parts) <= 1 or all(map(_RANGE.fullmatch, parts))):
            return [k for part in parts for k in self.written(part)]
        return self.labelled(text)

    def _ambiguous(self, number: str) -> bool:
        # Every vocabulary has tokens that are numbers, and there an index is what people mean.
        if number.isdigit() and self.count > LARGEST_LABEL_SET:
            return self.numbered_otherwise
        elsewhere = any(str(k) != number for k in self.by_label.get(number, ()))
        return elsewhere or self.numbered_otherwise


def class_indices(classes: Iterable[int], count: int, noun: str = "class") -> Indices:
    """Sorted, distinct and below `count`."""
    distinct, nouns = set(), plural(noun)
    try:
        for k in map(operator.index, classes):
            if not 0 <= k < count:
                raise InputError(f"{noun} {k} is out of range: the {nouns} are 0 to {count - 1}")
            distinct.add(k)
    except TypeError as error:
        raise InputError(f"{nouns} must be a list of whole numbers: {error}") from error
    indices = np.array(sorted(distinct), dtype=np.int64)
    indices.flags.writeable = False
    return indices


def parse_classes(text: str, head: Head, flag: str, question: Question | None = None) -> list[int]:
    """A flag's value, such as `0-99,512`."""
    names = ClassNames(head, question)
    try:
        return sorted({k for part in text.split(",") for k in names.indices(part)})
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error


def listed_classes(text: str, head: Head, flag: str, question: Question | None = None) -> list[int]:
    """A flag's value that names a file, or else lists indices and labels: `4,7-9,cat`."""
    if os.path.lexists(text):
        return read_classes(Path(text), head, question)
    if set(text) <= set("0123456789,- "):
        return parse_classes(text, head, flag, question)
    names = ClassNames(head, question)
    try:
        parts = [text] if text in names.by_label else [part.strip() for part in text.split(",")]
        return sorted({k for part in parts for k in names.written(part)})
    except InputError as error:
        raise InputError(f"{flag}: there is no file {text}, and {error}") from error


def read_classes(path: Path, head: Head, question: Question | None = None) -> list[int]:
    """One entry a line, or a JSON list of indices and labels."""
    names, text = ClassNames(head, question), read_text(path)
    entries: Iterable[tuple[str, str]]
    try:
        listed = json.loads(text) if text.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        listed = None
    if listed is None:
        entries = ((f"line {i}", line.strip()) for i, line in enumerate(text.split("\n"), 1))
    else:
        written = (f"#{x}" if type(x) is int and x >= 0 else json.dumps(x) for x in listed)
        entries = ((f"entry {i}", entry) for i, entry in enumerate(written, 1))
    classes: set[int] = set()
    for where, entry in entries:
        if not entry or entry.startswith("# "):
            continue
        try:
            classes.update(names.written(entry))
        except InputError as error:
            if classes or entry.strip('"').casefold() not in _HEADINGS:
                raise InputError(f"{path}, {where}: {error}") from error
    return sorted(classes)
