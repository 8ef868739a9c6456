"""Writing files so that a reader sees the old contents or the new, never a part."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from certify.kernel.errors import InputError, require
from certify.machine.outputs import OutputKind


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], kind: OutputKind | None = None
) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once it is complete."""
    with _beside(Path(path), kind) as (temporary, target):
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)


def starts_with(path: Path, *starts: bytes) -> bool:
    """False for a pipe, which can be read only once, and for a file that cannot be read."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(max(map(len, starts))).startswith(starts)
    return False


def require_writable(path: str | os.PathLike[str], kind: OutputKind | None = None) -> None:
    """Fail now, rather than after the long work, if `path` cannot be written."""
    with _beside(Path(path), kind) as (temporary, _):
        temporary.touch()


def require_folder(folder: str | os.PathLike[str], purpose: str, *, parents: bool = False) -> None:
    """Make it, unless it is there."""
    try:
        Path(folder).mkdir(parents=parents, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot {purpose} in {folder}: {error.strerror}") from error


def require_distinct(output: str | os.PathLike[str], *inputs: object) -> None:
    """Refuse to write over any of `inputs` that is a path."""
    paths = [Path(path) for path in inputs if isinstance(path, str | Path)]
    if Path(output).exists() and any(p.exists() and p.samefile(output) for p in paths):
        raise InputError(f"the output {output} is also an input, which would be lost")


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Refuse if another run is writing `path`. The lock ends with the process, however that ends.

    Unlike the filelock library's, it leaves no file behind.
    """
    if sys.platform == "win32":
        yield
        return
    with _beside(path) as (_, target):
        lock = target.with_name(f".{target.name}.lock")
        try:
            held = _hold(lock)
        except BlockingIOError:
            raise InputError(
                f"another run is writing {path}: wait for it, or choose another output"
            ) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def _hold(lock: Path) -> BinaryIO:
    import fcntl

    while True:
        file = lock.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise
        except OSError:
            return file  # Some network file systems have no locks.
        # A run that has just ended may have removed the file after it was opened here.
        if os.fstat(file.fileno()).st_nlink:
            return file
        file.close()


@contextmanager
def _beside(path: Path, kind: OutputKind | None = None) -> Iterator[tuple[Path, Path]]:
    try:
        target = path.resolve()
        require(
            target.is_file() or not target.exists(),
            f"cannot write {path}: it is a folder or a device, not a file",
        )
        if kind and target.exists() and not kind.may_replace(target):
            raise InputError(
                f"{path} is not {kind.name}, and would be lost: choose another output, or delete it"
            )
        temporary = target.with_name(f".certify-{secrets.token_hex(6)}.tmp")
        try:
            yield temporary, target
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
