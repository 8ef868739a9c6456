"""A bundle, as its maker and then an assessor use it."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import zipfile
from hashlib import sha256
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

import certify as library
from certify import second_checker
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.kernel.rules.point import Witness
from certify.pipeline.storing import serialise
from certify.second_checker import progress
from certify.second_checker.archive import zipped
from tests.cases import FIVE
from tests.rules.models import TOML, risk
from tests.sources.folders import EMBEDDINGS, GAIN, HEAD, llama

pytestmark = pytest.mark.usefixtures("here")

BOX = ("--input-lower", -1, "--input-upper", 1)
LABELS = ("north", "south", "east", "west", "nowhere\x1b[2J")


def assess(*arguments, code=0, bundle="audit.zip"):
    """All that the assessor's run prints, or its JSON."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = second_checker.main([bundle, *map(str, arguments)])
    assert status == code, out.getvalue() + err.getvalue()
    return json.loads(out.getvalue()) if "--json" in arguments else out.getvalue() + err.getvalue()


def members(bundle="audit.zip"):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(name, data, *, with_hash):
    files = members()
    assert files[name] != data
    manifest = json.loads(files["bundle.json"])
    if with_hash:
        manifest["members"][name] = sha256(data).hexdigest()
    Path("audit.zip").write_bytes(
        zipped(files | {name: data, "bundle.json": json.dumps(manifest).encode()})
    )


def network(path="net.onnx", shift=0.0, **saving):
    """Class 2 wins at the head, but never behind this first layer."""
    arrays = {"A": [[1, -1, 0], [0.5, 0.25, 0]], "a": [shift, 0, -1], "W": np.eye(3)}
    arrays["b"] = [0.1, 0.1, 0]
    nodes = [("Gemm", ["x", "A", "a"], ["h"]), ("Relu", ["h"], ["z"])]
    nodes += [("Gemm", ["z", "W", "b"], ["s"]), ("Softmax", ["s"], ["y"])]
    ports = [[helper.make_tensor_value_info(x, 1, ["n", n])] for x, n in (("x", 2), ("y", 3))]
    constants = [numpy_helper.from_array(np.array(x, "f4"), name) for name, x in arrays.items()]
    graph = helper.make_graph([helper.make_node(*node) for node in nodes], "n", *ports, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, **saving)
    return path


def bundled(source, *statement, **keywords):
    head = library.load(source)
    return library.bundle(library.prove(head, *statement, jobs=1), head, "audit.zip", **keywords)


@pytest.fixture
def five():
    library.export(library.Head(FIVE, labels=LABELS), "five.npz")
    library.prove("five.npz", jobs=1).save("five.cert")
    return "five.cert", "five.npz"


def test_it_runs_with_nothing_but_python(certify):
    certify("prove", network(), *BOX, "-o", "c")
    made = certify("bundle", "c", "net.onnx", *BOX, "--forbid", 2, "-o", "audit.zip", "--json")

    def run(model):
        command = [sys.executable, "-I", "-S", "audit.zip", model]
        return subprocess.run(command, capture_output=True, text=True, env={})

    done = run(shutil.copy("net.onnx", "renamed.onnx"))
    assert done.returncode == 0, done.stderr
    for words in (
        made["bundle_sha256"],
        sha256(Path("net.onnx").read_bytes()).hexdigest(),
        "impossible  that class 2 wins  (for the whole model within the input bounds)",
        "Gate: passed (for the whole model within the input bounds)",
        "rests on certify's reader",
    ):
        assert words in done.stdout
    other = run(network("other.onnx", shift=1e-6))
    assert other.returncode == 1 and "another model" in other.stderr and not other.stdout
    assess("missing.onnx", code=2)


def test_a_proof_about_the_head_says_so_wherever_it_gives_a_verdict():
    bundled(network(), require="2")
    starts = ("possible", "3 possible", "Gate", "Result")
    lines = [line for line in assess("net.onnx").splitlines() if line.startswith(starts)]
    assert len(lines) == 6 and all(line.endswith("(for the last layer alone)") for line in lines)


