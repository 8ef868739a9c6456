"""One tree, grown in rounds: shown, shared among cores, saved, and taken up again."""

import itertools
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

from certify import InputBox, InputError, Rejected, check, export, prove
from certify.kernel.evidence import Evidence
from certify.machine import walking
from certify.machine.children import SolveFailed
from certify.pipeline.saved_work import SavedWork
from certify.pipeline.storing import read_certificate, write_certificate
from certify.pipeline.strategies import growing, network
from certify.search.network import branching, deciding
from certify.search.network.builder import UNFINISHED
from tests.cases import LOOPBACK
from tests.network.networks import dense_model, random_matrices

MODEL, BOX = dense_model(random_matrices((4, 16, 16, 6), seed=2)), InputBox(-1, 1)
# It never wins, and its tree has some hundred nodes.
HARD = [5]

KILLED_AFTER_SOME_ROUNDS = f"""
import itertools, os, signal
from certify import InputBox, prove
from certify.pipeline.strategies import growing, network
network.ROUND_SECONDS = 0
rounds, handed_out = itertools.count(), growing.GrowingTrees.handed_out
def fatal(*arguments):
    if next(rounds) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return handed_out(*arguments)
growing.GrowingTrees.handed_out = fatal
prove("net.npz", InputBox(-1, 1), classes={HARD}, output="c", jobs=1)
"""


@pytest.fixture(autouse=True)
def searched(monkeypatch):
    """Makes each round one batch, and lists the sizes of those searched in this process."""
    sizes, batch = [], branching.Batch

    def spy(search, nodes):
        sizes.append(len(nodes.numbers))
        return batch(search, nodes)

    monkeypatch.setattr(network, "ROUND_SECONDS", 0)
    monkeypatch.setattr(branching, "Batch", spy)
    return sizes


def proved(source=MODEL, **options):
    return prove(source, BOX, classes=HARD, **{"jobs": 1, **options})


def tree_of(certificate):
    return certificate.evidence.items[0].tree


def cut_short(monkeypatch, output, batches=7):
    halves, count = branching._halves, iter(range(batches))

    def stop(closing):
        if next(count, None) is None:
            closing.budget.cancel()
        return halves(closing)

    with monkeypatch.context() as patch:
        patch.setattr(branching, "_halves", stop)
        return proved(output=output)


def shoot_paths(folder):
    paths = Path(folder).glob("**/tree-*.cert")
    return sorted(paths, key=lambda path: int(path.stem.rpartition("-")[2]))


def nodes_saved(folder):
    """How many are finished, by shoot."""
    shoots = [tree_of(read_certificate(path)) for path in shoot_paths(folder)]
    return [np.count_nonzero(shoot.splits != UNFINISHED) for shoot in shoots]


def test_progress_shows_how_much_of_the_box_is_closed():
    shown = []
    proved(progress=lambda *step: shown.append(step))
    closed = [done for stage, done, _ in shown if stage == "% of the box closed"]
    assert closed[0] == 0 and closed[-1] == 100 and len(set(closed)) > 6


def test_a_run_that_is_out_of_time_says_how_far_it_got_and_goes_on(tmp_path, monkeypatch, searched):
    partial = cut_short(monkeypatch, tmp_path / "c")
    assert "% of the box closed" in partial.certificate.undecided[HARD[0]]
    assert check(tmp_path / "c", MODEL).undecided == tuple(HARD)
    earlier = sum(searched)
    searched.clear()
    whole = proved(output=tmp_path / "c")
    # No node was searched twice.
    assert earlier > 10 and earlier + sum(searched) == len(tree_of(whole.certificate).splits)
    assert check(tmp_path / "c", MODEL).unargmaxable == tuple(HARD)
    assert [path.name for path in tmp_path.iterdir()] == ["c"]
    assert proved(output=tmp_path / "c").decided_by["resumed"] == 1


@pytest.mark.skipif(sys.platform == "win32", reason="no SIGKILL")
def test_a_run_that_is_killed_has_saved_its_tree(here, searched):
    export(MODEL, "net.npz")
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_SOME_ROUNDS], check=False)
    assert killed.returncode == -signal.SIGKILL
    done = sum(nodes_saved("."))
    whole = proved("net.npz", output="c")
    assert done > 10 and done + sum(searched) == len(tree_of(whole.certificate).splits)
    assert check("c", "net.npz").unargmaxable == tuple(HARD)


