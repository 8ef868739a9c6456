"""No output costs the user a file of another kind, or a proof of something else."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from certify import Ball, Head, InputError, check, export, generate, prove, report, survey
from tests.cases import FIVE, gaussian_head
from tests.network.networks import dense_model, random_matrices

OTHER_FILES = {
    "weights": np.arange(99.0).tobytes(),
    "checkpoint": safetensors.numpy.save({"classes": FIVE, "manifest": FIVE}),
    "zip": b"PK\x03\x04" + bytes(22) + b"\x0b\x00\x00\x00config.json",
    "model card": b"## My model\n\nRun `certify check c five.npz`.\n",
    "home page": b"<!doctype html><title>Home</title>",
    "settings": b'<?xml version="1.0"?>\n<project/>',
    "data": b"class,label,age\n1,cat,3\n",
}


@pytest.mark.parametrize(
    "command",
    [
        "prove five.npz -o out",
        "inspect five.npz --export out.npz",
        "generate -o out.npz",
        "report c five.npz --weakest 0 -o out.html",
        "report c five.npz --weakest 0 -o out.md",
        "report c five.npz --weakest 0 --csv out",
        "survey five.npz --csv out",
        "check c five.npz --junit out",
        "explain net.cert net.npz --classes 0-1 --save-input out",
    ],
)
def test_a_flag_replaces_only_an_empty_file_or_one_of_its_kind(here, certify, command):
    words = command.split()
    output = Path(words[-1])
    prove("five.npz", output="c")
    if "net.npz" in words:
        export(dense_model(random_matrices((2, 3, 2), 0)), "net.npz")
        certify("prove", "net.npz", "--input-lower", "-1", "--input-upper", "1", "-o", "net.cert")
    for contents in OTHER_FILES.values():
        output.write_bytes(contents)
        assert "would be lost" in certify(*words, code=2)
        assert output.read_bytes() == contents
    output.write_bytes(b"")
    certify(*words)
    certify(*words)
    assert output.stat().st_size and not list(here.glob("*.old-*"))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: prove(FIVE, output=path),
        lambda path: prove(FIVE).save(path),
        lambda path: export(Head(FIVE), path),
        lambda path: generate(output=path),
        lambda path: report(prove(FIVE), FIVE, path),
        lambda path: report(prove(FIVE), FIVE, csv=path),
        lambda path: survey([FIVE], csv=path),
    ],
)
def test_a_function_leaves_another_kind_of_file_alone(tmp_path, write):
    np.savez(path := tmp_path / "model.npz", layer=FIVE)
    before = path.read_bytes()
    with pytest.raises(InputError, match="would be lost"):
        write(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_files_that_a_command_names_itself_are_as_safe(here, certify):
    Path("proofs").mkdir()
    Path("proofs/five.npz.cert").write_text("notes")
    assert "would be lost" in certify("survey", "five.npz", "-o", "proofs", code=2)
    export(Head(FIVE), "real.npz")
    assert "may be a real head" in certify("generate", "-o", "real.npz", code=2)
    Path("real.json").write_text('{"hidden_size": 2}')
    assert "would be lost" in certify("generate", "-o", "real.npz", code=2)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"margin": 1}, "its margin"),
        ({"margin": 1, "time_limit": 1e-9}, "its margin"),
        ({"classes": [0, 1]}, "it decides class 2"),
        ({"domain": None}, "its domain"),
        ({"top_k": 2}, "its question"),
        ({"source": gaussian_head(5, 2)}, "another head"),
    ],
)
def test_a_proof_of_something_else_is_kept(tmp_path, change, cause):
    asked = {"source": FIVE, "domain": Ball(3), "output": tmp_path / "five.cert"}
    prove(**asked)
    before = asked["output"].read_bytes()
    result = prove(**asked | change)
    [kept], [warning] = tmp_path.glob("five.old-*.cert"), result.warnings
    assert kept.read_bytes() == before != asked["output"].read_bytes()
    assert str(kept) in warning and cause in warning
    assert check(kept, FIVE, domain=Ball(3), all_classes=True).unargmaxable == (4,)


def test_nothing_is_kept_that_the_new_certificate_proves_too(tmp_path):
    output = tmp_path / "c"
    prove(FIVE, margin=1, time_limit=1e-9, output=output)
    for classes in ([0], [0, 4], None, None):
        assert not prove(FIVE, classes=classes, output=output).warnings
    assert list(tmp_path.iterdir()) == [output]


def test_saving_keeps_each_other_proof_once(tmp_path, caplog):
    for result in [prove(FIVE), prove(FIVE, margin=1)] * 3:
        result.save(tmp_path / "c")
    assert len(list(tmp_path.glob("c.old-*"))) == 2 and "is kept as" in caplog.text


def test_a_certificate_that_cannot_be_read_is_kept(tmp_path):
    prove(FIVE, output=(output := tmp_path / "c"))
    output.write_bytes(later := output.read_bytes().replace(b'"version": 1', b'"version": 9'))
    assert "later release" in prove(FIVE, output=output).warnings[0]
    assert next(tmp_path.glob("c.old-*")).read_bytes() == later


def test_a_certificate_of_the_first_release_is_of_its_kind(tmp_path):
    old = Path(__file__).parents[1] / "fixtures" / "saved_work" / "proof.work" / "statement.cert"
    shutil.copy(old, tmp_path / "c")
    prove(FIVE, output=tmp_path / "c")
    assert check(tmp_path / "c", FIVE).unargmaxable == (4,)


def test_the_commands_say_where_the_old_proof_is(here, certify):
    for command in (["prove", "five.npz", "-o", "c"], ["survey", "five.npz", "-o", "proofs"]):
        certify(*command)
        assert "is kept as" in certify(*command, "--margin", "1")
    explain = ["explain", "c", "five.npz", "--classes", "4", "--save-bounds", "bounds"]
    certify(*explain)
    certify("prove", "five.npz", "--radius", "2", "-o", "c")
    assert "is kept as bounds/4-margin-upper.old-" in certify(*explain)
