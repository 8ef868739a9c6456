"""A checked result's evidence, claim by claim: in words, and as exact numbers."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from certify.audit.deployment import deployment_json, precision_lines
from certify.audit.trees import tree_json
from certify.audit.wording import WORDINGS
from certify.kernel.domains import Domain
from certify.kernel.floats import Floats
from certify.kernel.questions import Argmax
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness
from certify.kernel.rules.spanning import Spanning
from certify.kernel.rules.split import TreeRefutation
from certify.model.head import Head
from certify.model.whole import model_for
from certify.pipeline.result import Result
from certify.text import counted, shown_ranges

# Arrays of a domain that JSON gives. A norm's gain and shift belong to the model.
_DESCRIBED = ("radius", "lower", "upper")


class Findings:
    def __init__(self, head: Head, result: Result) -> None:
        self.head, self.result = head, result
        # What the statement is about: the head itself, or the whole network.
        self.model = model_for(head, result.domain)
        self.statement = result.certificate.statement
        self.question = self.statement.question
        self.words = WORDINGS[self.question.kind](head, self.statement)
        evidence = result._evidence
        self.refutations, self.witness = evidence.refutations, evidence.witness
        self.branchings, self.trees = evidence.branchings, evidence.trees
        self.always_loses = frozenset(result.always_loses)
        self.verdicts = result._verdicts

    @property
    def found(self) -> tuple[int, ...]:
        """The findings: every claim that has a refutation."""
        return self.result.unargmaxable + self.result.within_rounding

    @property
    def flagged(self) -> tuple[int, ...]:
        """Every claim that was not shown to hold."""
        return self.found + self.result.undecided

    def evidence(self, claim: int) -> Witness | Refutation:
        return self.refutations.get(claim) or self.witness(claim)

    def reason(self, claim: int) -> str:
        """Why a claim is unargmaxable or undecided, in a few words."""
        if self.verdicts[claim] == "undecided":
            return self.result.certificate.undecided[claim][:200]
        refutation, always_loses = self.refutations[claim], claim in self.always_loses
        if self.verdicts[claim] == "within_rounding":
            return self.words.within_rounding(refutation)
        if claim in self.trees:
            return self.words.tree_reason(refutation, always_loses=always_loses)
        return self.words.reason(refutation, always_loses=always_loses)

    def row(self, claim: int) -> dict[str, Any]:
        verdict = self.verdicts[claim]
        reason = None if verdict == "argmaxable" else self.reason(claim)
        label = self.words.label(claim)
        return {"class": claim, "label": label, "verdict": verdict, "reason": reason}

    def entry(self, claim: int) -> dict[str, Any]:
        """The verdict and its exact evidence, for JSON."""
        verdict, refutation = self.verdicts[claim], self.refutations.get(claim)
        entry: dict[str, Any] = {
            "class": claim,
            "label": self.words.label(claim),
            "verdict": verdict,
        }
        entry |= self.words.details(claim, refutation)
        if self.result.data:
            entry["seen"] = claim in self.result.data.seen
        if verdict != "argmaxable":
            entry["reason"] = self.reason(claim)
        if verdict == "unargmaxable":
            entry["always_loses"] = claim in self.always_loses
        if verdict == "within_rounding":
            entry |= evidence_json(self.witness(claim))
        if tree := self.branchings.get(claim):
            return entry | {"refutations": list(map(evidence_json, tree.pool)), "nodes": tree.nodes}
        if claim in self.trees:
            return entry | {"tree": tree_json(self.trees[claim], self.statement.point_size)}
        return entry if verdict == "undecided" else entry | evidence_json(self.evidence(claim))

    def statement_lines(self) -> dict[str, str]:
        """The statement that the verdicts are about, in words."""
        head, statement, origin = self.head, self.statement, self.head.origin
        n, d = statement.shape
        name = origin.name + (f" at {origin.revision[:8]}" if origin.revision else "")
        name += f", {origin.weight}" if origin.weight else ""
        name += " with bias" if head.bias.any() else ""
        domain = str(statement.domain)
        if self.result.own_range:
            domain += " (the model's own range)"
        elif self.model.own_range is not None:
            domain += " (not the model's own range)"
        asked, count = sorted(self.verdicts), self.question.count
        lines = {
            "Head": name,
            "Size": f"{counted(n, 'class')} by {counted(d, 'feature')}, "
            f"sha256 {statement.sha256[:16]}",
            "Domain": domain,
        }
        if network := self.model.network:
            sizes = (
                counted(network.inputs, "input"),
                counted(network.variables - network.inputs, "ReLU unit"),
            )
            lines["Network"] = "{} and {}; the hash covers every layer".format(*sizes)
        plain = self.question.kind == Argmax.kind and not statement.first_duplicate_wins
        if statement.argmin or not plain:
            lines["Question"] = self.words.asks
        everything = "all" if self.question.about_classes else f"all {count:,}"
        some = f"only {len(asked):,} of {count:,}: {shown_ranges(asked)}"
        lines[self.words.nouns.capitalize()] = everything if len(asked) == count else some
        if statement.margin > 0:
            lines["Margin"] = f"a win must be by more than {statement.margin!r} {logits(head)}"
        elif statement.margin < 0:
            lines["Margin"] = f"losing by less than {-statement.margin!r} {logits(head)} is a win"
        lines |= precision_lines(head, statement)
        if len(excluded := statement.excluded.tolist()):
            lines["Excluded"] = f"{counted(len(excluded), 'rival')}: {shown_ranges(excluded)}"
        return lines

    def statement_json(self) -> dict[str, Any]:
        statement, origin = self.statement, self.head.origin
        thresholds = self.question.thresholds
        return {
            "source": origin.name,
            "revision": origin.revision,
            "sha256": statement.sha256,
            "shape": list(statement.shape),
            "domain": domain_json(statement.domain),
            "own_range": self.result.own_range,
            "scale": statement.scale,
            "question": self.question.kind,
            "claims": self.question.count,
            "argmin": statement.argmin,
            "duplicates": "first" if statement.first_duplicate_wins else "tie",
            "logit_threshold": None if thresholds is None else _once_if_shared(thresholds),
            "margin": statement.margin,
            **deployment_json(self.head, statement),
            "excluded": statement.excluded.tolist(),
            "covered": len(statement.claims),
            "checked": len(self.verdicts),
        }


def logits(head: Head) -> str:
    """The unit of margins."""
    return "logits" if head.soft_cap is None else "logits, before the soft cap"


def evidence_json(item: Item) -> dict[str, Any]:
    if isinstance(item, TreeRefutation):
        return {"tree": {"leaves": (len(item.tree.splits) + 1) // 2}}
    if isinstance(item, Witness):
        return {"point": [exact_text(Fraction(p, item.denominator)) for p in item.numerators]}
    assert isinstance(item, Refutation)
    pairs = zip(item.rows, item.weights, strict=True)
    found = {"rivals": {str(i): exact_text(Fraction(weight)) for i, weight in pairs}}
    if isinstance(item, Spanning):
        numbers = {"correction": item.correction, "sigma": item.sigma, "constant": item.constant}
        found["spanning"] = {name: exact_text(Fraction(x)) for name, x in numbers.items()}
    return found


def exact_text(number: Fraction) -> str:
    """`p` or `p/q`. Decimal has no limit on digits, where `str(int)` stops at 4,300."""
    parts = [number.numerator] + ([number.denominator] if number.denominator > 1 else [])
    return "/".join(f"{Decimal(part):f}" for part in parts)


def domain_json(domain: Domain) -> dict[str, Any]:
    """A box's infinite ends are null, and ends that all features share are given once."""
    arrays = {name: x for name, x in domain.arrays().items() if name in _DESCRIBED}
    numbers = {name: _once_if_shared(array) for name, array in arrays.items()}
    return {"kind": domain.kind, "text": str(domain), **numbers}


def _once_if_shared(array: Floats) -> Any:
    values = [x if np.isfinite(x) else None for x in array.tolist()]
    return values[0] if len(set(values)) == 1 else values


def shares(refutation: Refutation) -> list[tuple[int, float]]:
    """Each row with its share of the weight, the largest first."""
    total = sum(refutation.weights)
    pairs = zip(refutation.rows, refutation.weights, strict=True)
    return sorted(((i, weight / total) for i, weight in pairs), key=lambda pair: -pair[1])
