"""onnxruntime's MatMulNBits: a matrix of packed codes, with a scale for each block of a row."""

import math

import numpy as np

from certify.kernel.floats import Floats, as_floats, widen
from certify.sources.formats.onnx.fused import ROUNDS
from certify.sources.formats.onnx.graph import Graph, Node
from certify.sources.state.packing import unpack_bytes
from certify.sources.tensors import Tensor

_BITS = 4
# From this accuracy level on, the runtime may round the features to 16 or 8 bits.
_ROUNDING_LEVEL = 2


def block_product(graph: Graph, node: Node) -> bool:
    """A rule as in `fused`. The matrix is unpacked only if a chain passes through it."""
    x, packed, scales, zeros, groups, bias = [*node.input, "", "", ""][:6]
    options, stored = graph.attributes(node), graph.tensors
    if groups or options.get("weight_prepacked") or options.get("bits", _BITS) != _BITS:
        return False
    if not all(name in stored for name in filter(None, (packed, scales, zeros))):
        return False
    if 0 in stored[packed].shape or (zeros and stored[zeros].dtype != "uint8"):
        return False
    n, d, size = options["N"], options["K"], options["block_size"]
    blocks = math.ceil(d / size)

    def codes(name: str) -> Floats:
        return unpack_bytes(stored[name].read().reshape(n, -1), _BITS).astype(np.float64)

    def weights() -> Floats:
        offsets = codes(zeros)[:, :blocks, None] if zeros else 2 ** (_BITS - 1)
        steps = widen(as_floats(stored[scales].read(), scales)).reshape(n, blocks, 1)
        return ((codes(packed).reshape(n, blocks, size) - offsets) * steps).reshape(n, -1)[:, :d].T

    matrix = graph.store_dequantised(Tensor(packed, (d, n), f"uint{_BITS}", weights))
    if options.get("accuracy_level", 0) >= _ROUNDING_LEVEL:
        x = graph.emit("Identity", [x], doc_string=ROUNDS)
    product = graph.emit("MatMul", [x, matrix], "" if bias else node.output[0])
    if bias:
        graph.emit("Add", [product, bias], node.output[0])
    return True
