"""onnxruntime's MatMulNBits: a matrix of packed codes, with a scale for each block of a row."""

import math

import numpy as np

from certify.kernel.floats import Floats, as_floats, widen
from certify.sources.formats.onnx.fused import ROUNDS
from certify.sources.formats.onnx.program import Program
from certify.sources.formats.onnx.stored import Call
from certify.sources.state.packing import unpack_bytes
from certify.sources.tensors import Tensor

_BITS = 4
# From this accuracy level on, the runtime may round the features to 16 or 8 bits.
_ROUNDING_LEVEL = 2


def block_product(program: Program, call: Call) -> bool:
    """A rule as in `fused`. The matrix is unpacked only if its numbers are needed."""
    x, packed, scales, zeros, groups, bias = [*call.input, "", "", ""][:6]
    options, stored = program.attributes(call), program.tensors
    if groups or options.pop("weight_prepacked", 0) or options.pop("bits", _BITS) != _BITS:
        return False
    if not all(name in stored for name in filter(None, (packed, scales, zeros))):
        return False
    if 0 in stored[packed].shape or (zeros and stored[zeros].dtype != "uint8"):
        return False
    n, d, size = options.pop("N"), options.pop("K"), options.pop("block_size")
    blocks = math.ceil(d / size)

    def codes(name: str) -> Floats:
        return unpack_bytes(stored[name].read().reshape(n, -1), _BITS).astype(np.float64)

    def weights() -> Floats:
        offsets = codes(zeros)[:, :blocks, None] if zeros else 2 ** (_BITS - 1)
        steps = widen(as_floats(stored[scales].read(), scales)).reshape(n, blocks, 1)
        return ((codes(packed).reshape(n, blocks, size) - offsets) * steps).reshape(n, -1)[:, :d].T

    program.quantised = True
    matrix = program.store_tensor(Tensor(packed, (d, n), f"uint{_BITS}", weights))
    if options.pop("accuracy_level", 0) >= _ROUNDING_LEVEL:
        x = program.emit("Identity", [x], doc_string=ROUNDS)
    product = program.emit("MatMul", [x, matrix], "" if bias else call.output[0], **options)
    if bias:
        program.emit("Add", [product, bias], call.output[0])
    return True
