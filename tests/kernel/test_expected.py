"""The kernel's entry, on its own, holds a file to the model and the statement that are expected."""

from dataclasses import replace

import numpy as np
import pytest

import certify
from certify import Ball, Box, InputBox, InputError, Rejected, RMSNormRange
from certify.kernel.certificate import Certificate, tally
from certify.kernel.checker import Checker, Judgement
from certify.kernel.decoders import Probability, TopK
from certify.kernel.domains import LayerNormRange
from certify.kernel.entry import Expected, verify
from certify.kernel.evidence import Evidence
from certify.kernel.model import Model
from certify.kernel.precision import PRECISIONS
from certify.kernel.questions import EachLabel, LabelSets, Rankings, TopSets
from certify.kernel.reader import parse_statement
from certify.model.whole import model_for
from certify.pipeline.storing import serialise
from tests.kernel.checkers import FIXTURES, FORMAT_2
from tests.kernel.format2 import VERDICTS

LATER = dict.fromkeys(range(5), "not tried")


@pytest.fixture(scope="module")
def files():
    """By name: a fixture's bytes, its statement and its model."""
    found = {}
    for path in [*FIXTURES.glob("*.cert"), *FORMAT_2.glob("*.cert")]:
        statement = parse_statement(data := path.read_bytes())
        x = model_for(certify.load(path.with_suffix(".npz")), statement.domain)
        model = Model(x.weights, x.bias, x.own_range, x.scale, None, network=x.network)
        found[path.stem] = data, statement, model
    return found


@pytest.mark.parametrize("name", VERDICTS)
def test_the_verdicts_on_every_fixture(files, name):
    data, statement, model = files[name]
    found = verify(data, replace(model), Expected(statement=statement))
    verdicts = len(found.witnessed), tuple(found.refuted), tuple(found.always_lose)
    assert verdicts == VERDICTS[name][:3]


def lists(question):
    return question.n, question.sizes, question.members


@pytest.mark.parametrize(
    ("name", "field", "other", "words"),
    [
        ("argmin", "domain", lambda _: Ball(np.nextafter(1, 2)), "its domain"),
        ("box", "domain", lambda x: Box(x.lower - 1, x.upper + 1), "its domain"),
        ("rmsnorm-radius", "domain", lambda x: RMSNormRange(x.gain), "its domain"),
        ("network", "domain", lambda x: Box(x.lower, x.upper), "its domain"),
        ("argmin", "margin", lambda _: 5e-324, "its margin"),
        ("argmin", "argmin", lambda _: False, "lowest logit"),
        ("argmin", "precision", lambda _: PRECISIONS["fp32"], "its precision"),
        ("precision", "precision", lambda _: None, "its precision"),
        ("duplicates", "first_duplicate_wins", lambda _: False, "first duplicate"),
        ("top-sets", "excluded", lambda x: x[:0], "excludes rival 4"),
        ("rankings", "excluded", lambda _: np.array([3]), "does not exclude rival 3"),
        ("top-sets", "question", lambda x: Rankings(*lists(x)), "its question"),
        ("top-sets", "question", lambda x: TopSets(x.n, x.sizes[:1], x.members[:2]), "other lists"),
        ("label-sets", "question", lambda x: LabelSets(*lists(x), np.zeros(3)), "other lists"),
        ("each-label", "question", lambda x: EachLabel(3, np.zeros(3)), "other lists"),
        ("top-k", "question", lambda x: TopK(x.n, x.k + 1), "other lists"),
        ("probability", "question", lambda x: Probability(x.n, x.probability, 9), "other lists"),
    ],
)
def test_any_other_statement_is_rejected(files, name, field, other, words):
    data, statement, model = files[name]
    wanted = replace(statement, **{field: other(getattr(statement, field))})
    with pytest.raises(Rejected, match=words):
        verify(data, model, Expected(statement=wanted))


@pytest.mark.parametrize("name", ["rmsnorm", "layernorm-radius"])
def test_a_norm_layer_must_be_the_models_or_be_named(files, name):
    data, statement, model = files[name]
    own, bare = statement.domain, replace(model, own_range=None)
    for expected in (Expected(statement=statement), Expected(ranges=(own,))):
        assert len(verify(data, bare, expected).witnessed)
    other_kind = RMSNormRange if own.centred else LayerNormRange
    for other in (None, other_kind(own.gain, own.shift), type(own)(own.gain, own.shift + 1)):
        with pytest.raises(Rejected, match="its norm layer"):
            verify(data, replace(model, own_range=other), Expected())


