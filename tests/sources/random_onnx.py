"""Small random ONNX models, with merges, and with random options on their nodes.

Each step is tried in onnxruntime and is dropped if that refuses it, so options are drawn freely.
"""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

OPSETS = (9, 11, 13, 17, 18, 20, 22)
SAMPLES = 8
_LARGEST_VALUE = 400
_CURVES = ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Erf", "Mish", "Neg")


def run(model, feeds):
    """Without the optimiser, which changes what some models compute."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    return [session.run(None, {"x": x}) for x in feeds]


class RandomModel:
    """A body of random steps that ends in `features`, a head that gives `logits`, and a tail.

    `rounding` is the chance that a step's result is quantised. `feeds` are whole batches.
    """

    def __init__(self, seed, rounding=0.1):
        self.random = np.random.default_rng(seed)
        self.opset, self.batch = self.pick(*OPSETS), self.pick("n", "n", 1, 2)
        self.shape = self.pick((4,), (6,), (2, 5), (1, 2, 2), (2, 4, 4), (3, 5, 4), (2, 2, 3, 3))
        size = (SAMPLES, 2 if self.batch == 2 else 1, *self.shape)
        self.feeds = self.random.normal(size=size).astype(np.float32)
        self.nodes, self.constants, self.functions = [], [], []
        # What the runtime makes of the first feed.
        self.values = {"x": self.feeds[0]}
        x = "x"
        for _ in range(self.random.integers(1, 7)):
            x = self.tried(self.pick(*_STEPS), x)
            x = self.tried(quantise, x) if self.chance(rounding) else x
        self.features = self.tried(lambda m, x: m.node("Flatten", x), x)
        self.logits = self.tried(dense, self.features)
        while self.logits == self.features:
            self.logits = self.tried(dense, self.features)
        self.output = self.tried(self.pick(*_TAILS), self.logits)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, p=0.5):
        return self.random.random() < p

    def some(self, **options):
        """Each option is left out half of the time, so that its default counts."""
        return {key: value for key, value in options.items() if self.chance()}

    def integers(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def axis(self, x):
        """Now and then the batch's, and counted from either end."""
        rank = self.values[x].ndim
        axis = 0 if self.chance(0.05) or rank == 1 else int(self.random.integers(1, rank))
        return axis - rank * self.chance()

    def constant(self, values, dtype=np.float32):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def normal(self, *shape):
        return self.constant(self.random.normal(0, 0.7, shape))

    def broadcastable(self, x):
        shape = self.values[x].shape[int(self.random.integers(1, 5)) :]
        return self.normal(*(length if self.chance(0.7) else 1 for length in shape))

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{k}" for k in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return self.pick(*names)

    def versioned(self, op, x, since, attributes=None, **operands):
        """Its operands are attributes before the version `since`, and inputs from then on."""
        if self.opset < since:
            return self.node(op, x, **operands, **attributes or {})
        inputs = (
            self.constant(v, "f4" if isinstance(v, float) else "i8") for v in operands.values()
        )
        return self.node(op, x, *inputs, **attributes or {})

    def tried(self, step, x):
        """The step's result, or `x` if the runtime refuses it or it would spoil the model."""
        before = len(self.nodes)
        try:
            y = step(self, x)
            ((value,),) = run(self.proto([y]), self.feeds[:1])
        except Exception:  # onnxruntime's errors share no base class
            value = np.zeros(0)
        if not (value.ndim and 0 < value.size <= _LARGEST_VALUE and np.abs(value).max() < 1e3):
            del self.nodes[before:]
            return x
        self.values[y] = value
        return y

    def proto(self, outputs=None):
        used = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, (self.batch, *self.shape))],
            [helper.make_empty_tensor_value_info(name) for name in outputs or [self.output]],
            [tensor for tensor in self.constants if tensor.name in used],
        )
        versions = {"": self.opset, "ai.onnx.ml": 1, "com.microsoft": 1, "local": 1}
        imports = [helper.make_opsetid(*pair) for pair in versions.items()]
        return helper.make_model(
            graph, opset_imports=imports, functions=self.functions, ir_version=10
        )


def dense(m, x):
    d, n = m.values[x].shape[-1], int(m.random.integers(2, 6))
    match m.pick("Gemm", "Gemm", "MatMul", "Einsum", "left", "columns"):
        case "Gemm":
            options = m.some(transB=1, alpha=-0.5, beta=2.0)
            weights = m.normal(n, d) if "transB" in options else m.normal(d, n)
            return m.node("Gemm", x, weights, m.normal(*m.pick((n,), (1, n), (1,), ())), **options)
        case "left":
            options = m.some(transA=1, alpha=1.5)
            weights = m.normal(d, n) if "transA" in options else m.normal(n, d)
            columns = m.node("Gemm", weights, x, m.normal(n, 1), transB=1, **options)
            return m.node("Transpose", columns)
        case "columns":
            return m.node("Transpose", m.node("MatMul", m.normal(n, d), m.node("Transpose", x)))
        case "Einsum":
            rows, matrix = m.pick("b", "...", "bt"), m.pick("io", "oi", "bi")
            weights = m.normal(d, n) if matrix == "io" else m.normal(n, d)
            y = m.node("Einsum", x, weights, equation=f"{rows}i,{matrix}->{rows}o")
        case _:
            y = m.node("MatMul", x, m.normal(d, n))
    return (
        m.node(m.pick("Add", "Sum"), *m.random.permutation([y, m.normal(n)])) if m.chance() else y
    )


