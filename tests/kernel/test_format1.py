"""Certificates that were once valid stay valid."""

import hashlib

import numpy as np
import pytest

from certify.kernel.rules.point import WitnessBlock
from certify.pipeline.storing import merged_blocks, read_certificate, write_certificate
from tests.kernel.checkers import FIXTURES, KINDS, UNDECIDED, Answer, agreed


@pytest.mark.parametrize("kind", KINDS)
def test_both_checkers_accept_the_fixture(kind):
    always_loses = () if kind == "rmsnorm" else (6, 11)
    answer = agreed(FIXTURES / f"{kind}.cert", FIXTURES / f"{kind}.npz")
    assert answer == Answer(UNDECIDED, 7, (6, 7, 11), always_loses, (9,))


def test_the_fixtures_were_not_regenerated():
    paths = [FIXTURES / f"{kind}.{suffix}" for kind in KINDS for suffix in ("cert", "npz")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    assert digest == "5e3210958c46e92bee3f49d361b2135f082d0f43a6c96e8edbd170aec7548c6c"


@pytest.mark.parametrize("kind", KINDS)
def test_reading_and_writing_loses_nothing(kind, tmp_path):
    original, copy = FIXTURES / f"{kind}.cert", tmp_path / "copy.cert"
    write_certificate(read_certificate(original), copy)
    assert agreed(copy, FIXTURES / f"{kind}.npz") == agreed(original, FIXTURES / f"{kind}.npz")
    assert read_certificate(copy).undecided == {9: "the time limit was reached"}
    assert read_certificate(copy).hints == {"source": f"{kind}.npz"}


def test_blocks_are_merged_only_when_they_share_a_basis():
    bases = enumerate([np.ones((1, 1)), -np.ones((1, 1)), None, np.ones((1, 1))])
    merged = merged_blocks(WitnessBlock(np.array([k]), np.ones((1, 1)), x) for k, x in bases)
    assert [block.claims.tolist() for block in merged] == [[0, 3], [1], [2]]
