"""What `prove` and `check` return, with its evidence looked up by claim."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from certify.kernel.certificate import Certificate, Verdicts
from certify.kernel.domains import Domain
from certify.kernel.errors import InputError
from certify.kernel.evidence import Evidence
from certify.kernel.network.arithmetic import Round
from certify.kernel.network.tree import Tree
from certify.kernel.rules.branching import Branching
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.kernel.rules.split import TreeRefutation
from certify.model.head import Head
from certify.model.operators import Quantise
from certify.model.whole import whole_model
from certify.pipeline.replacing import replace_certificate
from certify.pipeline.replay import Replay
from certify.pipeline.rule_verdicts import HOLDS, RuleVerdict, rule_verdicts, tally
from certify.pipeline.tabular import FrozenMapping, Tabular
from certify.pipeline.tally import Details
from certify.pipeline.ties import replayed_ties
from certify.questions import Inquiry, inquiry_of
from certify.sources.class_lists import ClassNames, Labelled
from certify.sources.tensors import QUANTISED

VERDICTS = ("argmaxable", "unargmaxable", "within_rounding", "undecided")
ROUNDS_UNSEEN = (
    "the model's weights are quantised, and its runtime may round activations to steps that it "
    "picks as it runs: what is refuted is about the dequantised weights, without that rounding"
)
_SHARE_BITS = 32

# Rows, and their weights.
_Mix = tuple[Sequence[int], Sequence[int]]


class Weights(FrozenMapping[int, Fraction]):
    """Each rival's share of a refutation. `rule` names the rule that accepted it."""

    def __init__(self, refutation: Refutation, rule: str) -> None:
        total, pairs = (
            sum(refutation.weights),
            zip(refutation.rows, refutation.weights, strict=True),
        )
        super().__init__({int(row): Fraction(weight, total) for row, weight in pairs if weight})
        self.rule = rule


class EvidenceByClaim:
    def __init__(self, certificate: Certificate) -> None:
        # With a precision, a claim's evidence on raised rows takes the place of that on lowered.
        evidence = Evidence.join([certificate.evidence, certificate.second])
        self.refutations: dict[int, Refutation] = {}
        self.branchings: dict[int, Branching] = {}
        self.trees: dict[int, Tree] = {}
        self._rules: dict[int, str] = {}
        for item in evidence.items:
            if isinstance(item, Refutation):
                rule = "combination" if type(item) is Refutation else type(item).__name__.lower()
                self._keep(item, rule)
            elif isinstance(item, Branching):
                self.branchings[item.claim] = item
                self._keep(
                    _pooled(item.claim, ((r.rows, r.weights) for r in item.pool)), "branching"
                )
            elif isinstance(item, TreeRefutation):
                self.trees[item.claim] = item.tree
                self._keep(_pooled(item.claim, _leaves(item.tree)), "split")
        self._witnesses = {w.claim: w for w in evidence.of_kind(Witness)}
        self._blocks = evidence.of_kind(WitnessBlock)

    def _keep(self, refutation: Refutation, rule: str) -> None:
        self.refutations[refutation.claim], self._rules[refutation.claim] = refutation, rule

    def weights(self, claim: int) -> Weights:
        return Weights(self.refutations[claim], self._rules[claim])

    def witness(self, claim: int) -> Witness:
        for block in self._blocks:
            if len(positions := np.flatnonzero(block.claims == claim)):
                return block.witness(positions[0])
        return self._witnesses[claim]


def fractions(witness: Witness) -> tuple[Fraction, ...]:
    return tuple(Fraction(p, witness.denominator) for p in witness.numerators)


def _pooled(claim: int, mixes: Iterable[_Mix]) -> Refutation:
    """The rows that a tree uses, each with its mean share of the weight. It is no evidence."""
    shares = Counter[int]()
    for rows, weights in mixes:
        total = sum(weights)
        for row, weight in zip(rows, weights, strict=True):
            if weight:
                shares[row] += 1 + (weight << _SHARE_BITS) // total
    used = tuple(sorted(shares))
    return Refutation(claim, used, tuple(shares[row] for row in used))


