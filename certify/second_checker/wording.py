"""The statement in words."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import groupby
from typing import Any

from .domains import Domain
from .exports import Exported
from .head import Head
from .network import ROUND
from .questions import WITH_LISTS, WITH_THRESHOLDS, Question
from .rulebook import RULE_HOLDS
from .statement import Statement
from .verdicts import form

WHOLE_MODEL = "for the whole model within the input bounds"
LAST_LAYER = "for the last layer alone"
SCOPES = {
    WHOLE_MODEL: "every layer, for the inputs that the domain names and no others",
    LAST_LAYER: (
        "the last layer alone. What is possible there needs features that the earlier layers may "
        "never produce. What is impossible there is ruled out for features in the domain"
    ),
}


def one_or_all(values: list[float]) -> float | list[float]:
    return values[0] if len(set(values)) == 1 else values


def as_ranges(numbers: Iterable[int]) -> str:
    """As --classes takes them."""
    places = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = ([k for _, k in run] for _, run in places)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def class_list(text: str) -> set[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        ends = [int(end) for end in part.split("-", 1)]
        form(0 <= ends[0] <= ends[-1] < 2**25, "bad range")
        chosen.update(range(ends[0], ends[-1] + 1))
    return chosen


def printable(text: str) -> str:
    """Users' text, with nothing that a terminal would act on."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in text)


def rule_lines(rules: list[dict[str, Any]]) -> Iterator[str]:
    for rule in rules:
        counts = ", ".join(f"{n} {x}" for x, n in sorted(Counter(rule.get("rows", ())).items()))
        rows = f"; rows: {counts.replace(RULE_HOLDS, 'stable')}" if counts else ""
        yield printable(f"{rule['verdict']:<10}  {rule['name']}  ({WHOLE_MODEL})")
        yield printable(f"{'':<10}  {rule['words']}{rows}")


def scope_of(statement: Statement) -> str:
    return WHOLE_MODEL if statement.domain.kind == "inputs" else LAST_LAYER


def describe_domain(domain: Domain, exported: Exported | None, about_rules: bool) -> str:
    if exported:
        network, _, layers = exported
        least, most = (one_or_all(list(map(float, x))) for x in (domain.lower, domain.upper))
        way = f"{len(network.steps)} steps" if layers is None else f"{layers} layers"
        # Nothing holds the box of a certificate for rules to anything.
        box = "in the rules' ranges" if about_rules else f"from {least} to {most}"
        return f"{network.inputs} inputs {box}, through {way}, which the hash covers"
    if domain.kind == "box":
        lower = [-math.inf if a is None else float(a) for a, _ in domain.box]
        upper = [math.inf if b is None else float(b) for _, b in domain.box]
        return f"box from {one_or_all(lower)} to {one_or_all(upper)}"
    radius = "" if domain.radius is None else f"radius {float(domain.radius)}"
    if domain.kind == "ball":
        return f"ball of {radius}"
    layer = f"range of the {domain.kind} layer that came with the head"
    return f"{layer}, but with {radius}" if radius else layer


def describe_question(question: Question) -> dict[str, str]:
    n, words = question.n, {"question": question.kind}
    if question.kind == "each-label":
        words["claims"] = f"i says that label i can be on, and {n} + i that it can be off"
    if question.kind in WITH_LISTS:
        words["claims"] = "; ".join(f"{k} is {members}" for k, members in enumerate(question.lists))
    if question.kind in WITH_THRESHOLDS:
        words["logit thresholds"] = str(one_or_all([float(t) for t in question.thresholds]))
    if question.kind == "rules":
        words["claims"] = f"each says that an input breaks a rule; digest {question.digest.hex()}"
    if question.kind == "top-k":
        words["claims"] = f"k says that class k can be among the top {question.top}"
    if question.kind == "probability":
        words["claims"] = f"k says that class k can get more than {float(question.probability)}"
        words["temperature"] = str(float(question.temperature))
    if question.argmin:
        words["argmin"] = "the logits are negated, so the lowest wins"
    if question.duplicates:
        words["duplicates"] = "a later twin is no rival"
    return words


def describe_precision(statement: Statement, head: Head, error: Fraction | None) -> dict[str, str]:
    if error is None and statement.has_second_part:
        return {"precision": str(statement.precision)}
    if error is None:
        noisy = statement.precision or (head.network and head.network.has(ROUND))
        name, cause = ("precision", "fp32") if statement.precision else ("noise", "quantised")
        scope = "refutations allow for every step's noise, and witnesses are of the ideal function"
        exact = {"arithmetic": "exact, so a device's rounding may turn a near tie"}
        return {name: f"{cause}: {scope}"} if noisy else exact
    words = {
        "precision": f"{statement.precision}, in which a row moves by less than {float(error)}"
    }
    if not statement.each_gap and any(head.bias.values()):
        words["warning"] = (
            "this file of format 2 does not cover a sum that is rounded before its bias is added, "
            "as torch.nn.Linear may do; prove again to cover that"
        )
    return words


def describe(
    statement: Statement, head: Head, chosen: set[int], largest_error: Fraction | None
) -> dict[str, str]:
    """The whole statement in words. It holds no free text from the certificate."""
    question, covered = statement.question, statement.covered
    return {
        "head": f"{statement.n} classes by {statement.d} features, sha256 {statement.sha256}",
        "scope": SCOPES[scope_of(statement)],
        **describe_question(question),
        "domain": describe_domain(statement.domain, head.exported, question.kind == "rules"),
        "scale": str(float(statement.scale)),
        "margin": str(float(statement.margin)),
        **describe_precision(statement, head, largest_error),
        "excluded as rivals": str(sorted(question.excluded) or "none"),
        "classes": f"{len(covered)} of {question.claim_count} covered, {len(chosen)} checked",
        "covered": as_ranges(covered),
        "checked": as_ranges(chosen),
    }
