"""VNN-LIB, as a user meets it: queries and small ONNX models in, answers and refusals out."""

import gzip
import json
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import certify as library
from certify.cli.supports import CAPABILITIES
from certify.sources.rules.vnnlib_assertions import nearest_float32

pytestmark = pytest.mark.usefixtures("here")

UNIT = "(assert (>= X[0] 0)) (assert (<= X[0] 1))"


def model(*steps, shape=(1,), out=None, kind=onnx.TensorProto.FLOAT, path="n.onnx"):
    """A chain. Each step is an operator's name, and perhaps its constant operand."""
    nodes, constants, value = [], [], "x"
    for k, (op, *operands) in enumerate(steps):
        names = [f"c{k}"] * len(operands)
        dtype = helper.tensor_dtype_to_np_dtype(kind)
        constants += [numpy_helper.from_array(np.array(x, dtype), f"c{k}") for x in operands]
        nodes.append(helper.make_node(op, [value, *names], [value := f"v{k}"]))
    ports = [
        [helper.make_tensor_value_info(name, kind, sizes)]
        for name, sizes in (("x", shape), (value, out or shape))
    ]
    graph = helper.make_graph(nodes, "n", *ports, constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )


def query(assertions, kind="real", shape="[1]", out=None):
    ports = f"(declare-input X {kind} {shape}) (declare-output Y {kind} {out or shape})"
    Path("q.vnnlib").write_text(
        f"(vnnlib-version <2.0>)\n(declare-network N {ports})\n{assertions}"
    )


@pytest.fixture
def verify(certify):
    def call(*more, code=0, path="q.vnnlib", network="N=n.onnx"):
        return certify("verify", path, "--network", network, *more, code=code)

    return call


@pytest.mark.parametrize(
    ("assertions", "word"),
    [
        ("(>= Y[0] 2)", "sat"),
        ("(> Y[0] 2)", "unsat"),
        ("(and (<= X[0] 0.1) (>= Y[0] 0.2))", "sat"),
        ("(and (< X[0] 0.1) (>= Y[0] 0.2))", "unsat"),
        ("(and (<= X[0] 0.1) (>= Y[0] 0.20000000000000000001))", "unsat"),
        ("(and (== X[0] 0.3) (>= Y[0] 0.5))", "sat"),
        ("(and (or (<= X[0] 0.25) (>= X[0] 0.75)) (== Y[0] 1))", "unsat"),
        ("(and (or (<= X[0] 0.25) (>= X[0] 0.75)) (or (< Y[0] 0) (> Y[0] 1.75)))", "sat"),
        ("(!= Y[0] (* X[0] 2))", "unsat"),
        ("(!= Y[0] (- (* 4 X[0]) X[0] (- X[0])))", "sat"),
        ("(== (* 3 X[0]) 1)", "sat"),
        ("(< (+ Y[0] (* -2 X[0])) -1e-3)", "unsat"),
        ("(>= X[0] 2)", "unsat"),
        ("(> 1 2)", "unsat"),
    ],
)
def test_the_answer_and_its_certificate(verify, certify, assertions, word):
    model(("Mul", 2))
    query(f"{UNIT} (assert {assertions})")
    assert verify("-o", "c").split()[0] == word
    checked = certify("check", "c", "n.onnx", "--rules", "q.vnnlib", "--json", code=word == "sat")
    assert [rule["verdict"] for rule in checked["rules"]] == [
        "broken" if word == "sat" else "holds"
    ]


def test_the_assignment_is_exact_and_in_row_major_order(verify):
    model(("Mul", [[1, 2], [3, 4]]), shape=(2, 2))
    values = {"0,0": "0.1", "0, 1": "-2", "1,0": "1e-7", "1,1": "0.5"}
    query("".join(f"(assert (== X [{k}] {x}))" for k, x in values.items()), shape="[2, 2]")
    lines = verify().splitlines()
    assert lines[:7] == ["sat", "X real [2,2]", "0.1", "-2.0", "0.0000001", "0.5", "Y real [2,2]"]
    assert list(map(float, lines[7:])) == pytest.approx([0.1, -4, 3e-7, 2])