@pytest.mark.parametrize("domain", [None, library.InputBox(-1, 1)])
def test_the_examples_run_on_the_real_runtime(domain):
    bundled(network(), domain)
    examples = json.loads(members()["examples.json"])["examples"]
    session = onnxruntime.InferenceSession("net.onnx")
    [found] = session.run(None, {"x": np.array([x["input"] for x in examples], "f4")})
    assert len(examples) >= 4
    np.testing.assert_allclose(found, [x["output"] for x in examples], rtol=1e-5)
    assert all(y.argmax() in x["predicts"] for x, y in zip(examples, found, strict=True))

    examples[-1]["scores"]["1"] += 1e-4
    rewrite("examples.json", json.dumps({"examples": examples}).encode(), with_hash=True)
    assert "does not give the scores" in assess("net.onnx", code=1)


@pytest.mark.parametrize(
    ("statement", "gate", "code"),
    [
        ("", "", 0),
        ("", "--fail-on-unargmaxable", 1),
        ("", "--allow 4", 0),
        ("", "--allow 3", 1),
        ("", "--require north,east", 0),
        ("", "--forbid 4", 1),  # It may tie.
        ("", "--require 4", 1),
        ("", "--forbid west", 1),
        ("--exclude 0", "--require north", 1),
        ("--classes 0-3", "--fail-on-unargmaxable", 0),
        ("--radius 1 --precision bf16", "--require 4", 1),
        ("--radius 1 --top-k 2", "--require 0", 0),
        ("--radius 1 --min-probability 0.99", "--forbid 0", 0),
        ("--multi-label", "--require north", 0),
        ("--time-limit 1e-9", "", 3),
        ("--time-limit 1e-9", "--require 0", 1),
    ],
)
def test_it_exits_as_check_does(certify, statement, gate, code):
    library.export(library.Head(FIVE, labels=LABELS), "five.npz")
    proving = statement.split()
    certify("prove", "five.npz", *proving, "-o", "c", "--jobs", 1, code=3 * ("time" in statement))
    flags = ["c", "five.npz", *([] if "time" in statement else proving), *gate.split()]
    checked = certify("check", *flags, "--json", code=code)
    certify("bundle", *flags, "-o", "audit.zip", code=code)
    report = assess("five.npz", "--json", code=code)
    assert report["unargmaxable"] == checked["unargmaxable"]
    if gate:
        assert {"passed": report["gate"]["passed"], **report["gate"]["failures"]} == checked["gate"]
    printed = assess("five.npz", code=code)
    assert '0 "north"' in printed and "\x1b" not in printed


def test_a_gate_watches_classes_that_the_certificate_leaves_out(five):
    part = library.prove("five.npz", classes=[0, 1], jobs=1)
    assert not library.bundle(part, "five.npz", "audit.zip", allow=[4]).passed
    assert assess("five.npz", "--json", code=1)["gate"]["failures"] == {"uncovered": [2, 3, 4]}


def test_a_gate_never_passes_on_fewer_claims(five):
    library.bundle(*five, "audit.zip", fail_on_unargmaxable=True)
    assert "NOT VERIFIED" in assess("five.npz", "--classes", "0-3", code=3)
    assess("five.npz", "--classes", "4", code=1)


@pytest.mark.parametrize(("listed", "made", "code"), [("0", 0, 3), ("1", 1, 1)])
def test_a_gate_on_data_never_passes(certify, five, listed, made, code):
    np.save("rows.npy", [np.array(library.check(*five).witness(0), float)] * 3)
    flags = "--data", "rows.npy", "--require-seen", listed
    assert "cannot verify" in certify("bundle", *five, *flags, "-o", "audit.zip", code=made)
    printed = assess("five.npz", code=code)
    assert "not verified: --require-seen rests on data" in printed
    assert ("never seen, as certify reported" in printed) == (code == 1)


