"""NumPy's npy and npz files."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from certify.kernel.errors import InputError, require
from certify.model.head import require_within_limits
from certify.sources.guards import first_bytes, parsing
from certify.sources.tensors import Tensor, Tensors

NPY_MAGIC = b"\x93NUMPY"
# The name of the one array in an npy file.
ONLY_ARRAY = "array"


def open_tensors(path: Path) -> Tensors:
    if first_bytes(path).startswith(NPY_MAGIC):
        with parsing(path, "npy"):
            return {ONLY_ARRAY: _tensor(path, ONLY_ARRAY, lambda: path.open("rb"))}
    with parsing(path, "npy" if path.suffix == ".npy" else "npz"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
        require(len(set(members)) == len(members), f"{path} holds two arrays of the same name")
        tensors = [_tensor(path, name[:-4], partial(_member, path, name)) for name in members]
    return {tensor.name: tensor for tensor in tensors}


@contextmanager
def _member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(name) as member:
        yield member


def _tensor(
    path: Path, name: str, opened: Callable[[], AbstractContextManager[IO[bytes]]]
) -> Tensor:
    with opened() as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = header(file)
    # The format has no name for bfloat16, which NumPy therefore saves as two raw bytes.
    is_bfloat16 = dtype == np.dtype("V2")

    def read() -> NDArray[Any]:
        if dtype.hasobject:
            raise InputError(f"{name} in {path} is pickled, and pickles are never loaded")
        require_within_limits([max(shape, default=0)], f"{name} in {path}")
        with parsing(path, "NumPy"), opened() as file:
            array = npy.read_array(file, allow_pickle=False)
        if is_bfloat16:
            return (array.view("<u2").astype(np.uint32) << 16).view(np.float32)
        return array

    # Whole numbers are how people write small heads; single bytes are how they quantise.
    plain_integers = dtype.kind in "iu" and dtype.itemsize > 1
    stored = "bfloat16" if is_bfloat16 else dtype.name
    return Tensor(name, shape, stored, read, decoded=plain_integers or dtype.hasobject)
