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
from certify.model.origin import Origin
from certify.sources.text import read_text
from certify.text import plural, shown_label, shown_ranges

# Indices and labels, or one label.
Names = Iterable[int | str]

# Words that stand for several classes. All but the first are about a vocabulary.
GROUPS = ("all", "added", "special", "eos", "padding")
LARGEST_LABEL_SET = 10_000
_RANGE = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?(?:\s*[-–]\s*([0-9]{1,18}))?")
_SEPARATORS = re.compile(r"[,;\t]")
# An entry of a flag's list, which has no comma unless it is in quotes.
_ENTRY = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[^,]*?)\s*(?:,|$)')
_HEADINGS = frozenset({"class", "classes", "index", "id", "label", "labels", "name", "token"})


class Labelled(NamedTuple):
    """All that names need of a head."""

    labels: tuple[str, ...] | None
    shape: tuple[int, int]
    origin: Origin = Origin()


Named = Head | Labelled


class ClassNames:
    """Resolves one name. A bare number is an index, and anything else a group or a label."""

    def __init__(self, head: Named, question: Question | None = None) -> None:
        """With a question, it names that question's claims. Lists have numbers and no labels."""
        question = question or Argmax(head.shape[0])
        self.count, self.noun = question.count, question.noun
        self.listed = question.is_listed
        self.labels = () if self.listed else head.labels or ()
        self.origin = head.origin

    @cached_property
    def by_label(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for k, label in enumerate(self.labels):
            found[label].append(k)
        return dict(found)

    @cached_property
    def by_print(self) -> dict[str, list[int]]:
        """By the label as it is printed, quotes and all."""
        return {shown_label(label, None): found for label, found in self.by_label.items()}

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
        """Every class with exactly this label, as it is or as it is printed."""
        if label in self.by_label:
            return self.by_label[label]
        if found := self.by_print.get(label) or self.by_print.get(f'"{label}"'):
            return found
        if self.listed:
            raise InputError(f"name a {self.noun} by its position from 0, not {shown_label(label)}")
        near = [x for x in self.by_label if x.strip().casefold() == label.strip().casefold()]
        hint = f"; did you mean {json.dumps(near[0], ensure_ascii=False)}?" if near else ""
        cause = "" if self.labels else ": this head has no labels"
        raise InputError(f"no class is labelled {shown_label(label)}{cause}{hint}")

    def named(self, word: str, *, alone: bool = False) -> list[int]:
        """A group or a label. Most vocabularies have tokens such as `added`, which need quotes.

        In a longer list, `all` can only be meant as a label.
        """
        may_be_group = self.origin.vocabulary and (alone or word != "all")
        if word not in GROUPS or (word in self.by_label and not may_be_group):
            return self.labelled(word)
        return list(range(self.count)) if word == "all" else self._tokens(word)

    def _tokens(self, group: str) -> list[int]:
        tokens, name = self.origin.tokens, self.origin.name
        if group == "padding" and self.origin.vocabulary and not self.listed:
            return [k for k, label in enumerate(self.labels) if label == f"<padding {k}>"]
        if self.listed or group not in tokens.groups:
            raise InputError(f"the {group} tokens of {name} are not known: name its --tokenizer")
        found = [k for k in tokens.groups[group] if k < self.count]
        if tokens.groups[group] and not found:
            shown = ", ".join(shown_label(tokens.rowless[k]) for k in tokens.groups[group][:8])
            raise InputError(f"the head has no rows for the {group} tokens ({shown}): resize it")
        return found

    def numbered(self, names: Names) -> Indices:
        """From Python, where a number is an index and a string is a group or a label."""
        each = [*names] if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        lists = (self.named(x, alone=len(each) == 1) if isinstance(x, str) else [x] for x in each)
        return class_indices((k for found in lists for k in found), self.count, self.noun)

    def one(self, name: int | str) -> int:
        found = self.labelled(name) if isinstance(name, str) else self.numbered([name]).tolist()
        first, *others = found
        if others:
            classes = shown_ranges([first, *others])
            raise InputError(f"classes {classes} are all labelled {shown_label(str(name))}")
        return first

    def written(self, text: str, *, alone: bool = False) -> list[int]:
        """An entry of a file: `7`, `7-9`, `#7`, a group, a label, or a label in JSON's quotes."""
        if text.startswith("#") and _RANGE.fullmatch(text[1:]):
            return self.indices(text[1:])
        if _RANGE.fullmatch(text):
            if self.is_ambiguous(text):
                raise InputError(
                    f'this head has labels like {text}: write "{text}" for a label or '
                    f"#{text} for an index"
                )
            return self.indices(text)
        if text in self.by_label or text in GROUPS:
            return self.named(text, alone=alone)
        if len(text) > 1 and text[0] == text[-1] == '"':
            try:
                label = json.loads(text)
            except ValueError:
                label = text[1:-1].replace('""', '"')
            if label not in self.by_label and text in self.by_print:
                return self.by_print[text]
            return self.labelled(label) if self.labels else self.indices(label)
        parts = [part.strip() for part in _SEPARATORS.split(text) if part.strip()]
        if parts != [text] and (len(parts) <= 1 or all(map(_RANGE.fullmatch, parts))):
            return [k for part in parts for k in self.written(part)]
        return self.labelled(text)

    def is_ambiguous(self, number: str) -> bool:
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


def parse_classes(text: str, head: Named, flag: str, question: Question | None = None) -> list[int]:
    """A flag's value, such as `0-99,512`."""
    names = ClassNames(head, question)
    try:
        return sorted({k for part in text.split(",") for k in names.indices(part)})
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error


def listed_classes(
    text: str, head: Named, flag: str, question: Question | None = None
) -> list[int]:
    """A flag's value that names a file, or else lists classes: `4,7-9,cat,added`."""
    is_file = os.path.lexists(text) and not Path(text).is_dir()
    # The flags of a statement mean the same numbers in any folder.
    if set(text) <= set("0123456789,- ") and (not is_file or flag in ("--classes", "--exclude")):
        return parse_classes(text, head, flag, question)
    if is_file:
        return read_classes(Path(text), head, question)
    names = ClassNames(head, question)
    try:
        parts = [text] if text in names.by_label else list(filter(None, _ENTRY.findall(text)))
        return sorted({k for part in parts for k in names.written(part, alone=len(parts) == 1)})
    except InputError as error:
        raise InputError(f"{flag}: there is no file {text}, and {error}") from error


def read_classes(path: Path, head: Named, question: Question | None = None) -> list[int]:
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
