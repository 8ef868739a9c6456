"""Claims that fail deep inside a wide head get short refutations, which every command can use."""

import numpy as np
import pytest

from certify import Ball, Box, Head, LayerNormRange, RMSNormRange, check, prove
from certify.kernel.rules.spanning import Spanning
from certify.sources import export

N, D = 1300, 260
ADDED = (N - 2, N - 1)


def with_added_tokens():
    random = np.random.default_rng(0)
    weights = random.standard_normal((N, D), np.float32) + np.float32(0.5)
    weights[-2:] = weights[:-2].mean(axis=0) + 1e-6 * random.standard_normal((2, D))
    return weights


GAIN, SHIFT = np.random.default_rng(1).normal([[1], [0]], 0.2, (2, D))
BIAS = np.append(np.random.default_rng(2).standard_normal(N - 2), [0, 0])


@pytest.mark.parametrize(
    ("domain", "bias", "version", "strict"),
    [
        (RMSNormRange(GAIN), None, 2, False),
        (Box(), BIAS, 2, True),
        (Ball(16), BIAS, 1, True),
        (LayerNormRange(GAIN, SHIFT), None, 1, True),
    ],
    ids=["no bias", "unbounded", "room in the bias", "room in the shift"],
)
def test_added_tokens_are_refuted_by_short_weights(tmp_path, domain, bias, version, strict):
    head = Head(with_added_tokens(), bias, own_range=domain)
    result = prove(head, classes=ADDED, output=tmp_path / "c", jobs=1)
    assert result.decided_by["spanning"] == 2 and result.certificate.version == version
    assert (tmp_path / "c").stat().st_size < 50_000
    checked = check(tmp_path / "c", head, jobs=1)
    assert (checked.unargmaxable, checked.always_loses) == (ADDED, ADDED * strict)


def test_a_label_set_is_refuted_too():
    head = Head(with_added_tokens()[:-2] - np.float32(0.5))
    result = prove(head, Ball(1), label_sets=[range(0, N - 2, 2)], jobs=1)
    assert result.decided_by["spanning"] == 1 and check(result, head).unargmaxable == (0,)


def test_a_few_rivals_are_preferred_to_thousands():
    bias = np.zeros(N)
    bias[-1] = -1e4
    result = prove(Head(with_added_tokens(), bias), Ball(16), classes=[N - 1], jobs=1)
    assert len(result.certificate.evidence.items[0].rows) < 20


def test_a_narrow_head_keeps_exact_weights():
    result = prove(Head(with_added_tokens()[:, :20]), classes=ADDED, jobs=1)
    assert result.unargmaxable == ADDED and result.certificate.version == 1


def test_the_commands_work_on_a_spanning_refutation(certify, here):
    head = Head(with_added_tokens())
    export(head, "h.npz")
    result = prove(head, Ball(16), classes=[0, N - 1], output="c", jobs=1)
    [item] = result.certificate.evidence.of_kind(Spanning)
    weights = result.refutation(N - 1)
    assert (weights.rule, tuple(weights), sum(weights.values())) == ("spanning", item.rows, 1)
    assert "weights are rounded" in certify("explain", "c", "h.npz")
    [entry] = certify("explain", "c", "h.npz", "--refine", "--json")["classes"]
    assert entry["spanning"]["correction"] == str(item.correction)
    assert list(entry["rivals"]) == [str(i) for i in item.rows]
    assert -1e-9 < entry["margin"]["lower"] < entry["margin"]["upper"] == 0
    assert entry["critical_radius"]["never"]
    # At z = 0 every class has 1 / N.
    assert 1 / N < entry["probability_at_most"] < 10 / N
    (here / "flagged.txt").write_text("0\n")
    graded = certify("compare", "c", "h.npz", "flagged.txt", "--json", code=1)
    assert graded["evidence"][1]["spanning"] == entry["spanning"]
    certify("report", "c", "h.npz", "-o", "page.html", "--weakest", "0")
    assert "1,040 rivals" in (here / "page.html").read_text()
