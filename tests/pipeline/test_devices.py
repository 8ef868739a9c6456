"""The code for GPUs, on torch's CPU device and on CUDA where there is one."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from certify import Ball, Box, Head, InputBox, InputError, Rejected, check, prove
from certify.kernel import filters
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence
from certify.kernel.rules.point import WitnessBlock
from certify.machine import devices, torch_sweep
from certify.machine.torch_sweep import TorchSweep
from certify.pipeline import worker
from certify.pipeline.asking import state
from certify.pipeline.strategies import network, screens
from certify.search import device as device_geometry
from certify.search import frank_wolfe as screen
from certify.search.network import passes
from tests.cases import FIVE, gaussian_head
from tests.network.networks import best_margins, dense_model, random_matrices

CPU = torch.device("cpu")
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no cuda device")


@pytest.fixture
def sweeps(monkeypatch):
    """Makes the CPU pass for CUDA, and lists the thread of each of torch's sweeps."""
    threads, sweep = [], torch_sweep._best_rivals

    def spy(*arguments):
        threads.append(threading.current_thread())
        return sweep(*arguments)

    monkeypatch.setattr(torch_sweep, "_best_rivals", spy)
    monkeypatch.setattr(worker, "has_cuda", lambda: True)
    for module in (worker, screens):
        monkeypatch.setattr(module, "choose_device", lambda _: CPU)
    return threads


def random_sweep(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(23, 5)).astype(np.float32)
    classes = random.permutation(23)[:17]
    return rows[classes] * 3, classes, rows, random.random(23) < 0.7


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA, id="gpu")])
def test_the_sweep_finds_the_best_contender_in_float64(name, monkeypatch):
    monkeypatch.setattr(torch_sweep, "TILE_RIVALS", 4)
    sweep = TorchSweep(torch.device(name))
    for seed in range(5):
        y, classes, rows, contenders = random_sweep(seed)
        logits = y.astype(float) @ rows.astype(float).T
        logits[:, ~contenders] = logits[np.arange(len(y)), classes] = -np.inf
        assert np.abs(sweep(y, classes, rows, contenders) - logits.max(axis=1)).max() < 1e-13
    rows = np.where(np.arange(23)[:, None] == 9, np.nan, rows)
    assert np.isnan(sweep(y, classes, rows, np.ones(23, bool))[classes != 9]).all()


def test_the_sweep_returns_to_numpy_when_memory_runs_out(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch_sweep, "_best_rivals", full)
    assert (TorchSweep(CPU)(*random_sweep(0)) == filters.best_rivals(*random_sweep(0))).all()


@pytest.mark.parametrize("lead", [0, -(2.0**-60), -1])
def test_the_sweep_passes_no_tie_or_loss(sweeps, lead):
    head = Head([[0.1, 0.7], [0.1, 0.7], [-1, 0]], [lead, 0, 0])
    block = WitnessBlock(np.array([0]), np.ones((1, 2)), np.eye(2))
    forged = Certificate(state(head, Box(), classes=[0]), Evidence.of([block]))
    with pytest.raises(Rejected, match="does not beat rival 1"):
        check(forged, head, device="cuda")
    assert sweeps


def test_prove_sweeps_on_cuda_when_told_to_or_when_it_pays(sweeps, monkeypatch):
    head = gaussian_head(300, 40)
    expected = prove(head).argmaxable
    assert not sweeps
    assert prove(head, device="cuda").argmaxable == expected and sweeps
    sweeps.clear()
    monkeypatch.setattr(worker, "PAIRS_FOR_A_GPU", 300**2)
    assert prove(head, device="cpu").argmaxable == expected and not sweeps
    assert prove(head).argmaxable == expected and sweeps


def test_check_sweeps_on_cuda_only_when_told_to_and_says_so(sweeps, certify, here, monkeypatch):
    monkeypatch.setattr(worker, "PAIRS_FOR_A_GPU", 0)
    np.savez("head.npz", W=gaussian_head(300, 40).weights)
    certify("prove", "head.npz", "-o", "c", "--device", "cpu")
    assert "CUDA" not in certify("check", "c", "head.npz") and not sweeps
    assert "on CUDA" in certify("check", "c", "head.npz", "--device", "cuda") and sweeps
    assert certify("check", "c", "head.npz", "--device", "cuda", "--json")["device"] == "cuda"
    assert "no GPU" in certify("check", "c", "head.npz", "--device", "cuda", "--exact", code=2)


