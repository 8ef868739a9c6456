"""What --tokenizer and --base say about a model's tokens."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from certify.kernel.errors import InputError, require
from certify.sources.choices import Choices
from certify.sources.models.folder import local_folder
from certify.sources.models.hub import open_folder
from certify.sources.models.tokens import has_tokenizer, label_tokens, note_added_since
from certify.sources.reading import Reading


def choose_tokenizer(reading: Reading, choices: Choices, source: str) -> None:
    if choices.tokenizer is not None:
        _use(reading, choices.tokenizer)
    if reading.vocabulary and (reading.base or choices.base is not None):
        note_added_since(reading, reading.base or open_folder(os.fspath(choices.base or "")))
    elif reading.base is None:
        choices.forbid("base", source=f"{source}, which is no adapter and has no tokenizer")


def _use(reading: Reading, tokenizer: Any) -> None:
    """A live tokenizer is read as the folder that it saves."""
    with TemporaryDirectory() as scratch:
        if hasattr(tokenizer, "save_pretrained"):
            tokenizer.save_pretrained(scratch)
            folder = local_folder(Path(scratch))
        elif isinstance(tokenizer, str | os.PathLike):
            folder = open_folder(os.fspath(tokenizer))
            tokenizer = folder.place
        else:
            raise InputError("tokenizer is one of transformers, or the folder or model that has it")
        require(has_tokenizer(folder), f"--tokenizer: {folder.name} holds no tokenizer")
        is_classifier = reading.pretrained and not reading.tokens.groups
        if not is_classifier:
            label_tokens(reading, folder)
    if reading.pretrained:
        reading.pretrained = replace(reading.pretrained, tokenizer=tokenizer)
