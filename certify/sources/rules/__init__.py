"""Rule files: what users state must never happen, as claims for the kernel."""

import os
from collections.abc import Mapping
from pathlib import Path

from certify.kernel.errors import InputError
from certify.model.head import Head
from certify.sources.rules.book import RuleBook
from certify.sources.rules.toml_rules import read_document, read_toml
from certify.sources.rules.vnnlib import is_vnnlib, read_vnnlib


def read_rules(given: object, head: Head) -> RuleBook:
    """From a file, or from a dictionary with the contents of one."""
    if isinstance(given, RuleBook):
        return given
    if isinstance(given, Mapping):
        return read_document(given, head, None)
    if isinstance(given, str | os.PathLike):
        return (read_vnnlib if is_vnnlib(given) else read_toml)(Path(given), head)
    raise InputError(f"the rules must be a file or a dictionary, not {type(given).__name__}")
