"""A checked result's evidence, claim by claim: in words, and as exact numbers."""

from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from certify.audit.rounding_lines import CAN_TIE, precision_lines, row_errors
from certify.kernel.domains import Domain
from certify.kernel.floats import Floats
from certify.kernel.network.arithmetic import Round
from certify.kernel.network.bends import Rectifier
from certify.kernel.network.tree import Tree
from certify.kernel.questions import Argmax
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.item import Item
from certify.kernel.rules.point import Witness
from certify.kernel.rules.spanning import Spanning
from certify.kernel.rules.split import TreeRefutation
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.model.lowering import can_prove_through
from certify.model.whole import model_for
from certify.pipeline.asking import Request
from certify.pipeline.checking import CertificateLike, check, opened
from certify.pipeline.result import Result
from certify.questions import FLAGS
from certify.text import counted, plural, shown_ranges

# Arrays of a domain that JSON gives. A norm's gain and shift belong to the model.
_DESCRIBED = ("radius", "lower", "upper")


class Findings:
    def __init__(self, head: Head, result: Result, patience: float | None = 30) -> None:
        """`patience` is the time limit of each further proof about the head that explains them."""
        self.head, self.result, self.patience = head, result, patience
        # What the statement is about: the head itself, or the whole network.
        self.model = model_for(head, result.domain)
        self.inquiry = result._inquiry
        self.statement, self.question = self.inquiry.statement, self.inquiry.question
        self.goal = self.inquiry.goal(head).at_margin(self.statement.margin)
        evidence = result._evidence
        self.refutations, self.witness = evidence.refutations, evidence.witness
        self.branchings, self.trees = evidence.branchings, evidence.trees
        self.always_loses = frozenset(result.always_loses)
        self.can_tie = frozenset(result.can_tie)
        self.verdicts = result._verdicts

        # The findings, which are the claims that have a refutation; and all not shown to hold.
        self.found = result.unargmaxable + result.within_rounding
        self.flagged = self.found + result.undecided

    @property
    def rounding_error(self) -> float:
        """The largest E of any row, in logits, which is 0 without a precision."""
        return row_errors(self.head, self.statement)[1]

    @property
    def quantises(self) -> bool:
        """Whether the proof follows the model's own rounding of its activations."""
        return bool(self.model.network and self.model.network.values_of(Round))

    @property
    def unit(self) -> str:
        """That of margins."""
        return "logits" if self.model.soft_cap is None else "logits, before the soft cap"

    @property
    def head_scope(self) -> str:
        """What a proof about the head covers, and how to examine the layers that it leaves out."""
        bounds, graph, origin = "--input-lower and --input-upper", self.head.graph, self.head.origin
        if origin.pretrained:
            further = "--text FILE tests the whole model on real text"
        elif graph is None:
            further = f"given a model with its other layers, {bounds} examine all of it"
        elif not graph.before_head and not graph.clipping:
            further = "the model has no other"
        elif can_prove_through(graph):
            further = f"{bounds} examine the whole model"
        else:
            further = f"{bounds} cannot prove through the others, but --data FILE tests them"
        return f"the last layer alone; {further}"

    def evidence(self, claim: int) -> Witness | Refutation:
        return self.refutations.get(claim) or self.witness(claim)

    def reason(self, claim: int) -> str:
        """Why a claim is unargmaxable or undecided, in a few words."""
        if self.verdicts[claim] == "undecided":
            return self.result.certificate.undecided[claim][:200]
        refutation, always_loses = self.refutations[claim], claim in self.always_loses
        if self.verdicts[claim] == "within_rounding":
            return CAN_TIE if claim in self.can_tie else self.inquiry.within_rounding(refutation)
        wording = self.inquiry.tree_reason if claim in self.trees else self.inquiry.reason
        return wording(self.head, refutation, always_loses=always_loses)

    def row(self, claim: int) -> dict[str, Any]:
        verdict = self.verdicts[claim]
        reason = None if verdict == "argmaxable" else self.reason(claim)
        label = self.inquiry.label(claim)
        return {"class": claim, "label": label, "verdict": verdict, "reason": reason}

    def entry(self, claim: int) -> dict[str, Any]:
        """The verdict and its exact evidence, for JSON."""
        verdict, refutation = self.verdicts[claim], self.refutations.get(claim)
        entry = self.row(claim) | self.inquiry.details(claim, refutation)
        if self.result.data:
            entry["seen"] = claim in self.result.data.seen
            entry |= self.result._record(claim)
        if verdict == "argmaxable":
            del entry["reason"]
        if verdict == "unargmaxable":
            entry["always_loses"] = claim in self.always_loses
        if verdict == "within_rounding":
            entry |= {"can_tie": claim in self.can_tie} | evidence_json(self.witness(claim))
        if tree := self.branchings.get(claim):
            return entry | {"refutations": list(map(evidence_json, tree.pool)), "nodes": tree.nodes}
        if claim in self.trees:
            return entry | {"tree": _tree_json(self.trees[claim], self.statement.point_size)}
        return entry if verdict == "undecided" else entry | evidence_json(self.evidence(claim))

    def statement_lines(self) -> dict[str, str]:
        """The statement that the verdicts are about, in words."""
        head, statement, origin = self.head, self.statement, self.head.origin
        n, d = head.shape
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
            only_relu = not self.quantises and network.values_of(Rectifier) == list(network.units)
            unit = "ReLU unit" if only_relu else "nonlinear unit"
            sizes = (
                counted(network.inputs, "input"),
                counted(network.variables - network.inputs, unit),
            )
            lines["Network"] = "{} and {}; the hash covers every layer".format(*sizes)
            if self.quantises:
                lines["Rounding"] = "refutations allow for one step of error wherever it quantises"
        else:
            lines["Scope"] = self.head_scope
        plain = self.inquiry.plain and not statement.first_duplicate_wins
        if statement.argmin or not plain:
            lines["Question"] = self.inquiry.asks()
        everything = "all" if self.question.about_classes else f"all {count:,}"
        some = f"only {len(asked):,} of {count:,}: {shown_ranges(asked)}"
        lines[plural(self.question.noun).capitalize()] = everything if len(asked) == count else some
        if statement.of_rules:
            # Each claim has a box of its own, and users ask about rules.
            del lines["Domain"], lines["Claims"]
        if statement.margin > 0:
            lines["Margin"] = f"a win must be by more than {statement.margin!r} {self.unit}"
        elif statement.margin < 0:
            lines["Margin"] = f"losing by less than {-statement.margin!r} {self.unit} is a win"
        lines |= precision_lines(head, statement)
        if len(excluded := statement.excluded.tolist()):
            lines["Excluded"] = f"{counted(len(excluded), 'rival')}: {shown_ranges(excluded)}"
        return lines

    def statement_json(self) -> dict[str, Any]:
        statement, origin = self.statement, self.head.origin
        thresholds, keywords = self.question.thresholds, self.inquiry.keywords()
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
            **{name: keywords.get(name) for name, x in FLAGS.items() if x.kind in (int, float)},
            "precision": statement.precision and statement.precision.name,
            "rounding_error": self.rounding_error if statement.two_parts else None,
            "excluded": statement.excluded.tolist(),
            "covered": len(statement.claims),
            "checked": len(self.verdicts),
        }


