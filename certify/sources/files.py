"""Tells a file's format and hands it to that format's reader."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.foreign import refuse_by_content, refuse_by_suffix
from certify.sources.formats import exported, marian
from certify.sources.formats.numpy import NPY_MAGIC, ONLY_ARRAY
from certify.sources.guards import first_bytes
from certify.sources.reading import Reading
from certify.sources.state.reading import as_applied, read_state
from certify.sources.tensors import Tensors

# Each value is a module in `formats`, imported only when such a file is met.
FORMATS = {
    ".safetensors": "safetensors",
    ".npz": "numpy",
    ".npy": "numpy",
    ".pt": "pytorch",
    ".pth": "pytorch",
    ".bin": "pytorch",
    ".ckpt": "pytorch",
    ".tar": "pytorch",
    ".onnx": "onnx",
    ".gguf": "gguf",
    ".keras": "keras",
    ".h5": "keras",
    ".hdf5": "keras",
    ".tflite": "tflite",
    ".csv": "table",
    ".tsv": "table",
    ".txt": "table",
}


def format_of(path: Path) -> str:
    start, suffix = first_bytes(path), path.suffix.lower()
    if start.startswith(NPY_MAGIC):
        return "numpy"
    if start.startswith(b"GGUF"):
        return "gguf"
    if start.startswith(b"\x89HDF"):
        return "keras"
    if start[4:8] == b"TFL3":
        return "tflite"
    refuse_by_content(path, start)
    if suffix in FORMATS:
        return FORMATS[suffix]
    # torch.save writes an archive, whatever the file is called.
    if start.startswith(b"PK\3\4") and b".pkl" in start and suffix != ".pt2":
        return "pytorch"
    refuse_by_suffix(path)
    if start[8:10] == b'{"' and b"\0" in start[:8]:
        return "safetensors"
    if start.startswith(b"PK\3\4"):
        return "numpy"
    return "table"


def open_tensors(path: Path) -> Tensors:
    """The arrays in a safetensors, NumPy or PyTorch file."""
    kind = format_of(path)
    if kind not in ("safetensors", "numpy", "pytorch"):
        raise InputError(f"{path} is not a safetensors, NumPy or PyTorch file")
    return import_module(f"certify.sources.formats.{kind}").open_tensors(path)


def read_file(path: Path, choices: Choices, fetch: Callable[[str], Path] | None = None) -> Reading:
    """The head in one file. `fetch` gets a file that lies beside it."""
    kind = format_of(path)
    if kind != "table":
        choices.forbid("header", "label_column", source=f"{path}, which is not a table")
    if kind in ("safetensors", "numpy", "pytorch"):
        return read_tensors(open_tensors(path), choices, str(path))
    reader = import_module(f"certify.sources.formats.{kind}")
    if kind in ("onnx", "gguf"):
        return reader.read_head(path, choices, fetch or path.parent.joinpath)
    return reader.read_head(path, choices)


def read_tensors(tensors: Tensors, choices: Choices, source: str) -> Reading:
    """The head among arrays that have nothing but their names to describe them."""
    if "manifest" in tensors and "undecided.classes" in tensors:
        raise InputError(f"{source} is a certificate, not a head: the order is CERT SOURCE")
    if "W" in tensors and choices.weight in (None, "W"):
        return exported.read_head(tensors, choices, source)
    if marian.is_marian(tensors):
        return marian.read_head(tensors, choices, source)
    reading = read_state(as_applied(tensors), choices, source)
    n, d = reading.weights.shape
    if list(tensors) == [ONLY_ARRAY]:
        reading.weight_name = None
        if n < d and choices.bias is None and not choices.transpose:
            reading.warnings.append(
                f"read as {n} classes by {d} features; if the classes are the columns, "
                "pass --transpose"
            )
    return reading
