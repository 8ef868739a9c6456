"""onnxruntime's MatMulNBits: a matrix of packed codes, with a scale for each block of a row."""

import math

import numpy as np

from certify.kernel.floats import Floats, as_floats, widen
from certify.model.graph import require
from certify.sources.formats.onnx.fused import Options, inputs_of, plus
from certify.sources.formats.onnx.program import ROUNDS, Call, Program
from certify.sources.state.packing import unpack_bytes
from certify.sources.tensors import Tensor

_BITS = 4
# From this accuracy level on, the runtime may round the features to 16 or 8 bits.
_ROUNDING_LEVEL = 2


def block_product(program: Program, call: Call, options: Options) -> str:
    """A rewrite as in `fused`. The matrix is unpacked only if its numbers are needed."""
    (x, packed, scales, zeros, groups, bias), stored = inputs_of(call, 6), program.tensors
    require(
        not (groups or options.pop("weight_prepacked", 0)) and options.pop("bits", _BITS) == _BITS
    )
    require(all(name in stored for name in filter(None, (packed, scales, zeros))))
    require(0 not in stored[packed].shape and (not zeros or stored[zeros].dtype == "uint8"))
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
    return plus(program, program.emit("MatMul", [x, matrix], **options), bias)
