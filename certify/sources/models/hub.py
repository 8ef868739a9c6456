"""Models on the Hugging Face Hub, pinned to one commit and fetched file by file."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from certify.kernel.errors import InputError
from certify.machine.files import atomic_write
from certify.sources.files import FORMATS
from certify.sources.guards import Unavailable, first_line
from certify.sources.models.folder import Folder, inside

_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
_NOT_MODELS = ("datasets", "spaces", "buckets", "kernels")
# Only the Hub's own references may hold a bare slash; any other revision writes it as %2F.
_PINNED = re.compile(
    r"(?P<name>[^/@]+(/[^/@]+)?)@(?P<revision>refs/(pr|convert)/[^/]+|[^/]+)(/(?P<path>.*))?"
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_PATIENCE_SECONDS = 10
_BUSY_STATUSES = (429, 502, 503, 504)
_PAUSES_SECONDS = (1, 2, 4)
_RETRY_SECONDS = 20

_Answer = TypeVar("_Answer")


@dataclass(frozen=True)
class Address:
    repository: str
    revision: str | None = None
    # A file or a folder in the repository.
    path: str = ""

    @property
    def name(self) -> str:
        return f"{self.repository}/{self.path}".rstrip("/")


@dataclass(frozen=True)
class Repository:
    folder: Folder
    commit: str
    # The file in `folder` that the address names, if it names one.
    file: str | None
    warnings: tuple[str, ...]


def parse_address(text: str, revision: str | None) -> Address | None:
    """None if `text` can only be meant as a path on this machine."""
    if text.startswith(tuple(f"{host}/" for host in _HOSTS)):
        text = f"https://{text}"
    if "://" not in text:
        is_name = _NAME.fullmatch(text) and Path(text).suffix.lower() not in FORMATS
        return Address(text, revision) if is_name else None
    if text.startswith("hf://"):
        return _parse_uri(text, revision)
    if re.match(r"https?://([^/]*)", text) and text.split("/")[2].lower() in _HOSTS:
        parts = [unquote(part) for part in urlsplit(text).path.strip("/").split("/")]
        for at in (2, 1):
            if parts[at : at + 1] in (["tree"], ["blob"], ["resolve"]) and len(parts) > at + 1:
                end = at + (4 if parts[at + 1] == "refs" else 2)
                named = _one_revision("/".join(parts[at + 1 : end]), revision)
                return _address(text, parts[:at], named, parts[end:])
    else:
        raise InputError(f"{text} is not a Hugging Face URL: download the file and name that")
    return _address(text, parts[:2], revision, parts[2:])


def _parse_uri(text: str, revision: str | None) -> Address:
    rest = text.removeprefix("hf://").strip("/").removeprefix("models/")
    pinned = _PINNED.fullmatch(rest)
    if pinned is None:
        parts = rest.split("/")
        return _address(text, parts[:2], revision, parts[2:])
    named = _one_revision(unquote(pinned["revision"]), revision)
    return _address(text, pinned["name"].split("/"), named, [pinned["path"] or ""])


def _one_revision(named: str, option: str | None) -> str:
    if option is not None and named not in ("main", option):
        raise InputError(f"the URL names revision {named}, but --revision {option}")
    return option or named


def _address(text: str, name: list[str], revision: str | None, path: list[str]) -> Address:
    if not _NAME.fullmatch("/".join(name)) or name[0] in _NOT_MODELS:
        raise InputError(f"{text} is not the address of a model")
    return Address("/".join(name), revision, inside("/".join(path), text))


def open_repository(address: Address) -> Repository:
    from huggingface_hub import HfApi, constants

    name, revision = address.repository, inside(address.revision or "main", "--revision")
    cache = Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    warnings = []
    try:
        info = _ask(lambda: HfApi().model_info(name, revision=revision, timeout=_PATIENCE_SECONDS))
        commit, files = str(info.sha), [sibling.rfilename for sibling in info.siblings or ()]
        _remember(cache, revision, commit)
    except Exception as error:
        commit, files = _cached(cache, revision)
        if not _holds_weights(files, address) or _is_refusal(error):
            raise Unavailable(_explain(error, address)) from error
        if commit != revision and not constants.HF_HUB_OFFLINE:
            warnings.append(f"Hugging Face cannot be reached, so cached commit {commit} is read")

    base, file = address.path, None
    if base in files:
        base, _, file = base.rpartition("/")
    prefix = f"{base}/" if base else ""
    within = frozenset(path.removeprefix(prefix) for path in files if path.startswith(prefix))
    if not within:
        raise InputError(f"{name} has no file or folder {address.path}")
    snapshot = cache / "snapshots" / commit / base

    def is_here(path: str) -> bool:
        return (snapshot / path).is_file()

    def fetch(path: str) -> Path:
        return snapshot / path if is_here(path) else _download(address, commit, prefix + path)

    return Repository(Folder(address.name, within, fetch, is_here), commit, file, tuple(warnings))


def _download(address: Address, commit: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(_ask(lambda: hf_hub_download(address.repository, file, revision=commit)))
    except Exception as error:
        raise Unavailable(_explain(error, address, file)) from error


def _ask(request: Callable[[], _Answer]) -> _Answer:
    """Try again while the Hub is busy. The library does so for some requests, hence the limit."""
    deadline = time.monotonic() + _RETRY_SECONDS
    with _quiet():
        for pause in _PAUSES_SECONDS:
            try:
                return request()
            except Exception as error:
                busy = _busy_response(error)
                if busy is None:
                    raise
                asked = busy.headers.get("Retry-After", "")
                wait = float(asked) if asked.isdecimal() else pause
                if time.monotonic() + wait > deadline:
                    raise
                time.sleep(wait)
        return request()


def _busy_response(error: Exception) -> Any:
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return next((r for r in responses if r is not None and r.status_code in _BUSY_STATUSES), None)


def _remember(cache: Path, revision: str, commit: str) -> None:
    """Note where a branch points, as the cache does, so that its name works offline."""
    if commit != revision and _cached(cache, revision)[0] != commit:
        with suppress(OSError, InputError):  # a shared cache may be read-only
            (cache / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(cache / "refs" / revision) as reference:
                reference.write(commit.encode())


def _cached(cache: Path, revision: str) -> tuple[str, list[str]]:
    commit = revision
    with suppress(OSError, ValueError):
        commit = (cache / "refs" / revision).read_text().strip()
    snapshot = cache / "snapshots" / commit
    paths = snapshot.rglob("*") if _COMMIT.fullmatch(commit) else ()
    return commit, [path.relative_to(snapshot).as_posix() for path in paths if path.is_file()]


def _holds_weights(files: list[str], address: Address) -> bool:
    return address.path in files or any(
        FORMATS.get(Path(f).suffix, "table") != "table" for f in files
    )


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_refusal(error: Exception) -> bool:
    return _status(error) in (401, 403, 404)


def _explain(error: Exception, address: Address, file: str | None = None) -> str:
    from huggingface_hub import errors

    name = address.repository
    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated: accept its terms on Hugging Face, then run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name} has no revision {address.revision}"
    if (busy := _busy_response(error)) is not None:
        return f"Hugging Face is busy (status {busy.status_code}): try {name} again later"
    if file is not None:
        # The library wraps a refusal and a lost connection alike in "not found locally".
        return f"cannot download {file} of {name}: {first_line(error.__cause__ or error)}"
    if _is_refusal(error) or isinstance(error, errors.HFValidationError):
        at = f" at revision {address.revision}" if address.revision else ""
        return (
            f"{name} is no file or folder here, and no model on Hugging Face{at}: check the "
            "spelling, or run `hf auth login` if it is private"
        )
    return (
        f"{name} is no file or folder here and is not cached, and Hugging Face cannot be reached "
        f"({first_line(error)})"
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """The library logs to stderr. Its progress bars already show only on a terminal."""
    from huggingface_hub.utils import logging as hub_logging

    before = hub_logging.get_verbosity()
    if not (sys.stderr and sys.stderr.isatty()):
        hub_logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        hub_logging.set_verbosity(before)
