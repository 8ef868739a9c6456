"""Tells what kind of source it was given."""

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ParamSpec, Protocol

from certify.kernel.errors import InputError
from certify.model.head import Head
from certify.model.language import Place
from certify.model.origin import FilesRead, Origin
from certify.sources.choices import Choices
from certify.sources.files import KERAS_PARTS, is_keras_folder, read_file
from certify.sources.finishing import finish
from certify.sources.foreign import FOREIGN_FOLDERS, refuse_by_suffix
from certify.sources.models import adapters
from certify.sources.models.checkpoint import is_main_weights, read_folder
from certify.sources.models.folder import Folder, local_folder
from certify.sources.models.hub import open_repository, parse_address
from certify.sources.objects import read_object
from certify.sources.reading import Reading
from certify.sources.reference import read_fitted_frame

_Options = ParamSpec("_Options")


class _Loader(Protocol[_Options]):
    def __call__(self, source: object, *_: _Options.args, **options: _Options.kwargs) -> Head: ...


def _with_keywords_of(
    choices: Callable[_Options, Choices],
) -> Callable[[Callable[..., Head]], _Loader[_Options]]:
    """Show the choices as a function's keywords, both to type checkers and to `help`."""

    def decorate(function: Callable[..., Head]) -> _Loader[_Options]:
        own = inspect.signature(function)
        parameters = [own.parameters["source"], *inspect.signature(choices).parameters.values()]
        vars(function)["__signature__"] = own.replace(parameters=parameters)
        return function

    return decorate


@_with_keywords_of(Choices)
def load(source: object, **options: Any) -> Head:
    """The last layer of a model, with its own range and its labels where those are known.

    `source` is a file, a model folder, a Hugging Face name or URL, an array, a tensor, a torch
    module or a fitted scikit-learn classifier. The options mirror the command line's flags.
    `bias`, `norm_gain` and `norm_shift` take a tensor's name, a file's path or the numbers.
    Whatever is doubtful is in `origin.warnings`; whatever is ambiguous raises InputError.
    """
    choices = Choices(**options)
    if isinstance(source, Head):
        choices.forbid(*choices.given(), source="a Head that is already loaded")
        return source
    if not isinstance(source, str | os.PathLike):
        choices.forbid("revision", "header", "label_column", source="a source in memory")
        reading = read_fitted_frame(source, choices) or read_object(source, choices)
        return finish(reading, choices, Origin(name=type(source).__name__))
    if source == "":
        raise InputError("the source is empty: name a file, a folder or a Hugging Face model")
    path = Path(os.path.expanduser(source))  # noqa: PTH111  (unlike Path's, never raises)
    if os.path.lexists(path):
        return _load_path(path, choices)
    address = parse_address(source, choices.revision) if isinstance(source, str) else None
    if address is None:
        raise InputError(f"{path}: no such file or folder")
    repository = open_repository(address)
    origin = Origin(
        name=address.name,
        source=f"hf://{address.repository}/{address.path}".rstrip("/"),
        options={"revision": repository.commit},
        revision=repository.commit,
        warnings=repository.warnings,
    )
    reading = _read_folder(repository.folder, choices, repository.file)
    files = _files_read(repository.folder, repository.file, reading)
    return finish(reading, choices, replace(origin, files=files))


def _files_read(folder: Folder, main: str | None, reading: Reading) -> tuple[FilesRead, ...]:
    own, base = FilesRead(folder.place, frozenset(folder.fetched), main), reading.base
    if base is None or base is folder:
        return (own,)
    return own, FilesRead(base.place, frozenset(base.fetched))


def _read_folder(folder: Folder, choices: Choices, file: str | None) -> Reading:
    if adapters.SETTINGS in folder.files and file in (None, *adapters.WEIGHTS):
        return adapters.read_adapter(folder, choices)
    return read_folder(folder, choices, file)


def _load_path(path: Path, choices: Choices) -> Head:
    choices.forbid("revision", source=f"{path}, which is on this machine")
    folder, main = None, None if path.is_dir() else path.name
    if path.is_dir() and not is_keras_folder(path):
        if path.suffix.lower() in FOREIGN_FOLDERS:
            refuse_by_suffix(path)
        reading = _read_folder(folder := local_folder(path), choices, None)
    elif path.name in adapters.WEIGHTS and (path.parent / adapters.SETTINGS).exists():
        reading = adapters.read_adapter(folder := local_folder(path.parent), choices)
    elif is_main_weights(path.name, lambda: local_folder(path.parent)):
        reading = read_folder(folder := local_folder(path.parent, str(path)), choices, path.name)
    else:
        reading = read_file(path, choices)
    # Not resolved: a link in the Hugging Face cache leads away from the file's name and config.
    source = path.absolute()
    if folder:
        files = _files_read(folder, main, reading)
    elif main:
        files = (FilesRead(Place(str(source.parent)), frozenset([main]), main),)
    else:
        files = (FilesRead(Place(str(source)), frozenset(KERAS_PARTS)),)
    return finish(reading, choices, Origin(name=str(path), source=str(source), files=files))