def test_a_tree_that_is_cut_short_again_and_again_loses_no_node(tmp_path, monkeypatch, searched):
    for _ in range(3):
        cut_short(monkeypatch, tmp_path / "c", batches=2)
        assert sum(nodes_saved(tmp_path)) == sum(searched)
    whole = proved(output=tmp_path / "c")
    assert sum(searched) == len(tree_of(whole.certificate).splits)
    assert check(tmp_path / "c", MODEL).unargmaxable == tuple(HARD)


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("is_small", [True, False])
def test_a_whole_tree_is_not_searched_again(tmp_path, monkeypatch, searched, jobs, is_small):
    def crash(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SavedWork, "finish", crash)
        proved(output=tmp_path / "c", jobs=jobs)
    saved = sum(nodes_saved(tmp_path))
    searched.clear()
    monkeypatch.setattr(network, "SMALL_TREE", 2 * saved * is_small)
    assert len(tree_of(proved(output=tmp_path / "c").certificate).splits) == saved
    assert not searched and [path.name for path in tmp_path.iterdir()] == ["c"]


def test_a_tree_is_saved_without_waiting_for_the_others(tmp_path, monkeypatch):
    def crash(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(growing.GrowingTrees, "end_round", crash)
    with pytest.raises(KeyboardInterrupt):
        proved(output=tmp_path / "c")
    assert nodes_saved(tmp_path) == [1]


def test_a_tree_that_cannot_be_saved_ends_the_run(tmp_path, monkeypatch):
    def full(*_):
        raise InputError("no space left")

    monkeypatch.setattr(SavedWork, "save_shoot", full)
    with pytest.raises(InputError, match="no space left"):
        proved(output=tmp_path / "c")


def test_an_unfinished_tree_is_no_proof(tmp_path, monkeypatch):
    cut_short(monkeypatch, tmp_path / "c")
    assert len(shoot_paths(tmp_path)) > 3
    for path in shoot_paths(tmp_path):
        with pytest.raises(Rejected):
            check(path, MODEL)


@pytest.mark.parametrize("damage", ["calls every open node a leaf", "false bounds", "no parent"])
@pytest.mark.parametrize("shoot", [0, 3, -1])
def test_a_damaged_tree_is_grown_again(tmp_path, monkeypatch, damage, shoot):
    cut_short(monkeypatch, tmp_path / "c")
    saved = read_certificate(path := shoot_paths(tmp_path)[shoot])
    (item,), tree = saved.evidence.items, tree_of(saved)
    if damage == "false bounds":
        tree.bounds.values = tree.bounds.values / 2
    else:
        splits = tree.splits[::-1] if damage == "no parent" else np.maximum(tree.splits, -1)
        item = replace(item, tree=replace(tree, splits=splits))
    write_certificate(replace(saved, evidence=Evidence.of([item])), path)
    assert proved(output=tmp_path / "c").unargmaxable == tuple(HARD)
    assert check(tmp_path / "c", MODEL).unargmaxable == tuple(HARD)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_lost_shoot_costs_only_the_later_ones(tmp_path, monkeypatch, searched, damage):
    cut_short(monkeypatch, tmp_path / "c")
    kept = sum(nodes_saved(tmp_path)[:4])
    damage(shoot_paths(tmp_path)[4])
    searched.clear()
    cut_short(monkeypatch, tmp_path / "c", batches=0)
    whole = proved(output=tmp_path / "c")
    assert kept + sum(searched) == len(tree_of(whole.certificate).splits)


def test_two_jobs_share_one_tree_in_processes_of_their_own(monkeypatch, searched):
    sent, isolated = [], deciding.isolated

    def spy(function, target, growth, *rest, budget):
        sent.append(growth.builder.nodes)
        return isolated(function, target, growth, *rest, budget=budget)

    monkeypatch.setattr(deciding, "isolated", spy)
    result = proved(jobs=2)
    assert len(sent) > len(set(sent)) and sum(searched) < len(tree_of(result.certificate).splits)
    assert check(result, MODEL, jobs=2).unargmaxable == tuple(HARD)


@contextmanager
def dask_client(workers, threads):
    """Its workers are in this process, and so see what a test has patched."""
    options = {"processes": False, "protocol": "tcp", "silence_logs": 50}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, **options, **LOOPBACK) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def test_dask_workers_share_one_tree(monkeypatch):
    counts, handed_out = [], growing.GrowingTrees.handed_out

    def spy(trees, jobs):
        counts.append(len(shares := handed_out(trees, jobs)))
        return shares

    monkeypatch.setattr(growing.GrowingTrees, "handed_out", spy)
    with dask_client(2, 1) as client:
        result = prove(MODEL, BOX, classes=HARD, client=client)
    assert max(counts) == 2 and check(result, MODEL).unargmaxable == tuple(HARD)


def test_dask_workers_share_the_check_of_a_tree_and_miss_no_node(monkeypatch):
    certificate, walked, walk = proved().certificate, {}, walking.Walkers.in_children

    def spy(walkers, both, shares):
        walked.update(dict.fromkeys(shares, get_worker().address))
        return walk(walkers, both, shares)

    monkeypatch.setattr(walking, "LEAST_BOUNDS", 0)
    monkeypatch.setattr(walking.Walkers, "in_children", spy)
    with dask_client(2, 1) as client:
        assert check(certificate, MODEL, client=client).always_loses == tuple(HARD)
        assert sorted(walked) == [(0, 2), (1, 2)] and len(set(walked.values())) == 2
        assert_each_leaf_is_needed(certificate, client=client)