def test_the_statement_is_pinned_when_it_is_made(certify, five):
    certify("bundle", *five, "--margin", 1, "-o", "audit.zip", code=1)
    assert not Path("audit.zip").exists()


def test_a_changed_member_is_rejected(five):
    library.bundle(*five, "honest.zip")
    for name in ("model.cert", "export.npz", "gates.json", "report.html"):
        shutil.copy("honest.zip", "audit.zip")
        rewrite(name, members()[name] + b" ", with_hash=False)
        assert f"{name} was changed" in assess("five.npz", code=1)


def test_the_members_are_verified_and_not_only_hashed(five):
    honest = library.check(*five).certificate
    false = Certificate(honest.statement, Evidence.of(Witness(k, (1, 0), 1) for k in range(5)))
    weaker = library.prove("five.npz", margin=-9.0, jobs=1).certificate
    library.export(library.Head(FIVE, labels=LABELS[::-1]), "swapped.npz")
    library.export(library.Head(2 * FIVE, labels=LABELS), "other.npz")
    library.bundle(*five, "honest.zip")
    for name, data, words in (
        ("model.cert", serialise(false), "rule 4"),
        ("model.cert", serialise(weaker), "statement.json"),
        ("export.npz", Path("swapped.npz").read_bytes(), "labels.json"),
        ("export.npz", Path("other.npz").read_bytes(), "another head"),
    ):
        shutil.copy("honest.zip", "audit.zip")
        rewrite(name, data, with_hash=True)
        assert words in assess("five.npz", code=1)


@pytest.fixture
def rules(here):
    library.export(risk(), "risk.npz")
    (here / "policy").mkdir()
    table = "Patients\r\nsmoker;age;body weight\r\nnever;60;80,5\r\ncurrent;75;99\r\n"
    Path("people.csv").write_bytes(table.encode("utf-16"))
    Path("policy/r.toml").write_text(TOML + '[[rule]]\naround = "../people.csv"\nwithin = 1\n')
    library.prove("risk.npz", rules="policy/r.toml", jobs=1).save("c")
    return "c", "risk.npz", "--rules", "policy/r.toml"


def test_rules_travel_with_their_tables(certify, rules):
    assert "every row of ../people.csv" in certify("bundle", *rules, "-o", "audit.zip")
    Path("people.csv").unlink()
    shutil.rmtree("policy")
    printed = assess("risk.npz")
    assert (
        "holds       Old smokers  (for the whole model within the input bounds)" in printed
        and "rows: 2 stable" in printed
    )
    document = json.loads(members()["examples.json"])
    assert document["input_names"][2] == "smoker=never"
    assert all(sorted(x["input"][2:]) == [0, 0, 1] for x in document["examples"])


def test_the_assessors_own_rules_decide(certify):
    library.export(risk(), "risk.npz")
    Path("r.toml").write_text(TOML.replace(">= 70", ">= 50"))
    Path("mine.toml").write_text(TOML)
    certify("prove", "risk.npz", "--rules", "r.toml", "-o", "c", code=1)
    certify("bundle", "c", "risk.npz", "-o", "audit.zip", code=2)
    certify("bundle", "c", "risk.npz", "--rules", "r.toml", "-o", "audit.zip")
    assert "broken      Old smokers" in assess("risk.npz", "--rules", "r.toml", code=1)
    assert "other rules" in assess("risk.npz", "--rules", "mine.toml", code=1)


def test_the_same_inputs_give_the_same_bytes_wherever_they_lie(certify, rules, here):
    certify("prove", network(), *BOX, "-o", "net.cert")
    elsewhere = Path(shutil.copytree(here, here / "elsewhere"))
    for arguments in (rules, ("net.cert", "net.onnx")):
        moved = [elsewhere / x if Path(x).exists() else x for x in arguments]
        certify("bundle", *arguments, "-o", "audit.zip")
        certify("bundle", *moved, "-o", "again.zip")
        assert members("again.zip") == members()
        assert Path("audit.zip").read_bytes() == Path("again.zip").read_bytes()


