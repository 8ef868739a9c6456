"""The heads in many sources: the files of folders, and each matrix of a 3-D array."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.errors import CertifyError, InputError
from certify.model.head import Head
from certify.model.origin import Origin
from certify.sources.choices import Choices
from certify.sources.files import open_tensors, read_tensors
from certify.sources.finishing import finish
from certify.sources.foreign import FOREIGN_FOLDERS
from certify.sources.formats.numpy import ONLY_ARRAY
from certify.sources.formats.pytorch import flatten
from certify.sources.loader import load
from certify.sources.models.checkpoint import is_main_weights
from certify.sources.models.folder import local_folder
from certify.sources.tensors import Tensor, Tensors

# What lies beside models in a folder. Any other file is taken for one, so that none is passed over.
_NO_MODELS = (
    *(".cert", ".work", ".lock", ".log", ".json", ".jsonl", ".yaml", ".yml", ".toml"),
    *(".md", ".html", ".pdf", ".png", ".jpg", ".svg", ".py", ".pyc", ".ipynb", ".sh"),
)
_ARRAY_FILES = (".npy", ".npz", ".safetensors", ".pt", ".pth")


@dataclass(frozen=True)
class Member:
    name: str
    # Reads the head, or raises the reason that there is none.
    load: Callable[[], Head]
    # The file that it is in, if any.
    path: Path | None = None


def members(sources: object, choices: Choices, skipped: Collection[Path] = ()) -> list[Member]:
    """In order, with no head read yet. No folder yields the resolved paths in `skipped`."""
    named: Iterable[tuple[object, object]]
    if isinstance(sources, Mapping):
        named = sources.items()
    elif isinstance(sources, Iterable) and not isinstance(sources, str) and not _axes(sources):
        named = (
            (None if _is_path(source) else position, source)
            for position, source in enumerate(sources)
        )
    else:
        named = [(None, sources)]
    return [
        member
        for name, source in named
        for member in _members(None if name is None else str(name), source, choices, skipped)
    ]


def _members(
    name: str | None, source: Any, choices: Choices, skipped: Collection[Path]
) -> Iterator[Member]:
    tensors: Tensors = {}
    path = None
    if _is_path(source):
        name, path = name or os.fspath(source), Path(os.path.expanduser(source))  # noqa: PTH111
        if source != "" and _holds_models(path):
            yield from _in_folder(name, path, choices, skipped)
            return
        if path.suffix.lower() in _ARRAY_FILES and os.path.isfile(path):  # noqa: PTH113
            # Whatever is wrong with the file is said when it is loaded.
            with suppress(CertifyError):
                tensors = open_tensors(path)
    elif _axes(source) == 3:
        tensors = {ONLY_ARRAY: replace(flatten(source)["tensor"], name=ONLY_ARRAY)}
    name = name or (ONLY_ARRAY if _axes(source) else type(source).__name__)
    if stack := _stack_in(tensors, choices):
        yield from (replace(x, path=path) for x in _matrices(name, tensors, stack, choices))
    else:
        options = choices.given()
        if isinstance(source, Head):
            options.pop("multi_label", None)
        yield Member(name, partial(load, source, **options), path)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _axes(source: object) -> int:
    return len(getattr(source, "shape", ()))


def _holds_models(path: Path) -> bool:
    """Whether it is a folder, and not itself one model."""
    if not os.path.isdir(path) or path.suffix.lower() in FOREIGN_FOLDERS:  # noqa: PTH112
        return False
    try:
        folder = local_folder(path)
        if "config.json" not in folder.files:
            return not any(file.endswith(".index.json") for file in folder.files)
        has_weights = any(is_main_weights(file, lambda: folder) for file in folder.files)
        return not has_weights and "model_type" not in folder.json("config.json")
    except InputError:
        return False


def _in_folder(name: str, path: Path, choices: Choices, skipped: Collection[Path]) -> list[Member]:
    def found_in(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        for entry in sorted(folder.iterdir(), key=_natural_order):
            unwanted = entry.name.startswith((".", "__")) or entry.suffix.lower() in _NO_MODELS
            # A link may lead back up.
            if unwanted or (real := Path(os.path.realpath(entry))) in skipped or real in above:
                continue
            yield from found_in(entry, above | {real}) if _holds_models(entry) else [entry]

    found = [
        member
        for entry in found_in(path, frozenset([path.resolve()]))
        for member in _members(str(name / entry.relative_to(path)), entry, choices, skipped)
    ]
    return found or [_refused(name, f"{name} holds no model")]


def _natural_order(path: Path) -> list[int | str]:
    """epoch2 comes before epoch10."""
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def _refused(name: str, reason: str) -> Member:
    def refuse() -> Head:
        raise InputError(reason)

    return Member(name, refuse)


def _stack_in(tensors: Tensors, choices: Choices) -> Tensor | None:
    """The 3-D array that stands where a head's matrix would."""
    if choices.weight is not None:
        tensor = tensors.get(choices.weight)
    else:
        tensor = tensors.get("W") or (next(iter(tensors.values())) if len(tensors) == 1 else None)
    if tensor is None or len(tensor.shape) != 3:
        return None
    # A convolution of width 1 is one head.
    return None if tensor.shape[2] == 1 and tensor.name.endswith("weight") else tensor


def _matrices(name: str, tensors: Tensors, stack: Tensor, choices: Choices) -> list[Member]:
    """A 2-D array with a row for each matrix, such as the biases, is taken apart too."""
    count = stack.shape[0]
    read = cache(lambda key: tensors[key].read())
    biases = cache(partial(_stacked_biases, choices, tensors, count))

    def part(key: str, position: int) -> Tensor:
        whole = tensors[key]
        if whole is not stack and (len(whole.shape) != 2 or whole.shape[0] != count):
            return whole
        return replace(
            whole, shape=whole.shape[1:], read=lambda: np.array(read(key)[position]), read_rows=None
        )

    def head(position: int) -> Head:
        own = choices if biases() is None else replace(choices, bias=biases()[position])
        source = f"{name}[{position}]"
        reading = read_tensors({key: part(key, position) for key in tensors}, own, source)
        return finish(reading, own, Origin(name=source))

    found = [Member(f"{name}[{position}]", partial(head, position)) for position in range(count)]
    return found or [_refused(name, f"{name} holds no matrix")]


def _stacked_biases(choices: Choices, tensors: Tensors, count: int) -> Any:
    """The chosen bias, if it is an array or an npy file with a row for each matrix."""
    bias = choices.bias
    if _is_path(bias) and bias not in tensors and os.fspath(bias).endswith(".npy"):
        bias = open_tensors(Path(bias))[ONLY_ARRAY].floats()
    return bias if _axes(bias) == 2 and len(bias) == count else None
