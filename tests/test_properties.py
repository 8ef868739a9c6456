"""On degenerate heads in every domain, all classes are decided, and decided consistently."""

from fractions import Fraction
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import certify
from certify import Ball, Box, Head, LayerNormRange, RMSNormRange
from certify.audit.findings import Findings
from tests.kernel.checkers import KINDS, agreed_on, answer_of
from tests.kernel.oracle import exactly, true_logits
from tests.questions.asked import NAMES, conditions, questions


def grid(shape, elements):
    return arrays(np.float64, shape, elements=elements, fill=st.nothing())


# A head is drawn as one table, whose last column is the bias.


@st.composite
def lattice(draw):
    """Small integers, so that rows often lie exactly on each other's faces."""
    n, d = draw(st.integers(3, 8)), draw(st.integers(1, 4))
    table = draw(grid((n, d + 1), st.integers(-3, 3)))
    table[:, -1] *= draw(st.booleans())
    return table


@st.composite
def duplicate(draw):
    """Rows repeated whole, or with another bias."""
    table = draw(lattice())
    copies = table[draw(st.lists(st.integers(0, len(table) - 1), min_size=1, max_size=3))]
    copies[:, -1] += draw(grid(len(copies), st.sampled_from([0, 1, -1, 2.0**-40])))
    return np.vstack([table, copies])


@st.composite
def near_face(draw):
    """One row a hair's breadth from a mean of others, on either side."""
    table = draw(lattice())
    corners = st.lists(st.integers(0, len(table) - 1), min_size=4, max_size=4)
    step = draw(grid(table.shape[1], st.sampled_from([1, -1, 0])))
    step *= 2.0 ** -draw(st.sampled_from([50, 40, 30, 20, 200]))
    return np.vstack([table, table[draw(corners)].mean(axis=0) + step])


@st.composite
def subnormal(draw):
    """The whole head subnormal, or subnormal entries among ordinary ones."""
    table = draw(lattice())
    unit = draw(st.sampled_from([2.0**-1074, 2.0**-149]))
    if draw(st.booleans()):
        return table * unit
    return np.where(draw(arrays(bool, table.shape, fill=st.nothing())), table, table * unit)


@st.composite
def scaled(draw):
    """The whole head, or only some of its columns or rows, times 2^100 or 2^-100."""
    table = draw(lattice())
    shape = draw(st.sampled_from([(1, 1), (1, table.shape[1]), (len(table), 1)]))
    return table * draw(grid(shape, st.sampled_from([2.0**100, 2.0**-100, 1])))


DEGENERATE = duplicate() | near_face() | subnormal() | scaled()


@st.composite
def domains(draw, kind, d):
    if kind == "ball":
        return Ball(draw(st.sampled_from([1, 0.5, 2, 0.1, 100, 2.0**-100, 2.0**100])))
    if kind == "box":
        ends = [(-1, 1), (-inf, inf), (0, inf), (-inf, 0.5), (0.1, 3), (1, 1), (0, 0)]
        count = draw(st.sampled_from([1, d]))
        lower, upper = zip(*(draw(st.sampled_from(ends)) for _ in range(count)), strict=True)
        return Box(lower, upper)
    gain = draw(grid(d, st.sampled_from([1, 2, -0.5, 0.1, 0])))
    shift = draw(grid(d, st.sampled_from([0, 1, -0.5, 0.1])))
    return (RMSNormRange if kind == "rmsnorm" else LayerNormRange)(gain, shift)


def unargmaxable(table, domain, screen=True):
    """Which classes cannot win, after `prove` has decided all and both checkers have agreed."""
    weights = table[:, :-1]
    narrow = weights.astype(np.float32) if np.abs(weights).max() < 2.0**127 else weights
    head = Head(narrow if (narrow == weights).all() else weights, table[:, -1])
    result = certify.prove(head, domain, screen=screen, jobs=1, device="cpu")
    assert not result.undecided, result.certificate.undecided
    assert agreed_on(result.certificate, head) == answer_of(result)
    return np.isin(np.arange(len(table)), result.unargmaxable)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=50)
@given(data=st.data())
def test_verdicts_are_complete_checked_and_invariant(kind, data):
    table = data.draw(lattice() | DEGENERATE, label="table")
    n, d = len(table), table.shape[1] - 1
    domain = data.draw(domains(kind, d), label="domain")
    verdicts = unargmaxable(table, domain)

    # Without the screen, so that the solvers meet these heads too.
    order = data.draw(st.permutations(range(n)), label="order")
    assert (unargmaxable(table[order], domain, screen=False) == verdicts[order]).all()

    # Multiples of a row are as fine as the head itself. Columns that would round stay as they are.
    shift = table[data.draw(st.integers(0, n - 1))] * data.draw(st.sampled_from([-1, 3, 1024]))
    shift += data.draw(grid(d + 1, st.sampled_from([0, 1, -7, 2.0**30])), label="shift")
    shift *= (exactly(table + shift) == exactly(table) + exactly(shift)).all(axis=0)
    assert (unargmaxable(table + shift, domain) == verdicts).all()

    power = data.draw(st.sampled_from([100, -100, 1, -7, 800, -800]), label="power")
    if (exactly(table * 2.0**power) != exactly(table) * Fraction(2) ** power).any():
        power = -power
    assert (unargmaxable(table * 2.0**power, domain) == verdicts).all()


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=30)
@given(kind=st.sampled_from(KINDS), data=st.data())
def test_every_question_is_decided_and_checked_on_degenerate_heads(name, kind, data):
    table = data.draw(DEGENERATE, label="table")
    head = Head(table[:, :-1], table[:, -1], scale=data.draw(st.sampled_from([1, 0.1, 4])))
    domain = data.draw(domains(kind, head.shape[1]), label="domain")
    asked = questions(len(table))[name]
    result = certify.prove(head, domain, jobs=1, device="cpu", **asked)
    assert not result.undecided, result.certificate.undecided
    assert agreed_on(result.certificate, head) == answer_of(result)

    # Each witness is put to the question as it is written out, and no refuted claim holds there.
    findings, exact = Findings(head, result), dict(asked)
    exact["logit_threshold"] = exactly(asked.get("logit_threshold", np.zeros(len(table))))
    for claim in result.argmaxable:
        numerators, denominator = findings.witness(claim).point
        point = numerators / Fraction(denominator)
        logits = Fraction(head.scale) * true_logits(head, domain, point)
        claims = conditions(head, logits, {key: exact[key] for key in asked})
        holding = {
            j for j, rows in enumerate(claims) if all(x > asked.get("margin", 0) for x in rows)
        }
        assert claim in holding and holding <= set(result.argmaxable)
