"""All the files that make up a model, for a bundle that is tied to them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from certify.model.origin import FilesRead
from certify.sources.files import format_of
from certify.sources.formats import gguf_files
from certify.sources.formats.onnx.stored import StoredModel
from certify.sources.models.folder import inside, local_folder
from certify.sources.models.hub import Address, open_repository
from certify.sources.text import read_json


@dataclass(frozen=True)
class ModelFiles:
    # Without any folder of this machine.
    name: str
    main: str | None
    paths: dict[str, Path]
    # The rest of its folder, unless one file was named.
    others: frozenset[str]


def model_files(read: FilesRead) -> ModelFiles:
    """The files that were read, and every other part of their weights, downloaded if need be."""
    place, root = read.place, Path(read.place.name)
    fetch: Callable[[str], Path]
    if place.revision:
        folder = open_repository(Address(place.name, place.revision, place.subfolder)).folder
        name, fetch, listing = f"{folder.name} at {place.revision}", folder.fetch, folder.files
    else:
        name, fetch = read.main or root.resolve().name, root.joinpath
        listing = frozenset() if read.main else local_folder(root).files
    names = set(read.names)
    for file in read.names:
        parts = _parts_of(fetch(file), is_main=file == read.main)
        names.update(str(PurePosixPath(file).parent / part) for part in parts)
    others = frozenset() if read.main else listing - names
    return ModelFiles(name, read.main, {file: fetch(file) for file in sorted(names)}, others)


def _parts_of(path: Path, *, is_main: bool) -> set[str]:
    if path.name.endswith(".index.json"):
        return {inside(shard, path.name) for shard in read_json(path)["weight_map"].values()}
    if not (is_main or path.name.lower().endswith((".onnx", ".onnx.gz", ".gguf"))):
        return set()
    module = format_of(path).module
    if module == "onnx":
        return StoredModel(path, path.parent.joinpath).external_files()
    return set(gguf_files.parts_of(path) if module == "gguf" else ())
