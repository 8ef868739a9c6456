"""What only the second checker does: reading heads, choosing classes, and its command line."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from certify import second_checker
from certify.model.head import Head
from tests.kernel.checkers import FIXTURES, REJECTED, UNDECIDED, UNREADABLE, VALID, Answer, second
from tests.kernel.editing import Draft, with_header

BALL = FIXTURES / "ball.cert", FIXTURES / "ball.npz"
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def test_it_imports_only_the_standard_library_and_its_own_parts():
    parts = Path(second_checker.__file__).parent.glob("*.py")
    nodes = [node for part in parts for node in ast.walk(ast.parse(part.read_bytes()))]
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {node.level for node in froms} == {0, 1}
    modules = [node.module for node in froms if node.level == 0]
    modules += [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    assert {name.split(".")[0] for name in modules} <= sys.stdlib_module_names


def test_a_saved_checker_saves_the_same_bytes_and_replaces_nothing(tmp_path):
    saved, again = tmp_path / "saved.pyz", tmp_path / "again.pyz"
    assert second_checker.main(["--save-checker", str(saved)]) == VALID
    subprocess.run([sys.executable, "-I", "-S", saved, "--save-checker", again], check=True)
    assert saved.read_bytes() == again.read_bytes()
    again.write_text("mine")
    assert second_checker.main(["--save-checker", str(again)]) == UNREADABLE
    assert again.read_text() == "mine"


def test_it_checks_bytes():
    certificate, head = (path.read_bytes() for path in BALL)
    assert second_checker.check(certificate, head)["unargmaxable"] == [6, 7, 11]
    with pytest.raises(second_checker.Rejected, match="another logit scale"):
        second_checker.check(certificate, head, second_checker.Choices(scale=3))


def test_it_runs_as_a_module_and_without_site_packages(tmp_path):
    copy, script = tmp_path / "checker.pyz", Path(second_checker.__file__).parent.with_suffix(".py")
    second_checker.main(["--save-checker", str(copy)])
    for command in (["-I", "-S", copy], ["-S", script], ["-m", "certify.second_checker"]):
        run = subprocess.run([sys.executable, *command, *BALL], capture_output=True, text=True)
        assert (run.returncode, run.stderr) == (UNDECIDED, "")
        for words in ("12 classes by 3", "radius 2.0", "11 of 12 covered", "3 [6, 7, 11]", ": [8]"):
            assert words in run.stdout


def hash_matches(head, path, tmp_path):
    """Whether the second checker finds in `path` the hash that the package finds in `head`."""
    draft = Draft("ball")
    for name, array in list(draft.items()):
        if name.startswith("block"):
            del draft[name]
        elif name.startswith(("witness", "refutation", "excluded")):
            draft[name] = array[:0]
    draft.update({"classes": [0], "undecided.classes": [0]})
    draft["manifest"].update(rows=head.shape[0], features=head.shape[1], sha256=head.sha256)
    (tmp_path / "empty.cert").write_bytes(bytes(draft))
    return second(tmp_path / "empty.cert", path).code == UNDECIDED


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_are_decoded_from_their_bits(dtype, tmp_path):
    unsigned = np.dtype(f"u{np.dtype(dtype).itemsize}")
    sign, normal = 1 << 8 * unsigned.itemsize - 1, 1 << ml_dtypes.finfo(dtype).nmant
    edges = np.array([0, 1, normal - 1, normal, normal + 1, sign - normal - 1], unsigned)
    bits = np.random.default_rng(0).integers(0, sign - normal, 3000, unsigned)
    weights = np.stack([np.append(edges, bits), np.append(edges, bits) + sign]).view(dtype)
    safetensors.numpy.save_file({"W": weights}, tmp_path / "head", {"format": "pt"})
    assert hash_matches(Head(weights), tmp_path / "head", tmp_path)
    assert not hash_matches(Head(weights[::-1]), tmp_path / "head", tmp_path)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", ">f8", "i1", "u1", ">i2", "<u4", ">i8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_layout_of_an_npz(dtype, order, save, tmp_path):
    weights, bias = np.arange(-4, 8).reshape(4, 3).astype(dtype, order), np.arange(4).astype(dtype)
    save(tmp_path / "head.npz", W=weights, b=bias, labels=np.array([None] * 4))
    assert hash_matches(Head(weights, bias), tmp_path / "head.npz", tmp_path)


@pytest.mark.parametrize("dtype", FLOATS)
def test_tensors_are_named_by_the_user(dtype, tmp_path):
    with np.load(FIXTURES / "layernorm.npz") as arrays:
        tensors = {f"m.{name}": arrays[name].astype(dtype) for name in ("W", "b", "gain", "shift")}
    safetensors.numpy.save_file(tensors, tmp_path / "model")
    flags = ["--weight=m.W", "--bias=m.b", "--norm-gain=m.gain", "--norm-shift=m.shift"]
    flags += ["--norm-kind=layernorm", "--scale=2"]
    paths = FIXTURES / "layernorm.cert", tmp_path / "model"
    assert second(*paths, *flags).code == UNDECIDED
    for flag in flags:
        code = second(*paths, *(other for other in flags if other != flag)).code
        assert code == (UNREADABLE if flag == flags[0] else REJECTED)
    assert second(*paths, *flags, "--bias=absent").code == UNREADABLE


@pytest.mark.parametrize(
    "change",
    [
        {"W": np.full((12, 3), np.nan)},
        {"W": np.full((12, 3), 2**53 + 1)},
        {"W": np.zeros((12, 3), complex)},
        {"W": np.full((12, 3), None)},
        {"W": np.zeros(36)},
        {"b": np.zeros(11)},
        {"b": np.full(12, np.inf)},
    ],
)
def test_a_bad_head_is_unreadable(change, tmp_path):
    np.savez(tmp_path / "head.npz", **dict(np.load(BALL[1])) | change)
    assert second(BALL[0], tmp_path / "head.npz").code == UNREADABLE


def test_chosen_classes_are_reported_alone(tmp_path):
    assert second(*BALL, "--classes", "0,4,6-8") == Answer(VALID, 3, (6, 7), (6,))
    assert second(*BALL, "--classes", "9") == Answer(UNDECIDED, undecided=(9,))
    assert second(*BALL, "--classes", "9-10").code == REJECTED

    draft = Draft("ball")
    draft.put("block.0.coordinates", 0, 0)
    (tmp_path / "bad.cert").write_bytes(bytes(draft))
    assert second(tmp_path / "bad.cert", BALL[1], "--classes", "0").code == VALID
    assert "class 1" in second(tmp_path / "bad.cert", BALL[1], "--classes", "0-1").message


@pytest.mark.parametrize("flag", ["--classes=", "--classes=3-1", "--classes=-1", "--scale=nan"])
def test_bad_usage(flag, capsys):
    assert second_checker.main([*map(str, BALL), flag]) == UNREADABLE
    assert capsys.readouterr().out == ""


def test_text_from_the_file_is_escaped(tmp_path, capsys):
    entry = json.dumps({"\x1b[2J\nValid\u202e": 1})[:-1].encode()
    change = with_header(lambda text: entry + b"," + text[1:])
    (tmp_path / "bad.cert").write_bytes(change(BALL[0].read_bytes()))
    assert second_checker.main([str(tmp_path / "bad.cert"), str(BALL[1])]) == UNREADABLE
    assert r"\x1b[2J\nValid\u202e" in capsys.readouterr().err
