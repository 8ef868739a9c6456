"""A tokenizer's vocabulary as readable text."""

import re
from collections.abc import Callable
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


def read_tokens(folder: Folder, rows: int) -> dict[int, str]:
    """Text by token index. Empty if the folder has no tokenizer."""
    if "tokenizer.json" in folder.files:
        tokens = _from_tokenizer_json(folder)
    elif "vocab.json" in folder.files:
        file = "target_vocab.json" if "target_vocab.json" in folder.files else "vocab.json"
        decode = from_byte_level if "merges.txt" in folder.files else from_sentencepiece
        tokens = _by_index(folder.json(file), decode, file)
    elif "vocab.txt" in folder.files:
        tokens = dict(enumerate(read_text(folder.fetch("vocab.txt")).rstrip("\n").split("\n")))
    elif any(file.endswith(".model") for file in folder.files):
        raise InputError("the tokenizer has no tokenizer.json; pass --labels")
    else:
        return {}
    if len(tokens) < rows:
        # Tokens that were added later may be listed only in these two files.
        added = _by_index(folder.json("added_tokens.json"), str, "added_tokens.json")
        listed = folder.json("tokenizer_config.json").get("added_tokens_decoder")
        for index, token in listed.items() if isinstance(listed, dict) else ():
            if index.isdecimal() and isinstance(token, dict):
                added[int(index)] = str(token.get("content"))
        tokens = added | tokens
    return tokens


def label_rows(reading: Reading, tokens: dict[int, str]) -> None:
    """Rows without a token stay rivals, since the model can emit them."""
    if not tokens:
        return
    rows, end = len(reading.weights), max(tokens) + 1
    reading.labels = [tokens.get(k, f"<padding {k}>") for k in range(rows)]
    reading.vocabulary = True
    reading.first_padding_row = end if end < rows else None
    if end > rows:
        reading.warnings.append(f"the tokenizer has {end} tokens, but the head only {rows} rows")


def _from_tokenizer_json(folder: Folder) -> dict[int, str]:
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
    return tokens | {k: token.content for k, token in tokenizer.get_added_tokens_decoder().items()}


def _by_index(indices: dict[str, Any], decode: Callable[[str], str], file: str) -> dict[int, str]:
    if not all(isinstance(index, int) for index in indices.values()):
        raise InputError(f"{file} does not map tokens to indices")
    return {index: decode(token) for token, index in indices.items()}