def verified(certificate: CertificateLike, source: object, **keywords: Any) -> Findings:
    """How every function that takes a certificate begins. The keywords are those of `check`."""
    file, head = opened(certificate, source, keywords.get("rules"))
    return Findings(head, check(file, head, **keywords))


def unstated(findings: Findings, expected: dict[str, Any]) -> list[str]:
    """A warning if the certificate chose a statement that nobody would assume."""
    head, found = findings.head, findings.statement
    if any(value is not None for value in expected.values()):
        return []
    notes = found.differences(Request(findings.model.own_range or found.domain).draft(head))
    warning = (
        f"this is about the certificate's own statement, which is not the usual one: "
        f"{'; '.join(notes)}. Give the statement that you mean, such as --margin 0, "
        "and any other is rejected"
    )
    return [warning] if notes else []


def as_stored(statement: Statement) -> Statement:
    """The statement about margins in exact arithmetic that lies behind one about a deployment."""
    question = statement.question
    if question.every_row and not statement.precision:
        return statement
    plain = question if question.every_row else Argmax(question.n)
    return replace(statement, question=plain, precision=None)


def leaves(tree: Tree) -> int:
    return int(np.sum(tree.splits < 0))


def _tree_json(tree: Tree, inputs: int) -> dict[str, Any]:
    count, on_units = leaves(tree), int(np.sum(tree.splits >= inputs))
    return {"leaves": count, "input_splits": count - 1 - on_units, "unit_splits": on_units}


def evidence_json(item: Item) -> dict[str, Any]:
    if isinstance(item, TreeRefutation):
        return {"tree": {"leaves": leaves(item.tree)}}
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
