"""`certify supports`, as the VNN-LIB standard defines it."""

from dataclasses import make_dataclass
from typing import Annotated

from certify.cli.command import Exit, command, option
from certify.kernel.errors import require
from certify.sources.rules.vnnlib_syntax import ELEMENT_TYPES, VERSIONS

# docs/vnnlib.md says what some of them need of their operands.
OPERATORS = """
    Add AveragePool BatchNormalization Clip Concat Constant Conv DepthToSpace Div Dropout Elu Erf
    Expand Flatten Gather Gelu Gemm GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity
    LeakyRelu MatMul Max MaxPool Min Mish Mul Neg PRelu Pad ReduceMax ReduceMean ReduceSum Relu
    Reshape Selu Sigmoid Slice Softplus SpaceToDepth Split Squeeze Sub Sum Tanh Tile Transpose
    Unsqueeze
"""
CAPABILITIES = {
    "--onnx-opset-versions": ("7", "23"),
    "--onnx-element-types": ELEMENT_TYPES,
    "--onnx-operators": tuple(OPERATORS.split()),
    "--vnnlib-versions": VERSIONS,
    "--hidden-node-theories": ("NH",),
    "--multiple-input-output-theories": ("SIO",),
    "--multiple-network-theories": ("SNET",),
    "--multiple-node-comparison-theories": ("SNC", "MNC"),
    "--arithmetic-complexity-theories": ("BND", "OUTC", "LIN"),
    "--optimised-disjunctive-reasoning": ("false",),
    "--serialise-assignments": ("false",),
}

_NAMES = {flag.removeprefix("--").replace("-", "_"): flag for flag in CAPABILITIES}
Asked = make_dataclass(
    "Asked", [(name, Annotated[bool, option(flag, "")], False) for name, flag in _NAMES.items()]
)


@command
def supports(asked: Asked) -> Exit:  # type: ignore[valid-type]
    """Say which queries and networks `verify` takes, one capability at a time."""
    flags = [flag for name, flag in _NAMES.items() if getattr(asked, name)]
    require(len(flags) == 1, "name one capability, such as --onnx-operators (see --help)")
    print("\n".join(CAPABILITIES[flags[0]]))
    return Exit.DONE
