"""Turns what can go wrong with a file into one line that names the cause."""

import importlib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from certify.kernel.errors import InputError, require

# Enough to hold the name of an archive's first member.
START_BYTES = 512


class Unavailable(InputError):
    """A model cannot be downloaded."""


@contextmanager
def accessing(path: Path) -> Iterator[None]:
    """Around the system's own calls on a file or a folder."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file") from error
    except IsADirectoryError as error:
        raise InputError(f"{path} is a folder, not a file") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def first_bytes(path: Path) -> bytes:
    """The start of a file, after ruling out the usual stand-ins for a download."""
    with accessing(path):
        if path.exists() and not path.is_file() and not path.is_dir():
            raise InputError(f"{path} is a pipe or a device: save its contents to a file first")
        with path.open("rb") as file:
            start = file.read(START_BYTES)
    require(start, f"{path} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`")
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{path} is a web page, not the file itself: download it again")
    return start


@contextmanager
def parsing(path: Path, format_name: str) -> Iterator[None]:
    """Around a library's reader, which may raise anything on a damaged file and may warn."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory, or its header is damaged") from error
    except Exception as error:
        raise InputError(
            f"{path} is cut off or is not a valid {format_name} file ({first_line(error)})"
        ) from error


def extra(name: str, module: str | None = None) -> Any:
    """A module that an optional extra installs; by default, the one of the same name."""
    try:
        return importlib.import_module(module or name)
    except ImportError as error:
        raise InputError(
            f"{name.upper()} needs an extra: pip install 'argmax-certify[{name}]'"
        ) from error


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]


def quoted(text: str) -> str:
    """A short, escaped form of text from a file."""
    return repr(text if len(text) <= 40 else text[:39] + "…")


def listed(items: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
