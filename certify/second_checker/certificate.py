"""A whole certificate: its form, rules 1 to 3, and the rule for each kind of evidence.

Each kind has a reader, which holds its arrays to their form and pairs each claim with its item; a
rule, which turns the chosen claims' items into verdicts; and a guess at the work for one item.
EVIDENCE lists them.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from .combinations import combination_rule, combination_work, read_refutations
from .decoding import branching_rule, branching_work, entropy_rule, read_branchings, read_entropies
from .domains import NORMS, Domain
from .files import Arrays, Source
from .head import Choices, Head
from .points import point_rule, read_witnesses, witness_work
from .precision import WORK_PER_WEIGHT, rounding_of
from .progress import WORK_PER_ENTRY, Progress
from .rulebook import Rulebook, RuleFile
from .spans import read_spans, span_work, spanning_rule
from .splitting import split_rule, tree_work
from .statement import Statement
from .toml_rules import TomlRules
from .traits import Traits
from .trees import read_trees
from .verdicts import (
    ALWAYS_LOSES,
    HOLDS,
    MAY_TIE,
    UNDECIDED,
    WITHIN_ROUNDING,
    WRONG_KIND,
    form,
    rule,
)
from .vnnlib import VNNLIB_ENDINGS, read_vnnlib
from .wording import describe, printable


def read_undecided(arrays: Arrays, statement: Statement) -> list[tuple[int, int]]:
    claims = arrays.indices("undecided.classes")
    positions = arrays.indices("undecided.reasons", len(claims))
    reasons = statement.manifest["reasons"]
    form(all(0 <= i < len(reasons) for i in positions), "an undecided class has no reason")
    return list(zip(claims, positions, strict=True))


def no_rule(
    statement: Statement, head: Head, reasons: dict[int, int], progress: Progress
) -> dict[int, str]:
    return dict.fromkeys(reasons, UNDECIDED)


Reader = Callable[[Arrays, Statement], list[tuple[int, Any]]]
Work = Callable[[Statement, Head, Any], int]


class Kind(NamedTuple):
    rule: Callable[[Statement, Head, dict[int, Any], Progress], dict[int, str]]
    work: Work


def each(verdict: Callable[[Statement, Head, int, Any], str], work: Work) -> Kind:
    """A kind whose rule takes one claim at a time."""

    def all_of(
        statement: Statement, head: Head, items: dict[int, Any], progress: Progress
    ) -> dict[int, str]:
        verdicts = {}
        for k, item in items.items():
            verdicts[k] = verdict(statement, head, k, item)
            progress.advance(work(statement, head, item))
        return verdicts

    return Kind(all_of, work)


REFUTATIONS: dict[Reader, Kind] = {
    read_refutations: each(combination_rule, combination_work),
    read_spans: each(spanning_rule, span_work),
    read_trees: Kind(split_rule, tree_work),
    read_branchings: each(branching_rule, branching_work),
    read_entropies: each(entropy_rule, combination_work),
}
DECIDING = REFUTATIONS | {read_witnesses: Kind(point_rule, witness_work)}
EVIDENCE = DECIDING | {read_undecided: Kind(no_rule, lambda statement, head, item: 0)}

Part = dict[Reader, list[tuple[int, Any]]]  # What each reader found.


class Certificate:
    """A file of the right form. None of its claims is checked yet."""

    def __init__(self, source: Source) -> None:
        arrays = Arrays(source)
        self.statement = statement = Statement(arrays)
        self.first: Part = {read: read(arrays, statement) for read in EVIDENCE}
        self.second: Part = {}
        if statement.has_second_part and all(name.startswith("second.") for name in arrays.unread):
            arrays.unread = {name.removeprefix("second."): x for name, x in arrays.unread.items()}
            self.second = {read: read(arrays, statement) for read in DECIDING}
        form(not arrays.unread, f"unknown arrays: {sorted(arrays.unread)[:3]}")


def head_rule(statement: Statement, head: Head, progress: Progress) -> None:
    """Rule 1."""
    if statement.domain.kind == "inputs":
        fits = head.network and head.network.inputs == statement.domain.dimension
        rule(fits, 1, "the model is not a network with these inputs")
    same_shape = (statement.n, statement.d) == (head.n, head.d)
    rule(
        same_shape and statement.sha256 == head.sha256(progress),
        1,
        "the certificate is about another head",
    )
    rule([statement.scale] == head.scale, 1, "the certificate has another logit scale; see --scale")


def norm_rule(domain: Domain, head: Head) -> None:
    """Rule 2."""
    if domain.kind in NORMS:
        same = (domain.kind, domain.gain, domain.shift) == (head.norm, head.gain, head.shift)
        rule(same, 2, "the certificate is about another norm layer; see --norm-kind")


def rulebook_rule(statement: Statement, head: Head, model: Source, file: RuleFile) -> Rulebook:
    """Q1."""
    question, traits = statement.question, Traits(model, head.n)
    rule(question.kind == "rules", "Q1", "the certificate is not about rules")
    if file.name.lower().endswith(VNNLIB_ENDINGS):
        book = read_vnnlib(file, head, traits)
    else:
        book = TomlRules(file, head, traits).read()
    same = (book.digest(), len(book.claims)) == (question.digest, question.claim_count)
    rule(same, "Q1", "the certificate is about other rules, tables, labels or names")
    rule(statement.precision or not book.needs_float32, "Q1", "float32 needs the precision fp32")
    return book


def only_trees_rule(part: Part, chosen: set[int]) -> None:
    """Q3."""
    for k in (k for read in REFUTATIONS if read is not read_trees for k, _ in part[read]):
        rule(k not in chosen, "Q3", f"class {k}: {WRONG_KIND}")


def list_once(part: Part, claims: list[int]) -> None:
    listed = Counter(k for items in part.values() for k, _ in items)
    for k in claims:
        times = listed.pop(k, 0)
        rule(times == 1, 3, f"class {k} is listed {times} times")
    rule(not listed, 3, f"class {min(listed, default=None)} is listed but not covered")


def coverage_rule(cert: Certificate, chosen: set[int]) -> None:
    """Rule 3."""
    list_once(cert.first, cert.statement.covered)
    if cert.statement.has_second_part:
        list_once(cert.second, [k for read in REFUTATIONS for k, _ in cert.first[read]])
    uncovered = chosen.difference(cert.statement.covered)
    rule(not uncovered, 3, f"class {min(uncovered, default=None)} is not covered")


def work_for(cert: Certificate, head: Head, chosen: set[int]) -> int:
    rounding = 2 * WORK_PER_WEIGHT if cert.statement.has_second_part else 0
    work = (WORK_PER_ENTRY + rounding) * head.n * head.d
    for read, items in [*cert.first.items(), *cert.second.items()]:
        work += sum(EVIDENCE[read].work(cert.statement, head, x) for k, x in items if k in chosen)
    return work


def judge(
    part: Part, statement: Statement, head: Head, chosen: set[int], progress: Progress
) -> dict[int, str]:
    verdicts: dict[int, str] = {}
    for read, items in part.items():
        wanted = {k: item for k, item in items if k in chosen}
        verdicts |= EVIDENCE[read].rule(statement, head, wanted, progress)
    return verdicts


class Inspection:
    """A certificate that is about this model and these rules. Its evidence is not judged yet.

    Raises Rejected if a rule is broken. Any other exception means that a file cannot be read.
    """

    def __init__(
        self,
        certificate: Source,
        model: Source,
        choices: Choices | None = None,
        classes: Iterable[int] | None = None,
        progress_to: TextIO | None = None,
        rules: RuleFile | None = None,
    ) -> None:
        self.cert = cert = Certificate(certificate)
        self.statement = statement = cert.statement
        about_rules = statement.question.kind == "rules"
        form(rules or not about_rules, "it is about rules: give them with --rules")
        whole_network = statement.domain.kind == "inputs"
        self.head = head = Head(model, choices or Choices(), whole_network)
        self.chosen = chosen = set(statement.covered if classes is None else classes)
        self.progress = Progress(progress_to)
        self.progress.plan(work_for(cert, head, chosen))
        head_rule(statement, head, self.progress)
        norm_rule(statement.domain, head)
        coverage_rule(cert, chosen)
        if rules:
            statement.question.rulebook = rulebook_rule(statement, head, model, rules)
            only_trees_rule(cert.first, chosen)

    def verdicts(self) -> tuple[dict[int, str], Fraction | None]:
        """By claim; and with a precision for a head, the largest E."""
        cert, head, chosen, progress = self.cert, self.head, self.chosen, self.progress
        lowered = raised = statement = self.statement
        largest_error = None
        if statement.precision and head.network:
            head, lowered = head.left_by_float32(), statement.without_scale()
        if statement.has_second_part:
            head, error, largest_error = rounding_of(statement, head, progress)
            lowered, raised = (statement.with_rows_moved(sign, error) for sign in (-1, 1))
        verdicts = judge(cert.first, lowered, head, chosen, progress)
        for k, verdict in judge(cert.second, raised, head, chosen, progress).items():
            verdicts[k] = WITHIN_ROUNDING if verdict == HOLDS else verdict
        return verdicts, largest_error

    def report(self, verdicts: dict[int, str], largest_error: Fraction | None) -> dict[str, Any]:
        def having(*wanted: str) -> list[int]:
            return [k for k in sorted(verdicts) if verdicts[k] in wanted]

        statement, book = self.statement, self.statement.question.rulebook
        words = describe(statement, self.head, self.chosen, largest_error)
        if book and book.assumed:
            words["assumed"] = printable("; ".join(book.assumed))
        return {
            "statement": words,
            "argmaxable": len(having(HOLDS)),
            "unargmaxable": having(ALWAYS_LOSES, MAY_TIE),
            "always_loses": having(ALWAYS_LOSES),
            "undecided": having(UNDECIDED),
            **({"within_rounding": having(WITHIN_ROUNDING)} if statement.precision else {}),
            **({"rules": book.judged(verdicts)} if book else {}),
        }


def check(
    certificate: Source,
    model: Source,
    choices: Choices | None = None,
    classes: Iterable[int] | None = None,
    progress_to: TextIO | None = None,
    rules: Path | None = None,
) -> dict[str, Any]:
    """The document that --json prints for a valid certificate. It raises as an Inspection does."""
    file = RuleFile.at(rules) if rules else None
    inspection = Inspection(certificate, model, choices, classes, progress_to, file)
    return inspection.report(*inspection.verdicts())