def test_version_one_gzipped_under_any_name(verify):
    model(("MatMul", [[1], [-1]]), shape=("batch", 2), out=("batch", 1))
    Path("n.onnx.gz").write_bytes(gzip.compress(Path("n.onnx").read_bytes()))
    text = "; caf\xe9\r\n(declare-const X_1 Real)(declare-const X_0 Real)(declare-const Y_0 Real)"
    text += "(assert (or (and (<= X_0 1) (>= X_0 0) (<= X_1 1) (>= X_1 0))))(assert (>= Y_0 1))"
    Path("q.vnnlib.gz").write_bytes(gzip.compress(text.encode("cp1252")))
    printed = verify(path="q.vnnlib.gz", network="anything=n.onnx.gz")
    assert printed.splitlines() == ["sat", "X real [2]", "1.0", "0.0", "Y real [1]", "1.0"]


@pytest.mark.parametrize(
    ("tail", "reached", "beyond"),
    [([("Mul", 4), ("Add", 1)], 8.9, 9.1), ([("Sigmoid",)], 0.88, 0.89), ([("Neg",)], -0.1, 0.1)],
)
def test_y_is_the_output_and_not_the_head(verify, certify, tail, reached, beyond):
    model(("MatMul", [[2, -2]]), *tail, out=(2,))
    query(f"{UNIT} (assert (>= Y[0] {reached}))", out="[2]")
    assert verify().split()[0] == "sat"
    query(f"{UNIT} (assert (>= Y[0] {beyond}))", out="[2]")
    assert verify("-o", "c").split()[0] == "unsat"
    certify("inspect", "n.onnx", "--raw-output", "--export", "raw.npz")
    certify("check", "c", "raw.npz", "--rules", "q.vnnlib")


@pytest.mark.parametrize(("sign", "word"), [(">=", "sat"), (">", "unsat")])
def test_a_division_is_exact(verify, certify, sign, word):
    model(("Div", [3, -0.625]), out=(2,))
    query(f"{UNIT} (assert ({sign} (* 3 Y[0]) 1)) (assert (<= Y[1] -1.6))", out="[2]")
    assert verify("-o", "c").split()[0] == word
    certify("inspect", "n.onnx", "--raw-output", "--export", "raw.npz")
    certify("check", "c", "raw.npz", "--rules", "q.vnnlib", code=word == "sat")


@pytest.mark.parametrize("shape", ["2", "1,2"])
@pytest.mark.parametrize(
    ("call", "out", "entry", "most"),
    [
        ("ReduceSum <keepdims = 0> (x)", "", 0, 2),
        ("ReduceSum <noop_with_empty_axes = 1> (x)", "2", 1, 1),
        ("Concat <axis = -1> (c, x)", "4", 1, 5),
        ("Concat <axis = -1> (c, x)", "4", 2, 1),
    ],
)
def test_operators_without_axes_or_with_a_constant(verify, shape, call, out, entry, most):
    ports = f"(float[{shape}] x) => (float[{'?,' * (len(shape) > 1)}?] y)"
    text = f"n {ports} <float[{shape}] c = {{4, 5}}> {{ y = {call} }}"
    text = text if out else re.sub(r"float\S* y", "float y", text)
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), "n.onnx")
    box = f"{UNIT} {UNIT.replace('X[0]', 'X[1]')}"
    for sign, word in ((">=", "sat"), (">", "unsat")):
        query(f"{box} (assert ({sign} Y[{entry}] {most}))", shape="[2]", out=f"[{out or 1}]")
        assert verify().split()[0] == word


def test_a_head_is_never_taken_for_the_output(certify):
    model(("MatMul", [[2, -2]]), ("Sigmoid",), shape=(1, 1), out=(1, 2))
    query(f"{UNIT} (assert (>= Y[0] 1))", out="[2]")
    certify("inspect", "n.onnx", "--export", "head.npz")
    assert "--raw-output" in certify("prove", "head.npz", "--rules", "q.vnnlib", code=2)
    with pytest.raises(library.InputError, match="raw_output=True"):
        library.prove(library.load("n.onnx"), rules="q.vnnlib")
    assert "--bias does not" in certify(
        "prove", "n.onnx", "--rules", "q.vnnlib", "--bias", "none", code=2
    )
    assert library.prove("n.onnx", rules="q.vnnlib").rules[0].verdict == "holds"


