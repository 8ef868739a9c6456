"""Whether the assessor's model is the one that a bundle was made from, file by file."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .progress import Progress
from .verdicts import Rejected, form
from .wording import printable

SLOW_TO_HASH = 10**9  # Bytes.
WEIGHTS = (".safetensors", ".bin", ".onnx", ".gguf", ".pt", ".pth", ".h5", ".keras", ".tflite")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def weights_among(names: Iterable[str]) -> set[str]:
    """The files that a program might load from a folder in place of those that were read."""
    return {name for name in names if name.lower().endswith(WEIGHTS) and name[0] != "."}


def located(part: dict[str, Any], given: Path) -> dict[str, Path]:
    """A model of one file may have been renamed. Any other file is found by its name."""
    form(given.exists(), f"{given}: no such file or folder")
    folder = given if given.is_dir() else given.parent
    paths = {name: folder / name for name in part["files"]}
    if not given.is_dir():
        own = part["main"] or given.name
        if own not in paths:
            raise Rejected(f"{given} is not one of the files of {part['name']}: name its folder")
        paths[own] = given
    if part["main"] is None:
        present = weights_among(path.name for path in folder.iterdir())
        if added := present.difference(paths, part["unread"]):
            raise Rejected(f"{folder / min(added)} was not in {part['name']}, and may be loaded")
    return paths


def require_same_model(parts: list[dict[str, Any]], given: list[Path], progress: Progress) -> None:
    wanted = ", and then its base model ".join(part["name"] for part in parts)
    form(len(given) == len(parts), f"name just this: {wanted}")
    for part, place in zip(parts, given, strict=True):
        for name, path in located(part, place).items():
            if not path.is_file():
                raise Rejected(f"{path} is missing, and is a part of {part['name']}")
            if (size := path.stat().st_size) >= SLOW_TO_HASH:
                progress.say(printable(f"Hashing {name}, of {size / 1e9:.1f} GB"))
            if sha256_of(path) != part["files"][name]:
                raise Rejected(f"another model: {path} is not the {name} of this bundle")
