"""A checked result's evidence, class by class: in words, and as exact numbers."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from certify.base.head import Head
from certify.base.text import counted, shown_class, shown_ranges
from certify.kernel import exact
from certify.kernel.domains import Box, Domain
from certify.kernel.evidence import Refutation, Witness
from certify.kernel.floats import canonical_bytes
from certify.pipeline.result import Result


class Findings:
    def __init__(self, head: Head, result: Result) -> None:
        self.head, self.result = head, result
        self.statement = result.certificate.statement
        evidence = result.certificate.evidence
        self.refutations = {r.index: r for r in evidence.refutations}
        self._witnesses = {w.index: w for w in evidence.witnesses}
        self._strict = frozenset(result.always_loses)
        self.verdicts = {
            k: verdict
            for verdict in ("argmaxable", "unargmaxable", "undecided")
            for k in getattr(result, verdict)
        }

    def label(self, k: int) -> str | None:
        return self.head.labels[k] if self.head.labels else None

    def witness(self, k: int) -> Witness:
        for block in self.result.certificate.evidence.blocks:
            if len(rows := np.flatnonzero(block.classes == k)):
                return exact.block_witness(block, rows[0])
        return self._witnesses[k]

    def evidence(self, k: int) -> Witness | Refutation:
        return self.refutations.get(k) or self.witness(k)

    def fate(self, k: int) -> str:
        """What happens to an unargmaxable class."""
        if self.statement.margin:
            return f"cannot win by {self.statement.margin:g}"
        return "always loses" if k in self._strict else "never wins, may tie"

    def reason(self, k: int) -> str:
        """Why a class is unargmaxable or undecided, in a few words."""
        if self.verdicts[k] == "undecided":
            return self.result.certificate.undecided[k][:200]
        rivals = self.refutations[k].rivals
        if len(rivals) > 1:
            return f"{self.fate(k)}: buried by a mix of {counted(len(rivals), 'rival')}"
        own, other = (canonical_bytes(self.head.weights[i]) for i in (k, rivals[0]))
        relation = "same row as" if own == other else "buried by class"
        return f"{self.fate(k)}: {relation} {shown_class(self.head, rivals[0])}"

    def entry(self, k: int) -> dict[str, Any]:
        """The verdict and its exact evidence, for JSON."""
        entry: dict[str, Any] = {"class": k, "label": self.label(k), "verdict": self.verdicts[k]}
        if entry["verdict"] == "argmaxable":
            return entry | evidence_json(self.witness(k))
        entry["reason"] = self.reason(k)
        if entry["verdict"] == "undecided":
            return entry
        return entry | {"always_loses": k in self._strict} | evidence_json(self.refutations[k])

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
        elif head.own_range is not None:
            domain += " (not the model's own range)"
        asked = sorted(self.verdicts)
        lines = {
            "Head": name,
            "Size": f"{counted(n, 'class')} by {counted(d, 'feature')}, sha256 {head.sha256[:16]}",
            "Domain": domain,
            "Classes": "all"
            if len(asked) == n
            else f"only {len(asked):,} of {n:,}: {shown_ranges(asked)}",
        }
        if statement.margin:
            lines["Margin"] = f"a win must be by more than {statement.margin!r} {logits(head)}"
        if len(excluded := statement.excluded.tolist()):
            lines["Excluded"] = f"{counted(len(excluded), 'rival')}: {shown_ranges(excluded)}"
        return lines

    def statement_json(self) -> dict[str, Any]:
        statement, origin = self.statement, self.head.origin
        return {
            "source": origin.name,
            "revision": origin.revision,
            "sha256": statement.sha256,
            "shape": list(statement.shape),
            "domain": domain_json(statement.domain),
            "own_range": self.result.own_range,
            "scale": statement.scale,
            "margin": statement.margin,
            "excluded": statement.excluded.tolist(),
            "covered": len(statement.classes),
            "checked": len(self.verdicts),
        }


def logits(head: Head) -> str:
    """The unit of margins."""
    return "logits" if head.soft_cap is None else "logits, before the soft cap"


def evidence_json(item: Witness | Refutation) -> dict[str, Any]:
    if isinstance(item, Witness):
        return {"point": [exact_text(Fraction(p, item.denominator)) for p in item.numerators]}
    pairs = zip(item.rivals, item.weights, strict=True)
    return {"rivals": {str(i): exact_text(Fraction(weight)) for i, weight in pairs}}


def exact_text(number: Fraction) -> str:
    """`p` or `p/q`. Decimal has no limit on digits, where `str(int)` stops at 4,300."""
    parts = [number.numerator] + ([number.denominator] if number.denominator > 1 else [])
    return "/".join(f"{Decimal(part):f}" for part in parts)


def domain_json(domain: Domain) -> dict[str, Any]:
    """A box's infinite ends are null, and ends that all features share are given once."""
    described: dict[str, Any] = {"kind": domain.kind, "text": str(domain)}
    for name, array in domain.arrays().items():
        values = [x if np.isfinite(x) else None for x in array.tolist()]
        if isinstance(domain, Box) or name == "radius":
            described[name] = values[0] if len(set(values)) == 1 else values
    return described


def shares(refutation: Refutation) -> list[tuple[int, float]]:
    """Each rival with its share of the weight, the largest first."""
    total = sum(refutation.weights)
    pairs = zip(refutation.rivals, refutation.weights, strict=True)
    return sorted(((i, weight / total) for i, weight in pairs), key=lambda pair: -pair[1])
