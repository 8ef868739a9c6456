"""A model's files, on this machine or not yet."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from certify.kernel.errors import InputError
from certify.model.language import Place
from certify.sources.guards import accessing
from certify.sources.text import read_json


@dataclass(frozen=True)
class Folder:
    name: str
    # Relative paths, with forward slashes.
    files: frozenset[str]
    locate: Callable[[str], Path]
    is_here: Callable[[str], bool]
    place: Place
    fetched: set[str] = field(default_factory=set, compare=False)

    def fetch(self, file: str) -> Path:
        self.fetched.add(file)
        return self.locate(file)

    def json(self, file: str) -> dict[str, Any]:
        """The object in a JSON file, which is empty if the folder has no such file."""
        if file not in self.files:
            return {}
        value = read_json(self.fetch(file))
        if not isinstance(value, dict):
            raise InputError(f"{file} of {self.name} does not hold a JSON object")
        return value


def local_folder(path: Path, name: str | None = None) -> Folder:
    with accessing(path):
        entries = [*path.iterdir(), *path.glob("onnx/*")]
        files = [entry.relative_to(path).as_posix() for entry in entries if not entry.is_dir()]
    name, place = name or str(path), Place(str(path.absolute()))
    return Folder(name, frozenset(files), path.joinpath, lambda f: (path / f).exists(), place)


def inside(file: object, source: str) -> str:
    """A path that one of a model's files gives for another, which must stay in their folder."""
    if not isinstance(file, str) or Path(file).anchor or ".." in Path(file).parts:
        raise InputError(f"{source} points outside its folder, to {file!r}")
    return file
