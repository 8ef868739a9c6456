"""Fuzzes the reader and both checkers with atheris. See docs/checking-the-checker.md."""

import contextlib
import json
import math
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["certify"]):
    from certify import InputError, Rejected, second_checker
    from certify.kernel.reader import parse_certificate
    from tests.kernel.checkers import FIXTURES, KINDS, agreed

WIDTHS = {"U8": 1, "F16": 2, "F32": 4, "F64": 8, "I64": 8}


def check_bytes(data, path):
    """Nothing crashes, the checkers agree, and no refusal can garble a terminal."""
    path.write_bytes(data)
    try:
        with contextlib.suppress(Rejected):
            parse_certificate(data)
    except InputError as error:
        assert str(error).isprintable()
        with contextlib.suppress(ValueError, RecursionError):
            second_checker.Certificate(path)
            raise AssertionError("only the second checker reads this file") from error
    else:
        kind = next((kind for kind in KINDS if f'"{kind}"'.encode() in data), "ball")
        agreed(path, FIXTURES / f"{kind}.npz")


def mutate(data, max_size, seed):
    """Most raw mutations only break the offsets, so change one array and lay the file out anew."""
    choice = random.Random(seed)
    if choice.random() < 0.75:
        try:
            return mutate_array(data, choice)[:max_size]
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
            pass  # The file is too damaged to have arrays.
    return atheris.Mutate(data, max_size)


def mutate_array(data, choice):
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    arrays = {name: data[start:][slice(*entry["data_offsets"])] for name, entry in header.items()}
    name, action = choice.choice(sorted(arrays)), choice.random()
    entry, old = header[name], arrays[name]
    if action < 0.03:
        del header[name], arrays[name]
    elif action < 0.7 and name != "manifest":
        arrays[name] = (atheris.Mutate(old, len(old) + 1) + old)[: len(old)]
    else:
        if action > 0.95:
            entry["dtype"] = choice.choice(sorted(WIDTHS))
        row = WIDTHS[entry["dtype"]] * math.prod(entry["shape"][1:])
        new = atheris.Mutate(old, len(old) + 32)
        entry["shape"][0] = len(new) // row
        arrays[name] = new[: len(new) // row * row]
    position = 0
    for name, array in arrays.items():
        header[name]["data_offsets"] = [position, position := position + len(array)]
    text = json.dumps(header, separators=(",", ":")).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(arrays.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.cert")
        atheris.Setup(sys.argv, lambda data: check_bytes(data, path), custom_mutator=mutate)
        atheris.Fuzz()