def test_check_does_not_pretend_to_have_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    head = gaussian_head(5, 9)
    with pytest.raises(InputError, match="no such GPU"):
        check(prove(head), head, device="cuda")


def test_one_thread_drives_a_device(sweeps, monkeypatch):
    rounds, one_round = [], screen._round

    def spy(*arguments, **options):
        rounds.append(threading.current_thread())
        return one_round(*arguments, **options)

    monkeypatch.setattr(screen, "_round", spy)
    with ThreadPoolExecutor(1) as thread:
        monkeypatch.setitem(devices.DEVICE_THREADS, "cpu", thread)
        result = prove(gaussian_head(300, 4), Ball(3), device="cuda", jobs=4)
        assert set(rounds) == set(sweeps) == {thread.submit(threading.current_thread).result()}
    assert (result.undecided, result.warnings) == ((), ())


def test_later_runs_call_torch_from_the_same_thread(monkeypatch):
    """torch keeps about 0.25 MB for ever for each thread that has used it."""
    seen, one_round = set(), screen._round

    def spy(*arguments, **options):
        seen.add(threading.current_thread())
        return one_round(*arguments, **options)

    monkeypatch.setattr(screen, "_round", spy)
    for _ in range(3):
        prove(FIVE, jobs=1)
    assert len(seen) == 1


def broken(*_, **__):
    raise RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED")


def test_check_goes_on_after_a_gpu_error_and_says_so(sweeps, monkeypatch):
    head = gaussian_head(300, 40)
    proved = prove(head)
    monkeypatch.setattr(torch_sweep, "_best_rivals", broken)
    checked = check(proved, head, device="cuda")
    assert checked.argmaxable == proved.argmaxable and "CUBLAS" in checked.warnings[0]
    block = WitnessBlock(np.array([4]), np.ones((1, 2)), np.eye(2))
    forged = Certificate(state(Head(FIVE), Box(), classes=[4]), Evidence.of([block]))
    with pytest.raises(Rejected, match="does not beat"):
        check(forged, FIVE, device="cuda")


def test_a_failed_upload_sends_the_screen_to_the_cpu(sweeps, monkeypatch):
    head, uploads, upload = gaussian_head(1500, 3), [], device_geometry.DeviceGeometry

    def full(geometry, device):
        uploads.append(device.type)
        return upload(geometry, device) if device == CPU else broken()

    monkeypatch.setattr(device_geometry, "DeviceGeometry", full)
    monkeypatch.setattr(screens, "choose_device", torch.device)
    result = prove(head, Ball(3), device="cuda", jobs=1)
    assert uploads == ["cuda", "cpu"] and not result.undecided
    assert result.decided_by["frank_wolfe"] > 1000
    assert len(result.warnings) == 1 and "screen went on on the CPU" in result.warnings[0]


@pytest.mark.parametrize("failing", [None, "put", "get"])
@pytest.mark.parametrize("widths", [(2, 4, 3, 4), (14, 3, 2, 3)])
def test_a_network_gets_the_same_verdicts_in_torch_and_after_it_fails(
    sweeps, monkeypatch, widths, failing
):
    backends = []

    def on_the_cpu(name):
        backends.append(backend := passes.torch_backend("cpu"))
        if failing:
            setattr(backend, failing, broken)
        return backend

    monkeypatch.setattr(network, "choose_device", torch.device)
    monkeypatch.setattr(network, "torch_backend", on_the_cpu)
    matrices = random_matrices(widths, seed=1)
    dead = np.flatnonzero(best_margins(matrices, 0.0, (-1, 1)) <= 0)
    # Without the ascent, branching has to find the witnesses too.
    for screened in (True, False):
        result = prove(dense_model(matrices), InputBox(-1, 1), device="cuda", screen=screened)
        assert (result.unargmaxable, result.undecided) == (tuple(dead), ())
        assert ["went on on the CPU" in x for x in result.warnings] == [True] * bool(failing)
    assert backends and len(dead)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_fork_gets_a_device_thread_of_its_own():
    call = torch.device("cuda"), int
    devices.on_device_thread(*call)
    child = multiprocessing.get_context("fork").Process(target=devices.on_device_thread, args=call)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@NEEDS_CUDA
def test_a_gpu_checks_what_it_proved():
    head = gaussian_head(20_000, 96)
    result = prove(head, Ball(10), device="cuda")
    assert not result.undecided
    assert check(result, head, device="cuda").argmaxable == check(result, head).argmaxable