def test_every_command_takes_a_query_as_its_rules(certify):
    model(("Relu",))
    query(f"{UNIT} (assert (>= Y[0] 0.5))")
    rules = "n.onnx", "--rules", "q.vnnlib"
    [rule] = certify("prove", *rules, "-o", "c", "--json", code=1)["rules"]
    assert rule["name"] == "q.vnnlib"
    assert rule["inputs"]["X[0]"] >= 0.5
    assert "onnxruntime puts out" in certify("explain", "c", *rules)
    certify("report", "c", *rules, "-o", "page.html")
    assert "X[0]" in Path("page.html").read_text()
    query(f"{UNIT} (assert (>= Y[0] 0.25))")
    assert "rejected" in certify("check", "c", *rules, code=1)
    assert "--rules" in certify("check", "c", "n.onnx", code=2)


@pytest.mark.parametrize(
    ("steps", "assertion", "real", "float32"),
    [
        # The addition absorbs x.
        ([("Add", 2**25), ("Sub", 2**25)], "(and (>= X[0] 0.5) (<= Y[0] 0.25))", "unsat", "sat"),
        ([("Add", 2**25), ("Sub", 2**25)], "(>= Y[0] 0.5)", "sat", "unknown"),
        ([("Mul", 2)], "(> Y[0] 2)", "unsat", "unknown"),
        ([("Mul", 2)], "(> Y[0] 2.001)", "unsat", "unsat"),
        # The float32 that is nearest to 0.1 is a little more.
        ([("Relu",)], "(and (<= X[0] 0.1) (>= Y[0] 0.100000001))", "unsat", "sat"),
        # Here it is the query's own sum that rounds.
        ([("Relu",)], "(and (>= X[0] 0.5) (<= (+ Y[0] 33554432) 33554432))", "unsat", "sat"),
        ([("Relu",)], "(>= (+ X[0] Y[0]) 2.001)", "unsat", "unsat"),
        ([("Relu",)], "(> (* (* Y[0] 1e30 1e30) 1e-30 1e-30) 2)", "unsat", "sat"),
    ],
)
def test_float32_is_the_model_as_it_runs(verify, steps, assertion, real, float32):
    model(*steps)
    for kind, word in (("real", real), ("float32", float32)):
        query(f"{UNIT} (assert {assertion})", kind)
        assert verify().split()[0] == word


def test_a_float32_query_takes_no_certificate_for_exact_arithmetic(verify, certify):
    model(("Mul", 2))
    query(f"{UNIT} (assert (> Y[0] 2))")
    verify("-o", "c")
    query(f"{UNIT} (assert (> Y[0] 2))", "float32")
    assert "precision" in certify("check", "c", "n.onnx", "--rules", "q.vnnlib", code=1)


@settings(max_examples=300)
@given(st.floats(-3e38, 3e38) | st.floats(-1e-37, 1e-37))
def test_rounding_to_float32_agrees_with_numpy(x):
    assert nearest_float32(Fraction(x)) == Fraction(float(np.float32(x)))


def test_rounding_to_float32_is_done_once():
    tie = 1 + Fraction(1, 2**24)
    assert nearest_float32(tie) == 1
    assert nearest_float32(tie + Fraction(1, 10**30)) == 1 + Fraction(1, 2**23)


