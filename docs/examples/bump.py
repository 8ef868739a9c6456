"""Writes bump.onnx, which computes y = 1 - |x0| - |x1|."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

weights = {
    "split": np.float32([[1, -1, 0, 0], [0, 0, 1, -1]]),
    "join": -np.ones((4, 1), np.float32),
    "one": np.ones(1, np.float32),
}
graph = helper.make_graph(
    [
        helper.make_node("MatMul", ["x", "split"], ["sides"]),
        helper.make_node("Relu", ["sides"], ["sizes"]),
        helper.make_node("Gemm", ["sizes", "join", "one"], ["y"]),
    ],
    "bump",
    [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 2])],
    [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1])],
    [numpy_helper.from_array(values, name) for name, values in weights.items()],
)
versions = {"opset_imports": [helper.make_opsetid("", 17)], "ir_version": 8}
save(helper.make_model(graph, **versions), "bump.onnx")
