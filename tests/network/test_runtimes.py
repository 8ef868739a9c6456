"""Real runtimes stay within the noise that a refutation allows for.

CERTIFY_RANDOM_MODELS sets how many models are drawn.
"""

import os

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import TensorProto, helper

from certify.kernel.network import intervals
from certify.model import operators as ops
from certify.model.graph import Graph
from certify.sources.formats import onnx as onnx_format
from certify.sources.formats import tflite
from tests.network.noise import Lowered, described
from tests.sources.random_onnx import RandomModel
from tests.sources.random_tflite import draw_model
from tests.sources.tflite_builder import Builder

COUNT = int(os.environ.get("CERTIFY_RANDOM_MODELS", "16"))
LEVELS = onnxruntime.GraphOptimizationLevel
# The last are the default: XNNPACK, where it has a kernel.
KERNELS = "BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO"
# From the tiny to the huge, with every part of each curve's bend.
SWEEP = np.concatenate([np.linspace(0, 20, 4001), np.geomspace(1e-30, 1e9, 1000)])
SWEEP = np.concatenate([SWEEP, -SWEEP]).astype(np.float32)[None]


def in_onnxruntime(proto, feeds, path):
    """Without its optimisations every node is shown. With them, only what no fusion spans."""
    onnx.save(proto, path)
    translation = onnx_format.translate(path)
    graph, names = Graph(*translation.outputs.values()), translation.runtime.keys
    if graph.input_shape != feeds.shape[2:]:
        return
    lowered = Lowered(graph, float32=True)
    nodes = [node for node in lowered.views if node in names and node.inputs]
    bends = [x for x in nodes if isinstance(x.operator, ops.Relu | ops.Clip | ops.Activation)]
    for level, shown in (
        ("ORT_DISABLE_ALL", nodes),
        ("ORT_ENABLE_ALL", bends + nodes[-1:]),
        ("ORT_ENABLE_ALL", nodes[-1:]),
    ):
        if shown := list(dict.fromkeys(shown)):
            runs = _session_runs(proto, level, [names[node] for node in shown], feeds)
            # A sample is first in its batch. Integers are shown again when they are dequantised.
            real = {
                node: values.reshape(len(feeds), feeds.shape[1], -1)[:, 0]
                for node, values in zip(shown, runs, strict=True)
                if values.dtype.kind == "f"
            }
            yield level, lowered.excesses(feeds[:, 0], real)


def _session_runs(proto, level, names, feeds):
    del proto.graph.output[:]
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = getattr(LEVELS, level)
    # Not covered: this optimiser rounds float weights that stand between two roundings.
    settings = {"disabled_optimizers": ["WeightBiasQuantization"], "enable_fallback": 0}
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, **settings)
    return map(np.array, zip(*(session.run(None, {"x": x}) for x in feeds), strict=True))


def in_litert(model, samples, path):
    path.write_bytes(model.content())
    translation, entry = tflite.translate(path), model.tensors[model.input]
    lowered = Lowered(Graph(*translation.outputs.values()), float32=entry.grid is None)
    tensors = {node: k for node, k in translation.runtime.keys.items() if node in lowered.views}
    for kernels in KERNELS:
        interpreter = Interpreter(
            model_content=model.content([output for _, _, output, _ in model.operators]),
            experimental_op_resolver_type=getattr(OpResolverType, kernels),
        )
        interpreter.allocate_tensors()
        runs = []
        for sample in samples:
            interpreter.set_tensor(model.input, stored := entry.stored(sample[None]))
            interpreter.invoke()
            held = {k: interpreter.get_tensor(k) for k in tensors.values()} | {model.input: stored}
            runs.append({k: model.tensors[k].real(values) for k, values in held.items()})
        shown = {node: np.array([run[k] for run in runs]) for node, k in tensors.items()}
        yield kernels, lowered.excesses(samples, shown)


def random_onnx(seed, path, *, int8):
    model = RandomModel(seed, rounding=0.7 * int8)
    return in_onnxruntime(model.proto([model.logits]), model.feeds, path / "model.onnx")


def random_tflite(seed, path, *, int8):
    random = np.random.default_rng(seed)
    model = draw_model(random)
    samples = random.normal(0, 1.5, (12, *model.shape(model.input)[1:])).astype(np.float32)
    model = model.quantised(samples[:8], random.random() < 0.5) if int8 else model
    return in_litert(model, samples, path / "model.tflite")


def beyond_the_noise(runs):
    shares = [(how, node, share) for how, found in runs for node, share in found.items()]
    return [f"{how}: {described(x)}, {share:.3g}" for how, x, share in shares if not share <= 1]


@pytest.mark.parametrize("int8", [False, True], ids=["float32", "int8"])
@pytest.mark.parametrize("drawn", [random_onnx, random_tflite])
def test_every_node_is_within_the_noise(drawn, int8, tmp_path):
    runs = {seed: list(drawn(seed, tmp_path, int8=int8)) for seed in range(COUNT)}
    faults = {seed: beyond_the_noise(found) for seed, found in runs.items()}
    assert not {seed: found for seed, found in faults.items() if found}
    assert sum(len(shares) for found in runs.values() for _, shares in found) > 2 * COUNT


def test_literts_mean_which_takes_more_than_a_step(tmp_path):
    runs = list(random_tflite(139, tmp_path, int8=True))
    means = [x for _, shares in runs for node, x in shares.items() if "pool" in described(node)]
    assert 0.5 < max(means) <= 1


def onnx_curve(path, op, **options):
    ports = [[helper.make_tensor_value_info(x, TensorProto.FLOAT, SWEEP.shape)] for x in "xy"]
    graph = helper.make_graph([helper.make_node(op, "x", "y", **options)], "curve", *ports)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return in_onnxruntime(proto, SWEEP[None], path / "curve.onnx")


@pytest.mark.parametrize(
    "op", ["Sigmoid", "Tanh", "Erf", "Softplus", "Elu", "Selu", "HardSwish", "Mish", "Gelu"]
)
def test_onnxruntimes_curves(op, tmp_path):
    for options in [{}] + [{"approximate": "tanh"}] * (op == "Gelu"):
        runs = list(onnx_curve(tmp_path, op, **options))
        assert all(shares for _, shares in runs) and not beyond_the_noise(runs)


@pytest.mark.parametrize("op", ["LOGISTIC", "TANH", "ELU", "HARD_SWISH", "GELU"])
def test_literts_curves(op, tmp_path):
    for options in [{}] + [{"approximate": True}] * (op == "GELU"):
        model = Builder(SWEEP.shape[1:])
        model.add(op, model.input, **options)
        runs = list(in_litert(model, SWEEP, tmp_path / "curve.tflite"))
        assert all(shares for _, shares in runs) and not beyond_the_noise(runs)


def test_less_noise_would_be_exceeded(tmp_path, monkeypatch):
    """So these tests can fail."""
    monkeypatch.setattr(intervals, "ROUNDING", intervals.ROUNDING / 64)
    monkeypatch.setattr(intervals, "CURVE_ERROR", intervals.CURVE_ERROR / 256)
    monkeypatch.setattr(intervals.Intervals, "_grid_noise", _less_than_half_a_step)
    assert beyond_the_noise(onnx_curve(tmp_path, "Tanh"))
    for drawn in (random_onnx, random_tflite):
        for int8 in (False, True):
            assert any(beyond_the_noise(drawn(seed, tmp_path, int8=int8)) for seed in range(8))


def _less_than_half_a_step(_, step):
    grid = getattr(step.operator, "step", None)
    return grid and np.full((1, step.size), 0.4 * grid)