def test_a_box_of_inputs_must_be_finite_and_of_the_networks_size(files):
    for ends in (([0, 0], [1, np.inf]), ([], []), (np.zeros(2**20 + 1), 1)):
        with pytest.raises(InputError, match="inputs"):
            InputBox(*ends)
    _, statement, model = files["network"]
    for domain in (Box(), InputBox(np.zeros(statement.point_size + 1), 1)):
        assert "its domain" in replace(statement, domain=domain).mismatch(model)


@pytest.mark.parametrize("domain", [Box([0, 0], 1), RMSNormRange([1, 1])], ids=["box", "norm"])
def test_a_domain_must_be_as_wide_as_the_head(domain):
    with pytest.raises(InputError, match="for 3 features"):
        domain.sized(3)


def test_the_claims_that_are_asked_for_must_be_covered(files):
    data, statement, model = files["each-label"]
    found = verify(data, model, Expected(claims=np.array([0, 1]), complete=True))
    assert (found.witnessed.tolist(), found.refuted.tolist()) == ([0], [1])
    with pytest.raises(Rejected, match="claim 6: the certificate does not cover it"):
        verify(data, model, Expected(claims=np.array([0, 6])))
    data = serialise(Certificate(replace(statement, claims=np.arange(5)), Evidence(), LATER))
    assert len(verify(data, model, Expected()).undecided) == 5
    with pytest.raises(Rejected, match="covers only 5 of 6 claims"):
        verify(data, model, Expected(complete=True))


def test_both_parts_of_a_precision_must_be_judged(files):
    data, statement, model = files["precision"]
    found = verify(data, model, Expected())
    assert tuple(found.within_rounding) == VERDICTS["precision"][4]

    def only_the_first(statement, evidence):
        return [] if statement.lenient else [Checker(model, statement).judge(evidence)]

    with pytest.raises(RuntimeError, match="never judged"):
        verify(data, model, Expected(), only_the_first)
    with pytest.raises(Rejected, match="second part does not cover"):
        verify(serialise(replace(found.certificate, second=Evidence())), model, Expected())
    nothing = Certificate(statement, Evidence(), dict.fromkeys(statement.claims.tolist(), "later"))
    found = verify(serialise(nothing), model, Expected())
    assert found.undecided.tolist() == statement.claims.tolist()


def test_a_class_outside_the_top_k_is_never_said_to_always_lose(files):
    data, statement, model = files["top-k"]
    certificate = verify(data, model, Expected()).certificate
    lowered = replace(certificate, statement=replace(statement, margin=-5e-324))
    found = tally(lowered, statement.claims, [Judgement(certificate.evidence)])
    assert len(found.refuted) and not len(found.always_lose)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("duplicates", {"precision": PRECISIONS["fp32"]}, "need not tie"),
        ("probability", {"margin": 5e-324}, "has no margin"),
        ("network", {"question": TopK(5, 2)}, "box of inputs"),
        ("network", {"precision": PRECISIONS["bf16"]}, "only precision that can be asked"),
        ("each-label", {"question": EachLabel(3, np.zeros(2))}, "one threshold"),
    ],
)
def test_parts_of_a_statement_that_do_not_go_together(files, name, change, words):
    with pytest.raises(InputError, match=words):
        replace(files[name][1], **change).validated()


def test_a_precision_alone_needs_format_3(files):
    statement = files["ball"][1]
    assert (statement.version, replace(statement, precision=PRECISIONS["fp32"]).version) == (1, 3)


@pytest.mark.parametrize("name", ["network", "spanning"])
def test_exact_mode_uses_no_filter_of_these_rules(files, monkeypatch, name):
    for filter_name in ("network.walk.Slack", "rules.spanning.Means", "rules.spanning._squares"):
        monkeypatch.setattr(f"certify.kernel.{filter_name}", None)
    data, statement, model = files[name]
    exact = Checker(model, statement, use_floats=False)
    found = verify(data, model, Expected(), lambda _, evidence: [exact.judge(evidence)])
    assert tuple(found.refuted) == VERDICTS[name][1]
