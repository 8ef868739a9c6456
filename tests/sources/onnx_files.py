"""ONNX files from torch's exporter, and what onnxruntime makes of them."""

import warnings

import numpy as np
import onnxruntime
import torch


def export(path, model, shape, outputs=("scores",), *, opset=20, varying=(0,)):
    """`shape` includes the batch. The input's `varying` axes may have any length."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.eval(),
            (torch.zeros(shape),),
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
