import numpy as np
import pytest

from certify.sources import load
from tests.sources.folders import GAIN, HEAD, WIDTH, llama


@pytest.fixture
def model(tmp_path):
    folder = llama(tmp_path / "model", {"lm_head.weight": HEAD[[0, 1, 2, 3, 1, 5]]})
    (folder / "vocab.txt").write_text("\x1b[31m[red]\nb\nc\nd\ne\n")
    return folder


def test_json(certify, model):
    found = certify("inspect", model, "--json")
    assert (found["weight"], found["bias"], found["shape"]) == ("lm_head.weight", None, [6, 4])
    assert (found["dtype"], found["tied"], found["range"]["kind"]) == ("float32", False, "rmsnorm")
    assert (found["padding_rows"], found["duplicates"]) == ([5], [[1, 4]])
    norms = np.linalg.norm(load(model).weights, axis=1)
    assert found["row_norms"]["greatest"] == pytest.approx(norms.max())
    assert found["sha256"] == load(model).sha256


def test_text_says_why_and_keeps_labels_as_text(certify, model):
    text = certify("inspect", model)
    assert "lm_head.weight: the head of LlamaForCausalLM" in text
    assert "RMSNorm range" in text
    assert '1 "b" = 4 "e"' in text
    assert r'"\x1b[31m[red]"' in text
    assert "\x1b" not in text


def test_extreme_rows(certify, tmp_path):
    np.savez(tmp_path / "head.npz", W=[[1.7e308, 1.7e308], [5e-324, 0], [0, 0]])
    assert certify("inspect", tmp_path / "head.npz", "--json")["zero_rows"] == [2]


def test_certificate_checks_against_the_export(certify, model, tmp_path):
    certify("prove", model, "-o", tmp_path / "p.cert")
    certify("inspect", model, "--export", tmp_path / "head.npz")
    checked = certify("check", tmp_path / "p.cert", tmp_path / "head.npz", "--json")
    assert checked["statement"]["own_range"]
    assert {1, 4} <= set(checked["unargmaxable"])


def test_certificate_cannot_choose_the_embeddings(certify, model, tmp_path):
    flags = ["--weight", "model.embed_tokens.weight"]
    certify("prove", model, *flags, "-o", tmp_path / "p.cert")
    assert " ".join(flags) in certify("check", tmp_path / "p.cert", model, code=1)
    certify("check", tmp_path / "p.cert", model, *flags)


def test_export_refuses_a_bad_path(certify, tmp_path):
    path = tmp_path / "head.npz"
    np.savez(path, W=HEAD)
    assert "also an input" in certify("inspect", path, "--export", path, code=2)
    assert ".npz" in certify("inspect", path, "--export", tmp_path / "a.csv", code=2)
    assert "cannot write" in certify("inspect", path, "--export", tmp_path / "no/a.npz", code=2)


def test_probe(certify, model, tmp_path):
    path, exported = tmp_path / "probe.npz", tmp_path / "head.npz"
    x = np.random.default_rng(0).normal(size=(2, 5, WIDTH)).astype(np.float32)
    z = GAIN * x / np.sqrt((x**2).mean(axis=-1, keepdims=True))
    logits = z @ load(model).weights.T
    np.savez(path, features=z, logits=logits)
    assert "passed on 10 samples" in certify("inspect", model, "--probe", path)
    np.savez(path, features=2 * z, logits=2 * logits)
    assert "outside the range in 0-9" in certify("inspect", model, "--probe", path, code=1)
    logits[1, 2, 3] += 0.01
    np.savez(path, features=z, logits=logits)
    found = certify("inspect", model, "--probe", path, "--export", exported, "--json", code=1)
    assert (found["probe"]["mismatched"], found["probe"]["outside"]) == ([7], [])
    assert not exported.exists()


def test_table_flags_and_warnings(certify, tmp_path):
    path = tmp_path / "head.csv"
    path.write_text("Title\n0,1\n1.5,2.0\n2.0,0.5\n")
    assert "pass --header" in certify("inspect", path, code=2)
    assert certify("inspect", path, "--header", "--json")["shape"] == [2, 2]
    assert certify("inspect", path, "--no-header", "--json")["shape"] == [3, 2]
    assert "skipped as a title" in certify("inspect", path, "--header")