@pytest.mark.parametrize(
    ("assertions", "words"),
    [
        ("(assert (>= X[0] 0))", "X[0] has no upper bound"),
        (f"{UNIT}\n(assert (>= (* X[0] Y[0]) 1))", "line 4: a product of variables"),
        (f"{UNIT}\n(assert (>= Y[1] 1))", "line 4: 'Y[1]' is neither"),
        (f"{UNIT}\n(assert (>= Y[0] nan))", "'nan' is neither"),
        (f"{UNIT}\n(assert (>= Y[0] 1e999))", "beyond"),
        (f"{UNIT}\n(assert (>= Y[0] 1)", "line 4: a parenthesis is opened"),
        (f"{UNIT})", "outside all parentheses"),
        (f"{UNIT} (assert (not (>= Y[0] 1)))", "(not ...) is not a condition"),
        (f"{UNIT} (assert (>= (/ Y[0] 2) 1))", "(/ ...) is not"),
        (f"{UNIT} (assert (>= Y[0] 1) (>= Y[0] 2))", "one condition"),
        (f"{UNIT} (asert (>= Y[0] 1))", "'asert' is not a command"),
        ("(" * 200, "over the limit of 100"),
        (UNIT + "(assert (or (> Y[0] 1) (< Y[0] 0)))" * 200, "over the limit of 16,384 cases"),
        ("(declare-network M (equal-to N))", "several networks"),
    ],
)
def test_a_bad_query_is_refused_in_a_sentence(verify, assertions, words):
    model(("Relu",))
    query(assertions)
    assert words in verify(code=2)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(declare-output", '(declare-hidden H real [1] "h") (declare-output', "hidden nodes"),
        ("(declare-output", "(declare-input Z real [1]) (declare-output", "only one"),
        ("real", "float64", "'float64' is not supported"),
        ("X real", "X float32", "both real or both float32"),
        ("Y real [1]", "Y real [2]", "declares Y real [2], and the output of n.onnx is [1]"),
        ("<2.0>", "<3.0>", "version"),
        ("network N", "network M", "needs --network M=MODEL"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused(verify, old, new, words):
    model(("Relu",))
    query(UNIT)
    Path("q.vnnlib").write_text(Path("q.vnnlib").read_text().replace(old, new))
    assert words in verify(code=2)


def test_a_model_that_does_not_fit_is_refused(verify):
    query(UNIT, shape="[3,2]")
    model(("Relu",), shape=(2, 3))
    assert "the input of n.onnx is [2, 3]" in verify(code=2)
    query(UNIT, out="[2]")
    model(("MatMul", [[1, 2]]), ("Softmax",), out=(2,))
    assert "softmax" in verify(code=2)
    query(UNIT, "float32")
    model(("Relu",), kind=onnx.TensorProto.DOUBLE)
    assert "computes in float64" in verify(code=2)
    model(("Relu",), kind=onnx.TensorProto.INT32)
    assert "int32" in verify(code=2)
    assert "once" in verify("--network", "M=n.onnx", code=2)
    assert "no such file" in verify(network="N=some/name", code=2)


def test_the_certificate_never_replaces_an_input(verify):
    model(("Relu",))
    query(UNIT)
    for path in map(Path, ("n.onnx", "q.vnnlib")):
        before = path.read_bytes()
        verify("-o", path, code=2)
        assert path.read_bytes() == before


def test_a_query_given_as_bounds_points_to_rules(certify):
    model(("MatMul", [[2, -2]]), shape=(1, 1), out=(1, 2))
    query(UNIT)
    bounds = "--input-lower", "q.vnnlib", "--input-upper", "q.vnnlib"
    assert "--rules" in certify("prove", "n.onnx", *bounds, code=2)


def test_supports_and_the_global_options(certify):
    assert certify("--name") == "certify\n"
    assert certify("--version")[0].isdigit()
    assert certify("supports", "--onnx-element-types") == "real\nfloat32\n"
    assert certify("supports", "--vnnlib-versions") == "1.0\n2.0\n"
    assert all(certify("supports", flag).strip() for flag in CAPABILITIES)
    assert "one capability" in certify("supports", code=2)


def process(prelude, *more):
    script = f"{prelude}; from certify.cli.main import main; main()"
    command = [sys.executable, "-c", script, "verify", "q.vnnlib", "--network", "N=n.onnx", *more]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=100).stdout


def test_verify_imports_nothing_slow():
    model(("Relu",))
    query(f"{UNIT} (assert (> Y[0] 1))")
    printed = process(
        "import atexit, json, sys; atexit.register(lambda: print(json.dumps(list(sys.modules))))"
    )
    word, modules = printed.splitlines()
    assert word == "unsat"
    assert not {"torch", "cvxpy", "scipy", "huggingface_hub"}.intersection(json.loads(modules))


def test_the_timeout_ends_a_process_that_is_still_reading():
    stuck = "import time, certify.cli.verify as v; v.read_query = lambda _: time.sleep(1000)"
    assert process(stuck, "--timeout", "1") == "timed-out\n"


def test_the_timeout_ends_a_process_that_has_answered():
    model(("Relu",))
    query(f"{UNIT} (assert (> Y[0] 1))")
    # The clock starts only as the process unloads, however busy the machine is.
    prelude = """
import atexit, threading, time
import certify.cli.verify as v
start, run, timers = threading.Timer.start, v.Run, []
threading.Timer.start = lambda timer: timers.append(timer)
v.Run = lambda **_: run()
atexit.register(lambda: (start(timers[0]), time.sleep(1000)))"""
    assert process(prelude, "--timeout", "1") == "unsat\n"


def derived(use, *steps, start=1):
    """`use` takes x, and a constant that the steps compute from `start`."""
    model(*steps, shape=(1, 1))
    stored = onnx.load("n.onnx")
    graph = stored.graph
    graph.initializer.append(numpy_helper.from_array(np.full((1, 1), start, "f4"), "start"))
    graph.node[0].input[0], graph.output[0].name = "start", "y"
    graph.node.append(helper.make_node(use, ["x", graph.node[-1].output[0]], ["y"]))
    onnx.save(stored, "n.onnx")


def ask_of_derived(assertion, kind="real"):
    box = "(assert (>= X[0,0] 0)) (assert (<= X[0,0] 3))"
    query(f"{box} (assert {assertion})", kind, shape="[1,1]")


@pytest.mark.parametrize("use", ["Mul", "MatMul"])
def test_constants_are_computed_as_real_numbers(verify, use):
    # In float32, a third is too large by 1e-8.
    derived(use, ("Div", 3))
    for least, word in (("1.00000001", "unsat"), ("0.99999999", "sat")):
        ask_of_derived(f"(>= Y[0,0] {least})")
        assert verify().split()[0] == word
    ask_of_derived("(>= Y[0,0] 1.00000001)", "float32")
    assert verify().split()[0] == "sat"


def test_a_constant_that_float32_absorbs(verify):
    derived("MatMul", ("Add", 1), ("Sub", 1), start=2.0**-24)
    ask_of_derived("(> Y[0,0] 0)")
    assert verify().split()[0] == "sat"
    ask_of_derived("(> Y[0,0] 0)", "float32")
    assert "arithmetic on its constants loses accuracy" in verify(code=2)


def test_a_constant_that_the_runtime_gets_far_wrong_gives_no_answer(verify):
    derived("Mul", ("Add", 2.0**24), ("Sub", 2.0**24))
    ask_of_derived("(>= Y[0,0] 1)")
    assert "arithmetic on its constants loses accuracy" in verify(code=2)


def through(*calls, **constants):
    """Puts calls between the derived constant, `c`, and its use, which takes `d`."""
    stored = onnx.load("n.onnx")
    graph, use = stored.graph, stored.graph.node.pop()
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
    graph.node[-1].output[0], use.input[1] = "c", "d"
    graph.node.extend([*calls, use])
    onnx.save(stored, "n.onnx")


def casts(*kinds):
    values = ["c", *(f"cast{i}" for i in range(1, len(kinds))), "d"]
    steps = zip(values, values[1:], kinds, strict=False)
    return [helper.make_node("Cast", [x], [y], to=getattr(TensorProto, k)) for x, y, k in steps]


@pytest.mark.parametrize(
    ("kinds", "least", "word"),
    [
        (["FLOAT"], "1.00000001", "unsat"),
        (["FLOAT"], "0.99999999", "sat"),
        # In float16, a third is too small by 8e-5.
        (["FLOAT16", "FLOAT"], "0.9998", "unsat"),
        (["FLOAT16", "FLOAT"], "0.9997", "sat"),
    ],
)
def test_only_a_narrowing_cast_rounds_a_constant(verify, kinds, least, word):
    derived("Mul", ("Div", 3))
    through(*casts(*kinds))
    ask_of_derived(f"(>= Y[0,0] {least})")
    assert verify().split()[0] == word


def test_the_scale_of_quantised_weights_is_computed_as_a_real_number(verify):
    derived("MatMul", ("Div", 3))
    flat = helper.make_node("Reshape", ["c", "scalar"], ["scale"])
    weights = helper.make_node("DequantizeLinear", ["codes", "scale"], ["d"])
    through(flat, weights, codes=np.ones((1, 1), "i1"), scalar=np.zeros(0, "i8"))
    for least, word in (("1.00000001", "unsat"), ("0.99999999", "sat")):
        ask_of_derived(f"(>= Y[0,0] {least})")
        assert verify().split()[0] == word
