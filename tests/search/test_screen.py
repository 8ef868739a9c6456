import numpy as np
import pytest
import torch

from certify import Ball, Box, Head, InputError, LayerNormRange, RMSNormRange, check, prove
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import WitnessBlock
from certify.pipeline.asking import state
from certify.pipeline.runners import Threads
from certify.pipeline.strategies import solvers
from certify.pipeline.strategies.screens import Plan, frank_wolfe_screen, host_screen
from certify.pipeline.worker import Settings, Worker
from certify.search import device, frank_wolfe
from tests.cases import CASES, FIVE, gaussian_head

DOMAINS = [Ball(4), Box(), Box(-1, 1), Box(0), RMSNormRange([2] * 6), LayerNormRange([2] * 6)]
GPUS = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}


@pytest.fixture
def in_torch(monkeypatch):
    """Takes the batched screen where the host's would do."""
    monkeypatch.setattr(Threads, "may_use_a_gpu", True)


@pytest.mark.parametrize(
    ("screen", "domain"),
    [(frank_wolfe_screen, domain) for domain in DOMAINS]
    + [(host_screen, domain) for domain in DOMAINS if domain.radius_squared],
)
@pytest.mark.parametrize("precise", [False, True])
def test_a_screen_alone_yields_both_kinds_of_evidence(screen, domain, precise):
    head = gaussian_head(500, 6)
    worker = Worker(head, state(head, domain), Settings(device="cpu"))
    outcome = screen(worker, np.arange(500), Plan(precise=precise, rounds=40))
    accepted = [judgement.accepted for _, judgement in outcome.judgements]
    won = sum(
        len(block.claims) for evidence in accepted for block in evidence.of_kind(WitnessBlock)
    )
    refuted = sum(len(evidence.of_kind(Refutation)) for evidence in accepted)
    assert won > 40 and refuted > 40 and won + refuted >= 495


def test_solvers_receive_only_the_remainder(monkeypatch):
    received, solve_claim = [], solvers.solve_claim

    def spy(worker, working, outcome):
        received.append(working.claim)
        solve_claim(worker, working, outcome)

    monkeypatch.setattr(solvers, "solve_claim", spy)
    # Class 4 is one ulp outside the hull, which no float method can see.
    weights, _, domain, _ = CASES["ulp-outside-an-edge"]
    inner = np.random.default_rng(0).uniform(0.5, 3.5, (50, 2))
    result = prove(Head([*weights, *inner]), domain)
    assert received == [4]
    assert result.decided_by["starts"] + result.decided_by["frank_wolfe"] == 54
    assert result.decided_by["frank_wolfe"] >= 50 and not result.undecided


@pytest.mark.parametrize("domain", [Ball(10), Box(), Box(-1, 2), LayerNormRange([1] * 96)], ids=str)
def test_starts_are_stored_in_a_subspace(domain):
    head = gaussian_head(3000, 96, bias=False)
    result = prove(head, domain)
    assert result.decided_by["starts"] == 3000
    assert result.certificate.evidence.of_kind(WitnessBlock)[0].basis.shape == (31, 96)
    assert len(check(result, head, domain=domain).argmaxable) == 3000


@pytest.mark.parametrize("domain", [Box(0), Box(0, 6), Box(upper=0)], ids=str)
def test_starts_settle_a_wide_head_in_a_box_with_zero_on_its_faces(domain):
    assert prove(gaussian_head(50, 400), domain).decided_by["starts"] == 50


def test_the_batch_is_halved_when_memory_runs_out(monkeypatch, in_torch):
    reoptimise, refused = frank_wolfe.reoptimise, []

    def small_memory(atoms, *arguments, **options):
        if len(atoms) > 20:
            refused.append(len(atoms))
            raise torch.OutOfMemoryError
        return reoptimise(atoms, *arguments, **options)

    head = gaussian_head(300, 4)
    expected = prove(head, Ball(3))
    monkeypatch.setattr(frank_wolfe, "reoptimise", small_memory)
    result = prove(head, Ball(3))
    assert refused and not result.warnings
    assert result.unargmaxable == expected.unargmaxable
    assert result.decided_by["frank_wolfe"] > 200


def test_the_corrective_step_never_reads_from_the_device():
    # Tensors on the meta device have no values, so any read by the host raises.
    atoms, weights = torch.empty(5, 9, 4, device="meta"), torch.empty(5, 9, device="meta")
    assert frank_wolfe.reoptimise(atoms, weights, weights, ball=True, steps=3).shape == (5, 9)


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
def test_float32_as_on_apple_gpus_gives_the_same_verdicts(domain, monkeypatch, in_torch):
    head = gaussian_head(200, 6)
    expected = prove(head, domain)
    monkeypatch.setattr(device, "working_dtype", lambda _: torch.float32)
    result = prove(head, domain)
    assert (result.unargmaxable, result.warnings) == (expected.unargmaxable, ())
    assert result.decided_by["frank_wolfe"] > expected.decided_by["frank_wolfe"] / 2


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize("gpu", GPUS)
def test_a_gpu_gives_the_same_verdicts(gpu, domain):
    if not GPUS[gpu]:
        pytest.skip(f"no {gpu} device")
    head = gaussian_head(3000, 6)
    result = prove(head, domain, device=gpu)
    assert (result.undecided, result.warnings) == ((), ())
    assert result.unargmaxable == prove(head, domain, device="cpu").unargmaxable
    assert result.decided_by["frank_wolfe"] > 1000


def test_a_missing_gpu_is_an_error_even_if_the_starts_would_do(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"cuda.*no such GPU"):
        prove(Head(FIVE[:4]), device="cuda")
