"""Answers a VNN-LIB query as the standard's `verify` does."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Literal

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.graph import Graph
from certify.model.head import Head
from certify.pipeline.asking import state
from certify.pipeline.proving import Run, decide
from certify.pipeline.result import EvidenceByClaim, fractions
from certify.sources.guards import first_line
from certify.sources.rules.book import RuleBook
from certify.sources.rules.vnnlib import rule_book
from certify.sources.rules.vnnlib_assertions import Assertions
from certify.sources.rules.vnnlib_float32 import Loosened, has_rounding, met_in_float32
from certify.sources.rules.vnnlib_syntax import Query

# How many inputs the runtime is given at a time, and in how many of a query's boxes.
TRIES, BOXES_TRIED = 64, 16

Point = Sequence[Fraction]


@dataclass(frozen=True)
class Answer:
    word: Literal["sat", "unsat", "unknown", "timed-out"]
    # Why it is neither sat nor unsat.
    reason: str = ""
    inputs: Point = ()
    outputs: Sequence[float] = ()


def answer(query: Query, head: Head, run: Run, output: Path | None = None) -> Answer:
    """`head` is the model's raw output. With `output`, the certificate is written there."""
    book = rule_book(Assertions(query), head)
    witnesses, doubts = _search(book, head, run, output)
    assert head.graph
    if witnesses and not query.in_float32:
        outputs = head.graph.forward(np.array(witnesses[:1], float))[0]
        return Answer("sat", inputs=witnesses[0], outputs=outputs.tolist())
    if query.in_float32 and not (witnesses or doubts) and any(map(has_rounding, query.assertions)):
        doubts = _doubts_of_rounding(query, head, run)
    if not (witnesses or doubts):
        return Answer("unsat")
    if doubts and not witnesses and run.settings().budget.spent:
        return Answer("timed-out", doubts[0])
    if not query.in_float32:
        return Answer("unknown", doubts[0])
    ideal_only = "an input meets it in exact arithmetic, and none was found that does in float32"
    replayed = _replayed(query, head.graph, _float32_inputs(witnesses, book))
    return replayed or Answer("unknown", ideal_only if witnesses else doubts[0])


def _replayed(query: Query, graph: Graph, batches: Iterable[Floats]) -> Answer | None:
    """`sat` at the first input that meets the query in the model's runtime."""
    for batch in batches:
        try:
            outputs = graph.run(batch).reshape(len(batch), -1)
        except Exception as error:  # The runtime may raise anything.
            cause = first_line(error) if graph.runtime else graph.self_test.note
            return Answer("unknown", f"a float32 query needs a replay, and that failed: {cause}")
        for k in np.flatnonzero(met_in_float32(query, batch, outputs)):
            point = list(map(Fraction, batch[k].tolist()))
            return Answer("sat", inputs=point, outputs=outputs[k].tolist())
    return None


def _search(
    book: RuleBook, head: Head, run: Run, output: Path | None = None
) -> tuple[list[Point], list[str]]:
    """The witnesses, and why each undecided claim is so. The kernel has checked all evidence."""
    certificate = decide(head, state(head, rules=book), run, output=output).certificate
    witnessed = certificate.evidence.showing(holds=True).claims.tolist()
    witnesses = map(EvidenceByClaim(certificate).witness, witnessed) if witnessed else ()
    return list(map(fractions, witnesses)), list(certificate.undecided.values())


def _doubts_of_rounding(query: Query, head: Head, run: Run) -> list[str]:
    """There are none if it is also refuted with room for the rounding of its own arithmetic."""
    try:
        if not any(_search(rule_book(Loosened(query), head), head, run)):
            return []
    except InputError:  # The looser query may be over a limit.
        pass
    return ["it is unsat if its own sums are exact, and that could not be shown if they round"]


def _float32_inputs(witnesses: list[Point], book: RuleBook) -> Iterator[Floats]:
    """Each witness with its neighbours, and then corners and inner points of the boxes."""
    random = np.random.default_rng(0)
    hull = book.domain
    for witness in witnesses[:BOXES_TRIED]:
        nearest = np.array([witness], float).astype(np.float32)
        yield nearest
        sizes = np.geomspace(1, 2**16, TRIES)[:, None]
        steps = np.rint(sizes * random.uniform(-1, 1, (TRIES, len(witness)))) * np.spacing(nearest)
        yield np.clip(nearest + steps, hull.lower, hull.upper).astype(np.float32)
    for breach in book.breaches[:BOXES_TRIED]:
        lower, upper = breach.float_box.T
        shares = random.random((TRIES, len(lower)))
        shares[::2] = np.rint(shares[::2])
        shares[0], shares[1], shares[2] = 0, 1, 0.5
        yield ((1 - shares) * lower + shares * upper).astype(np.float32)
