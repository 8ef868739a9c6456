"""A tokenizer's vocabulary as readable text."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from certify.kernel.errors import InputError
from certify.sources.guards import first_bytes, parsing
from certify.sources.models.folder import Folder
from certify.sources.reading import Reading
from certify.sources.text import read_text

# Byte-level tokenizers write the visible Latin-1 bytes as themselves, and the rest from U+0100 on.
_HIDDEN_BYTES = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_BYTES = {0x100 + position: byte for position, byte in enumerate(_HIDDEN_BYTES)}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def from_byte_level(token: str) -> str:
    """The token's text. A byte that is only part of a character is written like <0xE2>."""
    # Nearly every token is plain ASCII after a space, and a vocabulary has very many.
    if (plain := token.replace("Ġ", " ")).isascii():
        return plain
    try:
        text = token.translate(_TO_BYTES).encode("latin-1").decode(errors="surrogateescape")
    except UnicodeEncodeError:
        return token
    return _STRAY_BYTE.sub(lambda byte: f"<0x{ord(byte[0]) - 0xDC00:02X}>", text)


def from_sentencepiece(token: str) -> str:
    return token.replace("▁", " ")


def has_tokenizer(folder: Folder) -> bool:
    return bool(folder.files & {"tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model"})


def label_tokens(reading: Reading, folder: Folder) -> None:
    """Name the rows after the folder's tokens, if it has a tokenizer, and note their groups."""
    tokens, groups = _read_tokenizer(folder)
    if tokens:
        label_rows(reading, tokens)
        groups["eos"].update(reading.tokens.groups.get("eos", ()))
        _set_groups(reading, groups)


def note_added_since(reading: Reading, base: Folder) -> None:
    """Many tokenizers come with added tokens. If there are newer ones, `added` means those."""
    before = _read_tokenizer(base)[0]
    now = dict(enumerate(reading.labels or ())) | dict(reading.tokens.rowless)
    newer = {k for k, x in now.items() if x not in (before.get(k), f"<padding {k}>")}
    if before and newer:
        _set_groups(reading, {"added": newer})


def _set_groups(reading: Reading, groups: dict[str, set[int]]) -> None:
    in_order = {name: tuple(sorted(members)) for name, members in groups.items()}
    reading.tokens = replace(reading.tokens, groups={**reading.tokens.groups, **in_order})


def _read_tokenizer(folder: Folder) -> tuple[dict[int, str], dict[str, set[int]]]:
    """Text by token index, and the groups. Both are empty if the folder has no tokenizer."""
    trained, added = _read_vocabulary(folder)
    if not trained:
        return {}, {}
    # Tokens that were added later may be listed only in these two files.
    settings = folder.json("tokenizer_config.json")
    for k, text in _by_index(folder.json("added_tokens.json"), str, "added_tokens.json").items():
        added.setdefault(k, {"content": text})
    listed = settings.get("added_tokens_decoder")
    for index, token in listed.items() if isinstance(listed, dict) else ():
        if index.isdecimal() and isinstance(token, dict):
            added.setdefault(int(index), token)
    tokens = trained | {k: str(token.get("content")) for k, token in added.items()}
    roles = {key: _content(x) for key, x in settings.items() if key.endswith("_token")}
    named = {x for x in roles.values() if x}
    special = {k for k, token in added.items() if token.get("special")}
    return tokens, {
        "added": added.keys() - trained.keys(),
        "special": special | {k for k, x in tokens.items() if x in named},
        "eos": {k for k, x in tokens.items() if x == roles.get("eos_token")},
    }


def label_rows(reading: Reading, tokens: dict[int, str]) -> None:
    """Rows without a token stay rivals, since the model can emit them."""
    if not tokens:
        return
    rows, end = len(reading.weights), max(tokens) + 1
    reading.labels = [tokens.get(k, f"<padding {k}>") for k in range(rows)]
    reading.vocabulary = True
    reading.first_padding_row = end if end < rows else None
    reading.tokens = replace(reading.tokens, rowless={k: x for k, x in tokens.items() if k >= rows})
    if end > rows:
        reading.warnings.append(f"the tokenizer has {end} tokens, but the head only {rows} rows")


def _read_vocabulary(folder: Folder) -> tuple[dict[int, str], dict[int, dict[str, Any]]]:
    """The text of each token that the tokenizer was trained with, and the settings of others."""
    if "tokenizer.json" in folder.files:
        return _from_tokenizer_json(folder)
    if "vocab.json" in folder.files:
        file = "target_vocab.json" if "target_vocab.json" in folder.files else "vocab.json"
        decode = from_byte_level if "merges.txt" in folder.files else from_sentencepiece
        return _by_index(folder.json(file), decode, file), {}
    if "vocab.txt" in folder.files:
        return dict(enumerate(read_text(folder.fetch("vocab.txt")).rstrip("\n").split("\n"))), {}
    if any(file.endswith(".model") for file in folder.files):
        raise InputError("the tokenizer has no tokenizer.json; pass --labels")
    return {}, {}


def _from_tokenizer_json(folder: Folder) -> tuple[dict[int, str], dict[int, dict[str, Any]]]:
    from tokenizers import Tokenizer

    path = folder.fetch("tokenizer.json")
    first_bytes(path)
    with parsing(path, "tokenizer"):
        tokenizer = Tokenizer.from_file(str(path))
        decoder = tokenizer.decoder
        # Decoding each token would drop leading spaces and turn all stray bytes into one sign.
        is_byte_level = decoder is not None and decoder.decode(["a", "Ġb"]) == "a b"
    decode = from_byte_level if is_byte_level else from_sentencepiece
    tokens = _by_index(tokenizer.get_vocab(with_added_tokens=False), decode, "tokenizer.json")
    added = tokenizer.get_added_tokens_decoder().items()
    return tokens, {k: {"content": x.content, "special": x.special} for k, x in added}


def _content(token: object) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def _by_index(indices: dict[str, Any], decode: Callable[[str], str], file: str) -> dict[int, str]:
    if not all(isinstance(index, int) for index in indices.values()):
        raise InputError(f"{file} does not map tokens to indices")
    return {index: decode(token) for token, index in indices.items()}
