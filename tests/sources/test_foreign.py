"""Formats that are not read are named, from the bytes with which their own libraries start them."""

import pickle
import struct
import zipfile

import joblib
import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from certify import load
from tests.sources.folders import refusal


def fasttext(loss, model=3):
    return struct.pack("<12i", 793712314, 12, 4, 5, 20, 1, 5, 1, loss, model, 0, 0)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("m.bin", fasttext(3), "labels=model.labels)"),
        ("m.ftz", fasttext(4), "labels=model.labels, multi_label=1)"),
        ("m.bin", fasttext(1), "hierarchical softmax"),
        ("m.bin", fasttext(2, model=2), "word vectors"),
        ("m.skops", b"PK\3\4" + bytes(26) + b"139676216123792.npy", "skops.io.load('"),
        ("m.mlmodel", b"\x08\x01\x12<\n", "a Core ML model"),
        ("m.json", b'{"learner":{"name":"gbtree"}}', "XGBoost model of trees"),
        ("m.model", b"{L\0\0\0\0\0\0\0\7learner gblinear multi:softprob", "xgboost.Booster("),
        ("m.ubj", b"{L\0\0\0\0\0\0\0\7learner gblinear binary:logistic", "save its last layer"),
        ("m.txt", b"tree\nversion=v4\nnum_class=3\n", "LightGBM"),
        ("m.mat", b"MATLAB 5.0 MAT-file Platform: posix", "a MATLAB file"),
        ("m.rds", b"\x1f\x8b\x08\0", "readRDS("),
        ("m.bin", pickle.dumps({"a": 1}), "a pickle"),
        ("m.sav", pickle.dumps({"a": 1}, protocol=2), "a pickle"),
        ("model.bin", b"\6\0\0\0\x0c\0WhisperSpec\0\3\0\0\0", "a CTranslate2 model"),
        ("m.nnet", b"// a comment\n2,4,6,8,\n4,8,6,\n", "NNet format"),
        ("m.csv.gz", b"\x1f\x8b\x08\0", "unpack it"),
    ],
)
def test_the_format_is_named(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert words in refusal(tmp_path / name)
    assert "cut off" not in refusal(tmp_path / name)


def test_an_archive_is_named_with_the_members_that_can_be_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive:
        for member in ("data", "policy.pth", "system_info.txt"):
            archive.writestr(member, "{}")
    assert refusal(tmp_path / "agent.zip").endswith(
        "unpack it, and name the model in it (policy.pth)"
    )


def test_a_core_ml_package_is_not_searched_for_weights(tmp_path):
    (tmp_path / "m.mlpackage").mkdir()
    (tmp_path / "m.mlpackage" / "weight.bin").write_bytes(b"weights")
    assert "Core ML" in refusal(tmp_path / "m.mlpackage")


@pytest.mark.parametrize("compress", [0, 3])
def test_the_lines_for_a_pickle_export_its_head(compress, weights, here):
    model = LogisticRegression().fit(weights, list("abcab"))
    joblib.dump(model, "it's {mine}.joblib", compress=compress)
    exec(refusal("it's {mine}.joblib").partition("run in Python: ")[2], {})
    head = load("head.npz")
    assert (head.sha256, head.labels) == (load(model).sha256, ("a", "b", "c"))


@pytest.mark.parametrize(("name", "archive"), [("m.pkl", True), ("m.bin", False)])
def test_pytorchs_files_are_not_taken_for_plain_pickles(name, archive, weights, tmp_path):
    saved = {"weight": torch.from_numpy(weights)}
    torch.save(saved, tmp_path / name, _use_new_zipfile_serialization=archive)
    assert np.array_equal(load(tmp_path / name).weights, weights)
