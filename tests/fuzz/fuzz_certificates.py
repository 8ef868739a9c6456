"""Fuzzes the reader and both checkers. It needs Linux, and `pip install atheris==3.0.0`.

    python -m tests.fuzz.fuzz_certificates "$(mktemp -d)" \\
        -max_total_time=600 -timeout=10 -max_len=16384

It starts from the pinned certificates of formats 1 and 2. An input fails if it causes a traceback,
takes over ten seconds, gets different answers from the checkers, or puts a control character into
a message. About half of the inputs can be read, and so reach the rules.
"""

import contextlib
import json
import math
import random
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["certify.kernel", "certify.second_checker"]):
    from certify import InputError, Rejected, second_checker
    from certify.kernel.entry import verify  # noqa: F401 (imported here to be instrumented)
    from certify.kernel.reader import parse_certificate, parse_statement
    from tests.kernel.checkers import FIXTURES, FORMAT_2, UNREADABLE, agreed, first, second

SEEDS = [*sorted(FIXTURES.glob("*.cert")), *sorted(FORMAT_2.glob("*.cert"))]
DTYPES = {"U8": "u1", "I32": "<i4", "I64": "<i8", "F16": "<f2", "F32": "<f4", "F64": "<f8"}
EDGES = [0.0, -0.0, 5e-324, 1e-45, 1e-300, 2.0**40, 2.0**150, 1e308, math.inf, math.nan]
FIELDS = {
    "version": [1, 2],
    "domain": ["ball", "box", "rmsnorm", "layernorm", "inputs"],
    "question": ["each-label", "label-sets", "top-sets", "rankings", "top-k", "probability"],
    "argmin": [True],
    "duplicates": ["first"],
    "precision": ["fp32", "fp16", "bf16"],
}
EXIT_CODES = Counter()


def about(statement):
    return statement.sha256, statement.scale, statement.domain.kind


HEADS = {about(parse_statement(seed.read_bytes())): seed.with_suffix(".npz") for seed in SEEDS}


def head_for(statement):
    """The fixture's head that fits best: by its hash first, then its scale, then its norm."""
    wanted = about(statement)
    return HEADS[max(HEADS, key=lambda key: [a == b for a, b in zip(key, wanted, strict=True)])]


def answer_to(path, statement):
    head = head_for(statement)
    if (statement.version, statement.scale, statement.margin) != (1, 1, 0):
        return agreed(path, head)
    # By rule 1, `certify check` takes τ as 1 for such a file. The second checker must be told.
    answer, other = first(path, head), second(path, head, "--scale", "1")
    assert answer == other == first(path, head, exact=True), (answer.message, other.message)
    return answer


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
        EXIT_CODES[UNREADABLE] += 1
    else:
        answer = answer_to(path, parse_statement(data))
        assert answer.message.isprintable()
        EXIT_CODES[answer.code] += 1
    if EXIT_CODES.total() % 1000 == 0:
        print("inputs by exit code:", dict(sorted(EXIT_CODES.items())), file=sys.stderr)


def mutate(data, max_size, seed):
    """Most raw mutations only break the offsets, so change one array and lay the file out anew."""
    choice = random.Random(seed)
    if choice.random() < 0.9:
        try:
            with contextlib.suppress(Rejected):
                parse_certificate(data)
        except InputError:
            # Few changes mend a file's form, and only readable files reach the rules.
            data = choice.choice(SEEDS).read_bytes() if choice.random() < 0.75 else data
        try:
            header, arrays = take_apart(data)
            mutate_array(header, arrays, choice)
            return put_together(header, arrays)[:max_size]
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
            pass  # The file is too damaged to have arrays.
    return atheris.Mutate(data, max_size)


def mutate_array(header, arrays, choice):
    name, action = choice.choice([name for name in sorted(arrays) if arrays[name]]), choice.random()
    entry, old = header[name], arrays[name]
    if action < 0.02:
        del header[name], arrays[name]
    elif action < 0.08:
        # Evidence of one kind meets the statement of another.
        other_header, others = take_apart(choice.choice(SEEDS).read_bytes())
        prefix = choice.choice(sorted(others)).split(".")[0]
        for name in (name for name in others if name.startswith(prefix)):
            header[name], arrays[name] = other_header[name], others[name]
    elif action < 0.14:
        manifest, field = json.loads(arrays["manifest"]), choice.choice(sorted(FIELDS))
        manifest[field] = choice.choice([None, *FIELDS[field]])
        arrays["manifest"] = json.dumps(
            {k: x for k, x in manifest.items() if x is not None}
        ).encode()
        header["manifest"]["shape"] = [len(arrays["manifest"])]
    elif action < 0.7 and name != "manifest":
        arrays[name] = nudged(np.frombuffer(old, DTYPES[entry["dtype"]]).copy(), choice).tobytes()
    elif action < 0.85 and name != "manifest":
        arrays[name] = (atheris.Mutate(old, len(old) + 1) + old)[: len(old)]
    else:
        if action > 0.97:
            entry["dtype"] = choice.choice(sorted(DTYPES))
        row = np.dtype(DTYPES[entry["dtype"]]).itemsize * math.prod(entry["shape"][1:])
        new = atheris.Mutate(old, len(old) + 32)
        entry["shape"][0] = len(new) // row
        arrays[name] = new[: len(new) // row * row]


@np.errstate(all="ignore")
def nudged(numbers, choice):
    """With one entry changed to a number near it, or at an edge, where checkers would differ."""
    x = numbers[i := choice.randrange(len(numbers))]
    if numbers.dtype.kind == "f":
        near = [np.nextafter(x, np.inf), np.nextafter(x, -np.inf), x * choice.uniform(0, 2)]
        far = choice.choice(EDGES) * choice.choice([1, -1])
    else:
        near = [x + 1, x - 1, choice.randrange(8)]
        far = choice.choice([np.iinfo(numbers.dtype).min, np.iinfo(numbers.dtype).max])
    numbers[i] = choice.choice([*near, far, -x, choice.choice(numbers)])
    return numbers


def take_apart(data):
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    return header, {name: data[start:][slice(*x["data_offsets"])] for name, x in header.items()}


def put_together(header, arrays):
    position = 0
    for name, array in arrays.items():
        header[name]["data_offsets"] = [position, position := position + len(array)]
    text = json.dumps(header, separators=(",", ":")).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(arrays.values())


if __name__ == "__main__":
    # The first argument is the corpus, or else one input to repeat.
    if (corpus := Path(sys.argv[1])).is_dir():
        for seed in SEEDS:
            shutil.copy(seed, corpus)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.cert")
        atheris.Setup(sys.argv, lambda data: check_bytes(data, path), custom_mutator=mutate)
        atheris.Fuzz()