def _window(m, space):
    options = m.some(strides=m.integers(1, 3, space), dilations=m.integers(1, 2, space))
    if m.chance(0.3):
        return options | {"auto_pad": m.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return options | m.some(pads=m.integers(0, 1, 2 * space))


def convolution(m, x):
    _, channels, *space = m.values[x].shape
    groups = m.pick(1, channels)
    weights = m.normal(2 * groups, channels // groups, *m.integers(1, 3, len(space)))
    bias = [m.normal(2 * groups)] * m.chance()
    return m.node("Conv", x, weights, *bias, group=groups, **_window(m, len(space)))


def pool(m, x):
    op, space = m.pick("MaxPool", "AveragePool"), m.values[x].ndim - 2
    if m.chance(0.15):
        return m.node(f"Global{op}", x)
    options = _window(m, space) | m.some(ceil_mode=1)
    options |= m.some(count_include_pad=1) if op == "AveragePool" else m.some(storage_order=1)
    return m.node(op, x, kernel_shape=m.integers(1, 3, space), **options)


def pad(m, x):
    rank, least = m.values[x].ndim, m.pick(0, 0, -1)
    pads = [0, *m.integers(least, 1, rank - 1), 0, *m.integers(least, 1, rank - 1)]
    mode = m.some(mode=m.pick("constant", "reflect", "edge", "wrap"))
    if m.opset >= 18 and m.chance(0.3):
        axes, ends = m.constant([m.axis(x)], "i8"), m.constant(m.integers(0, 2, 2), "i8")
        return m.node("Pad", x, ends, "", axes, **mode)
    return m.versioned("Pad", x, 11, mode, pads=pads, **m.some(value=0.75))


def select(m, x):
    axis = m.axis(x)
    length = m.values[x].shape[axis]
    match m.pick("Slice", "Gather", "Split", "Tile", "DepthToSpace", "SpaceToDepth"):
        case "Slice":
            starts, ends = m.integers(-2, 1, 1), [m.pick(-1, 2, 2**62, -(2**62))]
            steps = m.some(steps=[m.pick(2, -1)])
            return m.versioned("Slice", x, 10, starts=starts, ends=ends, axes=[axis], **steps)
        case "Gather":
            indices = m.random.integers(-length, length, m.pick((), (3,), (2, 2)))
            return m.node("Gather", x, m.constant(indices, "i8"), axis=axis)
        case "Split":
            return m.versioned("Split", x, 13, {"axis": axis, "outputs": 2}, split=[1, length - 1])
        case "Tile":
            return m.versioned("Tile", x, 0, repeats=[1, *m.integers(1, 2, m.values[x].ndim - 1)])
        case op:
            return m.node(op, x, blocksize=2, **m.some(mode="CRD"))


def reshape(m, x):
    rank = m.values[x].ndim
    match m.pick("Transpose", "Reshape", "Flatten", "Unsqueeze", "Squeeze", "view"):
        case "Transpose":
            first = m.pick(1, 1, 1, 0)
            order = [0] * first + (first + m.random.permutation(rank - first)).tolist()
            return m.node("Transpose", x, perm=order)
        case "Reshape":
            return m.versioned(
                "Reshape", x, 0, shape=m.pick([0, -1], [0, 2, -1], [-1, 2], [0, 1, -1, 2])
            )
        case "Flatten":
            return m.node("Flatten", x, **m.some(axis=m.axis(x)))
        case "view":
            batch = m.node("Gather", m.node("Shape", x), m.constant([0], "i8"))
            return m.node("Reshape", x, m.node("Concat", batch, m.constant([1, -1], "i8"), axis=0))
        case op:
            return m.versioned(op, x, 13, axes=[m.axis(x)])


def activation(m, x):
    match m.pick(
        *_CURVES, "LeakyRelu", "Elu", "Selu", "HardSigmoid", "Gelu", "Clip", "PRelu", "Cos"
    ):
        case "LeakyRelu" | "Elu" | "Selu" as op:
            return m.node(op, x, **m.some(alpha=m.pick(0.3, 1.5, -0.5)))
        case "HardSigmoid":
            return m.node("HardSigmoid", x, **m.some(alpha=0.4, beta=0.3))
        case "Gelu":
            return m.node("Gelu", x, **m.some(approximate="tanh"))
        case "Clip":
            return m.versioned("Clip", x, 11, min=-0.5, **m.some(max=0.8))
        case "PRelu":
            return m.node("PRelu", x, m.broadcastable(x))
        case op:
            return m.node(op, x)


def with_constant(m, x):
    op = m.pick("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum")
    return m.node(op, *m.random.permutation([x, m.broadcastable(x)]))


def merge(m, x):
    """With a branch of its own, or with any earlier value."""
    step = m.pick(activation, with_constant, reduce, convolution, dense)
    other = m.tried(step, x) if m.chance(0.7) else m.pick(*m.values)
    op = m.pick("Add", "Sub", "Mul", "Max", "Min", "Sum", "Concat", "Concat")
    inputs = [x, other] + [x] * (op in ("Max", "Sum", "Concat") and m.chance(0.3))
    options = {"axis": m.axis(x)} if op == "Concat" else {}
    return m.node(op, *m.random.permutation(inputs), **options)


def reduce(m, x):
    op = m.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceLogSumExp")
    since, axes = 13 if op == "ReduceSum" else 18, [m.axis(x) for _ in range(m.pick(1, 1, 2))]
    return m.versioned(op, x, since, m.some(keepdims=m.pick(0, 1)), axes=axes)


def normalise(m, x):
    shape, axis = m.values[x].shape, m.some(axis=m.axis(x))
    match m.pick("Batch", "Layer", "Softmax", "LogSoftmax", "LpNormalization", "Scaler", "Dropout"):
        case "Batch":
            variance = m.constant(m.random.uniform(0.5, 2, shape[1]))
            statistics = [m.normal(shape[1]) for _ in range(3)]
            return m.node(
                "BatchNormalization", x, *statistics, variance, **m.some(epsilon=0.1, momentum=0.5)
            )
        case "Layer":
            affine = [m.normal(*shape[axis.get("axis", -1) :]) for _ in range(m.pick(1, 2))]
            return m.node("LayerNormalization", x, *affine, epsilon=0.1, **axis)
        case "Scaler":
            offset, scale = m.random.normal(size=(2, m.pick(1, shape[1]))).tolist()
            return m.node("Scaler", x, domain="ai.onnx.ml", offset=offset, scale=scale)
        case "Dropout":
            return m.versioned("Dropout", x, 12, ratio=0.3)
        case op:
            return m.node(op, x, **axis, **(m.some(p=1) if op == "LpNormalization" else {}))


def function(m, x):
    """A function of the model's own, whose attribute may have a default."""
    body = helper.make_node("LeakyRelu", ["a"], ["b"])
    body.attribute.add(name="alpha", ref_attr_name="slope", type=1)
    name, defaults = f"F{len(m.functions)}", [helper.make_attribute("slope", 0.6)] * m.chance()
    ends, version = (["a"], ["b"]), [helper.make_opsetid("", m.opset)]
    plain = [] if defaults else ["slope"]
    m.functions.append(helper.make_function("local", name, *ends, [body], version, plain, defaults))
    return m.node(name, x, domain="local", **m.some(slope=0.2))


def quantise(m, x):
    """QDQ, perhaps around a product with quantised weights or as one QOperator."""
    dtype = m.pick(np.int8, np.uint8)

    def coding():
        zero = m.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return m.constant(m.random.uniform(0.01, 0.05)), m.constant(zero, dtype)

    before, after, d = coding(), coding(), m.values[x].shape[-1]
    integers, form = m.node("QuantizeLinear", x, *before), m.pick("alone", "QDQ", "QOperator")
    if form == "alone":
        return m.node("DequantizeLinear", integers, *before)
    # Weights of seven bits never saturate a processor's sums of products.
    scales = m.random.uniform(0.005, 0.02, m.pick((), (3,)))
    codes = m.constant(m.random.integers(-63, 64, (d, 3)), "i1")
    weights = codes, m.constant(scales), m.constant(np.zeros_like(scales), "i1")
    if form == "QOperator":
        integers = m.node("QLinearMatMul", integers, *before, *weights, *after)
    else:
        reals = m.node("DequantizeLinear", integers, *before), m.node("DequantizeLinear", *weights)
        integers = m.node("QuantizeLinear", m.node("MatMul", *reals), *after)
    return m.node("DequantizeLinear", integers, *after)


def _dueling(m, x):
    return m.node("Sub", x, m.versioned("ReduceMean", x, 18, axes=[m.axis(x)]))


_STEPS = (
    *(dense, convolution, convolution, pool, pool, pool, pad, select, select, reshape, activation),
    *(activation, with_constant, merge, merge, merge, reduce, normalise, function),
)
_TAILS = (
    lambda m, x: x,
    lambda m, x: m.node(m.pick("Softmax", "LogSoftmax"), x, **m.some(axis=m.axis(x))),
    lambda m, x: m.node(m.pick("ArgMax", "ArgMin"), x, axis=m.axis(x), **m.some(keepdims=0)),
    lambda m, x: m.node("Softmax", with_constant(m, x)),
    *(_dueling, activation, with_constant, normalise),
)
