"""`prove` writes nothing that `check` would refuse, and keeps to its time limit."""

import zipfile

import h5py
import numpy as np
import pytest
from numpy.lib import format as npy

from certify import Head, InputError, check, load, prove
from certify.kernel.arrays import MAX_INTEGER_BYTES
from certify.kernel.rules.combination import Refutation
from certify.pipeline import campaign, storing
from certify.pipeline.strategies import Starts, screens, solvers
from certify.pipeline.worker import Outcome
from tests.cases import FIVE, gaussian_head


@pytest.mark.parametrize(
    ("shape", "limit"), [((2**24 + 1, 1), r"2\^24 classes"), ((2, 2**20 + 1), r"2\^20 features")]
)
def test_a_head_past_the_limits_is_refused(shape, limit):
    with pytest.raises(InputError, match=limit):
        prove(np.broadcast_to(np.int8(0), shape))


@pytest.mark.parametrize(
    ("name", "shape", "flags", "limit"),
    [
        ("W", (2**25, 8), [], "2^24 classes"),
        ("W", (8, 2**25), ["--transpose"], "2^24 classes"),
        ("W", (2, 2**20 + 1), [], "2^20 features"),
        ("b", (2**25,), [], "2^24 classes"),
        ("labels", (2**25,), [], "2^24 classes"),
    ],
)
def test_an_npz_is_refused_from_its_declared_shape(certify, here, name, shape, flags, limit):
    # The array has a header and no data, so reading it would give another error.
    np.savez("h.npz", **({} if name == "W" else {"W": FIVE}))
    with zipfile.ZipFile("h.npz", "a") as archive, archive.open(f"{name}.npy", "w") as member:
        npy.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
    assert f"over the limit of {limit}" in certify("prove", "h.npz", *flags, code=2)


def test_a_sparse_hdf5_file_is_refused_from_its_declared_shape(here):
    with h5py.File("h.h5", "w") as file:
        file.create_dataset("W", (2**40, 8), "f4", chunks=(8, 8))
    with pytest.raises(InputError, match=r"2\^24 classes"):
        load("h.h5", weight="W")


@pytest.mark.parametrize(("spare_bits", "undecided"), [(1, (4,)), (2, ())])
def test_an_integer_over_the_limit_is_not_written(here, monkeypatch, spare_bits, undecided):
    weight = 1 << (8 * MAX_INTEGER_BYTES - spare_bits)

    def solve_claim(worker, working, outcome):
        solvers.settle(worker, "rationals", 4, [Refutation(4, (5,), (weight,))], outcome)

    monkeypatch.setattr(solvers, "solve_claim", solve_claim)
    head = Head([*FIVE, FIVE[4]])
    result = prove(head, classes=[4], screen=False, output="c")
    assert check("c", head).undecided == result.undecided == undecided
    assert all("limit of 128 KiB" in why for why in result.certificate.undecided.values())


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_JSON_BYTES", "MAX_INTEGERS"])
def test_a_file_over_a_limit_is_not_written(here, monkeypatch, limit):
    result = prove(Head([*FIVE[:4], FIVE[0]]))
    monkeypatch.setattr(storing, limit, 1)
    with pytest.raises(InputError, match=r"cannot write c: .* over the limit"):
        result.save("c")
    assert not (here / "c").exists()


def test_blocks_are_small_under_a_time_limit_and_none_begins_after_it(monkeypatch):
    begun = []

    def uses_up_the_time(worker, claims, *_):
        begun.append(len(claims))
        worker.budget.cancel()
        return Outcome()

    monkeypatch.setattr(campaign, "LOGITS_UNDER_A_LIMIT", 3 * 400)
    monkeypatch.setattr(Starts, "run", lambda *_: None)
    monkeypatch.setattr(screens, "frank_wolfe_screen", uses_up_the_time)
    assert len(prove(gaussian_head(400, 4), time_limit=600, jobs=1).undecided) == 400
    assert begun == [3]