def _leaves(tree: Tree) -> Iterator[_Mix]:
    rows, weights = tree.weights.ids.tolist(), tree.weights.values.tolist()
    for start, stop in pairwise(np.unique(tree.weights.starts).tolist()):
        yield rows[start:stop], weights[start:stop]


@dataclass(frozen=True)
class Sightings:
    """What the user's data adds to the verdicts. An unargmaxable claim is impossible."""

    rows: int
    # How many of the rows lie outside the domain, and so count for nothing.
    outside: int
    # The claims that hold at some row.
    seen: tuple[int, ...]
    # The argmaxable ones that hold at none.
    never_seen: tuple[int, ...]
    _details: Details = field(compare=False, repr=False)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Tabular):
    """Verdicts on the claims asked about, each from evidence that the checker accepted."""

    argmaxable: tuple[int, ...]
    unargmaxable: tuple[int, ...]
    undecided: tuple[int, ...]
    # The refuted ones that cannot even tie. Empty if the margin is above 0.
    always_loses: tuple[int, ...]
    domain: Domain
    # Whether the domain is the one that was derived from the source.
    own_range: bool
    certificate: Certificate
    decided_by: Mapping[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # With a precision: the claims that rounding could tip either way. They are in no other list.
    within_rounding: tuple[int, ...] = ()
    # Those of them that were on top, alone or in a tie, in a replay of the rounded head.
    can_tie: tuple[int, ...] = ()
    # The head's, by class.
    labels: tuple[str, ...] | None = None
    data: Sightings | None = None
    # With rules: their verdicts, in order. The other lists then number their claims.
    rules: tuple[RuleVerdict, ...] = ()
    # From `prove` with a box of inputs: how each witness did in the model's own runtime.
    replays: Mapping[int, Replay] = field(default_factory=dict)
    # With a gate: the claims that fail it, by cause.
    failures: Mapping[str, list[int]] | None = None
    # What a claim can or cannot do, where "argmaxable" would mislead: "exceed 90%".
    _verb: str | None = None

    @property
    def passed(self) -> bool | None:
        """Whether the gates were passed, or all rules hold; None if there are neither."""
        if self.rules:
            return all(rule.verdict == HOLDS for rule in self.rules)
        return None if self.failures is None else not self.failures

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the certificate. One that proves something else is kept, and its name logged."""
        for warning in replace_certificate(self.certificate, path):
            logging.getLogger("certify").warning(warning)

    def witness(self, name: int | str) -> tuple[Fraction, ...]:
        """The exact point at which a class wins: z, u in a norm's range, or a network's input."""
        return fractions(self._evidence.witness(self._claim(name, "witness", "argmaxable")))

    def refutation(self, name: int | str) -> Weights:
        """Exact weights on the rivals that bury a class. They sum to 1.

        They are the whole proof if their `rule` is "combination" or "entropy". With "spanning"
        they lie next to exact ones, and with "branching" or "split" they are a tree's mean.
        """
        return self._evidence.weights(self._claim(name, "refutation", "unargmaxable"))

    def rows(self) -> list[dict[str, Any]]:
        """Each claim's verdict and record on any data, or each rule's, for `pandas.DataFrame`."""
        return [rule.row() for rule in self.rules] or [
            {"class": k, "label": self._label(k), "verdict": verdict} | self._record(k)
            for k, verdict in sorted(self._verdicts.items())
        ]

    def _record(self, claim: int) -> dict[str, Any]:
        """What was observed of a class, as distinct from what is proved."""
        if not (self.data and (tally := self.data._details.tally)):
            return {}
        verdict, seen = self._verdicts[claim], bool(tally.wins[claim])
        unseen = "possible but never seen" if verdict == "argmaxable" else "never seen"
        answer = "impossible" if verdict == "unargmaxable" else "seen" if seen else unseen
        return {"answer": answer, **tally.record(claim)}

    @cached_property
    def _evidence(self) -> EvidenceByClaim:
        return EvidenceByClaim(self.certificate)

    @cached_property
    def _inquiry(self) -> Inquiry:
        return inquiry_of(self.certificate.statement, self.labels)

    @cached_property
    def _names(self) -> ClassNames:
        statement = self.certificate.statement
        return ClassNames(Labelled(self.labels, statement.shape), statement.question)

    def _claim(self, name: int | str, evidence: str, verdict: str) -> int:
        claim = self._names.one(name)
        if (found := self._verdicts.get(claim, "not covered")) not in (verdict, "within_rounding"):
            raise InputError(f"{self._names.noun} {claim} is {found}, so it has no {evidence}")
        return claim

    @cached_property
    def _verdicts(self) -> dict[int, str]:
        return {claim: verdict for verdict in VERDICTS for claim in getattr(self, verdict)}

    def _label(self, claim: int) -> str | None:
        inquiry, labels = self._inquiry, self.labels
        if inquiry.question.about_classes:
            return inquiry.label(claim)
        names = (labels[k] if labels else str(k) for k in inquiry.members(claim))
        return ", ".join(names) + inquiry.state(claim)

    @property
    def _scope(self) -> str:
        """Every line that sums up verdicts ends with this."""
        if self.domain.inputs:
            return "for the whole model within the input bounds"
        return "for the last layer alone"

    def _in_words(self, verdict: str) -> str:
        """A verdict, or a cause for failing a gate, as it follows "class 4 is"."""
        if self._verb and verdict in ("argmaxable", "unargmaxable"):
            return f"{verdict.removesuffix('argmaxable')}able to {self._verb}"
        return verdict.replace("_", " ")

    def _setting(self) -> str:
        asked = self.certificate.statement
        parts = [str(self.domain)] + [f"margin {asked.margin:g}"] * bool(asked.margin)
        if not asked.question.every_row:
            numbers = (f"{name} {x.item():g}" for name, x in asked.question.arrays().items())
            parts += [f"top-{x}" if x.startswith("k ") else x for x in numbers]
        return ", ".join(parts + ([asked.precision.name] if asked.precision else []))

    def _headline(self) -> str:
        if self.rules:
            return f"{tally(self.rules)}, {self._scope}"
        shown = [x for x in VERDICTS if x != "within_rounding" or self.within_rounding]
        counts = ", ".join(f"{len(getattr(self, x))} {self._in_words(x)}" for x in shown)
        return f"{counts}, {self._scope}; {self._setting()}"

    def _notable_rows(self) -> list[dict[str, Any]]:
        return [row for row in self.rows() if row["verdict"] != "argmaxable"]


def _rounds_unseen(head: Head) -> bool:
    """Whether a quantised model may round its activations to steps that its file does not give."""
    if not head.graph or QUANTISED not in head.origin.warnings:
        return False
    network = whole_model(head).network
    assert network
    is_dynamic = any(isinstance(x, Quantise) and not x.step for x in head.graph.layers)
    return is_dynamic or not network.values_of(Round)


def result_of(
    head: Head,
    verdicts: Verdicts,
    decided_by: Mapping[str, int] | None = None,
    warnings: Iterable[str] = (),
    replays: Mapping[int, Replay] | None = None,
) -> Result:
    statement = verdicts.certificate.statement
    domain, goal = statement.domain, inquiry_of(statement).goal(head).at_margin(statement.margin)
    if domain.inputs and len(verdicts.refuted) and _rounds_unseen(head):
        warnings = [*warnings, ROUNDS_UNSEEN]
    return Result(
        argmaxable=tuple(verdicts.witnessed.tolist()),
        unargmaxable=tuple(verdicts.refuted.tolist()),
        undecided=tuple(verdicts.undecided.tolist()),
        always_loses=tuple(verdicts.always_lose.tolist()),
        within_rounding=tuple(verdicts.within_rounding.tolist()),
        can_tie=replayed_ties(head, verdicts),
        domain=domain,
        own_range=domain in (head.own_range, *head.origin.former_ranges),
        certificate=verdicts.certificate,
        decided_by=FrozenMapping(decided_by or {}),
        labels=head.labels,
        rules=rule_verdicts(head, verdicts, replays),
        replays=FrozenMapping(replays or {}),
        warnings=tuple(dict.fromkeys(warnings)),
        _verb=goal.verb if statement.margin or not statement.question.every_row else None,
    )
