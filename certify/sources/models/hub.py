"""Models on the Hugging Face Hub, pinned to one commit and fetched file by file."""

import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from certify.kernel.errors import InputError, require
from certify.model.language import Place
from certify.sources.files import BY_SUFFIX
from certify.sources.guards import Unavailable, first_line
from certify.sources.models.checkpoint import MAIN_WEIGHTS
from certify.sources.models.folder import Folder, inside, local_folder
from certify.sources.text import Warn

_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
_URL = re.compile(r".*://|(www\.)?(huggingface|hf)\.co/")
_WWW = re.compile(r"^(https?://)?www\.")
# The library parses only names with an owner, so the oldest models, such as gpt2, are lent one.
_OWNERLESS = re.compile(
    r"^(hf://(models/)?|(https?://)?[\w.]+/)(?=[^/@]+(/?$|@|/(tree|blob|resolve)/))"
)
_NOBODY = "nobody_/"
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
    if not _URL.match(text):
        is_name = _NAME.fullmatch(text) and Path(text).suffix.lower() not in BY_SUFFIX
        return Address(text, revision) if is_name else None
    from huggingface_hub import parse_hf_uri

    try:
        uri = parse_hf_uri(_OWNERLESS.sub(rf"\g<0>{_NOBODY}", _WWW.sub(r"\1", text)))
    except ValueError as error:
        raise InputError(
            f"{text} is not a Hugging Face URL of a model: download the file and name that"
        ) from error
    require(uri.type == "model", f"{text} is not the address of a model")
    if revision is not None and uri.revision not in (None, "main", revision):
        raise InputError(f"the URL names revision {uri.revision}, but --revision {revision}")
    path = inside(uri.path_in_repo, text)
    return Address(uri.id.removeprefix(_NOBODY), revision or uri.revision, path)


def open_repository(address: Address) -> Repository:
    import huggingface_hub as hub

    name, revision = address.repository, inside(address.revision or "main", "--revision")
    warnings, cached = list[str](), None
    try:
        info = _ask(
            lambda: hub.HfApi().model_info(name, revision=revision, timeout=_PATIENCE_SECONDS)
        )
        commit, files = str(info.sha), [sibling.rfilename for sibling in info.siblings or ()]
        # With no file to fetch, this caches the branch's commit and the list of its files.
        with suppress(Exception), _quiet(), hub.utils.disable_progress_bars():
            hub.snapshot_download(name, revision=revision, ignore_patterns="*")
    except Exception as error:
        if _is_refusal(error) or not (cached := _from_cache(address, revision, warnings.append)):
            raise Unavailable(_explain(error, address)) from error
        commit, files = cached

    base, file = address.path, None
    if base in files:
        base, _, file = base.rpartition("/")
    prefix = f"{base}/" if base else ""
    within = frozenset(path.removeprefix(prefix) for path in files if path.startswith(prefix))
    require(within, f"{name} has no file or folder {address.path}")

    def is_here(path: str) -> bool:
        return isinstance(hub.try_to_load_from_cache(name, prefix + path, revision=commit), str)

    def fetch(path: str) -> Path:
        if cached and not is_here(path):
            raise Unavailable(
                f"cannot download {prefix}{path} of {name}: it is not cached, and Hugging Face "
                "cannot be reached"
            )
        return _download(address, commit, prefix + path)

    folder = Folder(address.name, within, fetch, is_here, Place(name, commit, base))
    return Repository(folder, commit, file, tuple(warnings))


def open_folder(name: str, revision: str | None = None) -> Folder:
    """A folder on this machine, or else a repository."""
    if os.path.isdir(path := os.path.expanduser(name)):  # noqa: PTH111, PTH112  (never raise)
        return local_folder(Path(path))
    if (address := parse_address(name, revision)) is None:
        raise Unavailable(f"{name}: no such folder")
    return open_repository(address).folder


def _from_cache(address: Address, revision: str, warn: Warn) -> tuple[str, list[str]] | None:
    """The commit and its files, cached or not: what happens to be cached is not the repository."""
    import huggingface_hub as hub

    name = address.repository
    with suppress(OSError, ValueError, hub.errors.RevisionResolutionError):
        commit = hub.resolve_revision(name, revision=revision, local_files_only=True).resolved
        if commit != revision and not hub.is_offline_mode():
            warn(f"Hugging Face cannot be reached, so cached commit {commit} is read")
        with suppress(hub.errors.CachedRepoTreeNotFoundError):
            return commit, [file.path for file in hub.get_cached_repo_tree(name, revision=commit)]
        warn("the cache does not list this model's files, so a tokenizer may be missed")
        return commit, _possible_files(address, commit)
    return None


def _possible_files(address: Address, commit: str) -> list[str]:
    """The cached files, and any that would decide what is read and is not known to be absent."""
    import huggingface_hub as hub

    name, path = address.repository, PurePosixPath(address.path)
    snapshot = Path(hub.snapshot_download(name, revision=commit, local_files_only=True))
    cached = [x.relative_to(snapshot).as_posix() for x in snapshot.rglob("*") if x.is_file()]
    base = path.parent if address.path in cached else path
    deciding = (str(base / file) for file in ("config.json", *MAIN_WEIGHTS))
    # The library answers None for a file of which it knows nothing.
    return cached + [
        x for x in deciding if not hub.try_to_load_from_cache(name, x, revision=commit)
    ]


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


def _is_refusal(error: Exception) -> bool:
    return getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404)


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
