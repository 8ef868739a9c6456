"""ONNX files from torch's exporter, and what onnxruntime makes of them."""

import warnings

import numpy as np
import onnxruntime
import torch


def dense(weights, bias):
    layer = torch.nn.Linear(*np.shape(weights)[::-1])
    layer.weight.data, layer.bias.data = (torch.tensor(x).float() for x in (weights, bias))
    return layer


def export(path, model, shape, outputs=("scores",), *, opset=20, varying=(0,), dtype=None):
    """`shape` includes the batch. The input's `varying` axes may have any length."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(),
            (torch.zeros(shape, dtype=dtype),),
            path,
            dynamo=False,
            opset_version=opset,
            input_names=["x"],
            output_names=list(outputs),
            dynamic_axes={"x": {axis: f"n{axis}" for axis in varying}},
        )
    return path


def outputs_of(path, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(None, {session.get_inputs()[0].name: x})


def logits_of(head, features):
    return head.scale * (np.asarray(features, np.float64) @ head.weights.T + head.bias)


def features_of(head, x):
    return head.chain.forward(x, stop=head.graph.features)