def test_the_threads_of_a_dask_worker_get_processes_of_their_own(in_shares, searched):
    with dask_client(1, 2) as client:
        result = prove(MODEL, BOX, classes=HARD, client=client)
    assert sorted(in_shares) == [(0, 2), (1, 2)]
    assert sum(searched) < len(tree_of(result.certificate).splits)


def assert_each_leaf_is_needed(certificate, **options):
    weights = tree_of(certificate).weights
    # The leaves lie at many depths, and so in all shares.
    for leaf in np.unique(weights.owners)[::6]:
        own, kept = weights.owners == leaf, weights.values.copy()
        weights.values[own] = 0
        with pytest.raises(Rejected, match=f"leaf {leaf} is not closed"):
            check(certificate, MODEL, **options)
        weights.values[:] = kept


@pytest.fixture
def in_shares(monkeypatch):
    """Lists the shares that other processes were given."""
    shares, isolated = [], walking.isolated

    def spy(function, both, share, budget):
        shares.append(share)
        return isolated(function, both, share, budget=budget)

    monkeypatch.setattr(walking, "LEAST_BOUNDS", 0)
    monkeypatch.setattr(walking, "isolated", spy)
    return shares


def test_processes_share_the_check_of_a_tree_and_miss_no_node(in_shares):
    certificate = proved().certificate
    assert check(certificate, MODEL, jobs=3).always_loses == tuple(HARD)
    assert sorted(in_shares) == [(0, 3), (1, 3), (2, 3)]
    assert_each_leaf_is_needed(certificate, jobs=3)


@pytest.mark.parametrize("dealt", [[(0, 2), (0, 2)], [(0, 2), (1, 3)], [(0, 2), (2, 2)], [(1, 2)]])
def test_shares_that_leave_a_node_out_prove_nothing(in_shares, monkeypatch, dealt):
    certificate, walk = proved().certificate, walking.Walkers.in_children

    def of_another_release(walkers, both, _):
        return walk(walkers, both, [walking.Share(*share) for share in dealt])

    monkeypatch.setattr(walking.Walkers, "in_children", of_another_release)
    with pytest.raises(InputError, match="left part of a tree unchecked"):
        check(certificate, MODEL, jobs=2)
    assert "left part of a tree unchecked" in proved(jobs=2).certificate.undecided[HARD[0]]


def test_a_share_whose_process_fails_is_checked_here(in_shares, monkeypatch):
    def crash(*_, **__):
        raise SolveFailed("it crashed")

    monkeypatch.setattr(walking, "isolated", crash)
    certificate = proved().certificate
    assert check(certificate, MODEL, jobs=2).unargmaxable == tuple(HARD)
    tree_of(certificate).weights.values[:] = 0
    with pytest.raises(Rejected, match="is not closed"):
        check(certificate, MODEL, jobs=2)


def test_a_search_that_crashes_leaves_the_saved_tree(tmp_path, monkeypatch):
    def crash(closing):
        raise MemoryError

    cut_short(monkeypatch, tmp_path / "c")
    before = list(map(Path.read_bytes, shoot_paths(tmp_path)))
    monkeypatch.setattr(branching, "_halves", crash)
    assert "MemoryError" in proved(output=tmp_path / "c").certificate.undecided[HARD[0]]
    assert before and list(map(Path.read_bytes, shoot_paths(tmp_path))) == before


def fail_once(monkeypatch, error, batch):
    halves, count = branching._halves, itertools.count()

    def failing(closing):
        if next(count) == batch:
            raise error
        return halves(closing)

    monkeypatch.setattr(branching, "_halves", failing)


def test_a_search_that_is_begun_again_leaves_a_larger_saved_tree(tmp_path, monkeypatch, searched):
    cut_short(monkeypatch, tmp_path / "c")
    before = nodes_saved(tmp_path)
    searched.clear()
    fail_once(monkeypatch, MemoryError(), batch=0)
    cut_short(monkeypatch, tmp_path / "c", batches=3)
    assert searched[1:4] == [1, 2, 4] and nodes_saved(tmp_path) == before


def test_a_tree_loses_no_node_when_the_gpu_fails_in_the_middle(monkeypatch):
    monkeypatch.setattr(network, "may_be_a_gpu", lambda _: True)
    monkeypatch.setattr(network, "choose_device", lambda _: SimpleNamespace(type="cuda"))
    monkeypatch.setattr(network, "on_device_thread", lambda _, function, x: function(x))
    monkeypatch.setattr(network, "_on_the_gpu", network._on_the_cpu)
    fail_once(monkeypatch, RuntimeError("out of memory"), batch=3)
    result = proved()
    assert result.unargmaxable == tuple(HARD) and "the GPU failed" in " ".join(result.warnings)