def test_external_data_is_a_part_of_the_model():
    saving = {"save_as_external_data": True, "size_threshold": 0, "all_tensors_to_one_file": False}
    bundled(network(**saving))
    assert set(assess("net.onnx", "--json")["model"][0]["files"]) == {"net.onnx", *"AaWb"}
    Path("A").write_bytes(bytes(24))
    assert "another model" in assess("net.onnx", code=1)
    Path("A").unlink()
    assert "is missing" in assess("net.onnx", code=1)


def test_every_shard_of_a_folder_and_its_config(here):
    folder = llama(here / "model", tie_word_embeddings=False)
    (folder / "model.safetensors").rename(folder / "spare.safetensors")
    shards = {"body.safetensors": {"model.layers.0.mlp.up_proj.weight": EMBEDDINGS}}
    shards["last.safetensors"] = {"lm_head.weight": HEAD, "model.norm.weight": GAIN}
    for file, tensors in shards.items():
        save_file(tensors, folder / file)
    index = {"weight_map": {name: file for file in shards for name in shards[file]}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    bundled("model")
    (folder / "README.md").write_text("Written later.")
    assert "say nothing of spare.safetensors" in assess("model")
    assess("model/spare.safetensors", code=1)
    for file in ("body.safetensors", "config.json", "model.safetensors"):
        changed = Path(shutil.copytree(folder, here / f"with {file}"))
        (changed / file).write_text("{}")
        assert file in assess(changed, code=1)


def test_an_adapter_needs_its_base(here):
    llama(here / "base", {"lm_head.weight": HEAD}, tie_word_embeddings=False)
    Path("adapter").mkdir()
    settings = {"peft_type": "LORA", "base_model_name_or_path": "base", "r": 1, "lora_alpha": 1}
    Path("adapter/adapter_config.json").write_text(json.dumps(settings))
    factors = {"A": GAIN[None], "B": HEAD[:, :1].copy()}
    tensors = {f"base_model.model.lm_head.lora_{x}.weight": y for x, y in factors.items()}
    save_file(tensors, "adapter/adapter_model.safetensors")
    bundled("adapter")
    assess("adapter", "base")
    assert "its base model" in assess("adapter", code=2)
    assess("adapter", llama(here / "other"), code=1)


def test_a_head_is_read_again_from_its_file():
    head = library.load(network())
    result = library.prove(head, library.InputBox(-1, 1), jobs=1)
    network(shift=0.5)
    with pytest.raises(library.Rejected):
        library.bundle(result, head, "audit.zip")
    with pytest.raises(library.InputError, match="save the model"):
        library.bundle(library.prove(FIVE, jobs=1), FIVE, "audit.zip")


def test_it_replaces_only_a_bundle(certify, five):
    with zipfile.ZipFile("notes.zip", "w") as archive:
        archive.writestr("README.txt", "Mine.")
    for output in ("notes.zip", *five):
        before = Path(output).read_bytes()
        assert "would be lost" in certify("bundle", *five, "-o", output, code=2)
        assert Path(output).read_bytes() == before
    assert "neither" in assess("five.npz", bundle="notes.zip", code=2)


def test_both_sides_are_warned_of_a_long_check(five, monkeypatch):
    monkeypatch.setattr(progress, "PRODUCTS_PER_SECOND", 0.01)
    monkeypatch.setattr(progress, "PAUSE_IN_A_LOG", 0)
    assert any("hours" in warning for warning in library.bundle(*five, "audit.zip").warnings)
    printed = assess("five.npz")
    assert printed.index("hours") < printed.index("% checked")
