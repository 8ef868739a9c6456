"""What the findings have in common, and which of the usual causes show. Most are only hints."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from certify.audit.findings import Findings
from certify.audit.network_causes import buried_by
from certify.kernel.floats import widen
from certify.questions.inquiry import ReportGoal
from certify.reporting.names import MOST_ROWS, Names, Parts
from certify.text import counted

# Rows are near copies if they differ by less than this share of a usual distance between rows.
# They are average if they lie within the second share of it from the mean row.
NEAR, CENTRAL = 0.05, 0.1
SAMPLED_ROWS = 512
# A summary leaves out a trait that less than this share of the findings have.
COMMON = 0.1
# A head is narrow with at most this many features, and this many outputs for each.
NARROW, CROWDED = 128, 2
_NARROW_TYPE = re.compile(r"(?i)^(u?int[248]|[iu]8|(f|float)[48](_.*)?|[it]?q\d.*|mxfp.*)$")


@dataclass(frozen=True)
class Cause:
    name: str
    how: str
    remedy: str
    # What points to it in this model, if anything does.
    sign: str | None
    is_looked_for: bool = True


@dataclass(frozen=True)
class Traits:
    """The findings that show each trait."""

    copies: frozenset[int] = frozenset()
    near_copies: frozenset[int] = frozenset()
    average: frozenset[int] = frozenset()
    zero_rows: frozenset[int] = frozenset()
    low_bias: frozenset[int] = frozenset()
    spare: frozenset[int] = frozenset()
    blank: frozenset[int] = frozenset()
    # Those that the head alone could let win. Its rows are not to blame, so they show no other.
    earlier_layers: frozenset[int] = frozenset()


@np.errstate(all="ignore")
def traits_of(findings: Findings, duplicates: list[list[int]]) -> Traits:
    head, dead = findings.head, findings.found
    causes = buried_by(findings, dead[:MOST_ROWS]) if findings.model.network else {}
    earlier_layers = frozenset(k for k in causes if causes[k] == "layers")
    if not findings.question.about_classes:
        return Traits(earlier_layers=earlier_layers)
    dead = tuple(k for k in dead if k not in earlier_layers)
    sample = widen(head.weights[:: max(1, head.shape[0] // SAMPLED_ROWS)])
    usual = np.median(np.linalg.norm(sample - np.roll(sample, len(sample) // 2, axis=0), axis=1))
    bias = -head.bias if findings.statement.argmin else head.bias
    copies = frozenset(dead).intersection(k for group in duplicates for k in group)
    near_copies, average, low_bias = set(), set(), set()
    mean = sample.mean(axis=0)
    for k in dead:
        refutation = findings.refutations[k]
        rival = refutation.rows[refutation.weights.index(max(refutation.weights))]
        difference = widen(head.weights[k]) - widen(head.weights[rival])
        if k not in copies and np.linalg.norm(difference) < NEAR * usual:
            near_copies.add(k)
        if np.linalg.norm(head.weights[k] - mean) < CENTRAL * usual:
            average.add(k)
        if bias[k] < bias[list(refutation.rows)].min():
            low_bias.add(k)
    first_spare, labels = head.origin.first_padding_row or head.shape[0], head.labels
    return Traits(
        copies=copies,
        near_copies=frozenset(near_copies),
        average=frozenset(average),
        zero_rows=frozenset(k for k in dead if not head.weights[k].any()),
        low_bias=frozenset(low_bias),
        spare=frozenset(k for k in dead if k >= first_spare),
        blank=frozenset(k for k in dead if labels and labels[k].isspace()),
        earlier_layers=earlier_layers,
    )


def in_common(findings: Findings, traits: Traits, names: Names) -> tuple[str, Parts]:
    """A sentence of ours, and the name of a class to end it with, if it has one."""
    dead, question, goal = findings.found, findings.question, findings.goal
    if sentence := findings.inquiry.in_common(dead):
        return sentence, []
    if not question.about_classes:
        return _shared_conflict(findings, names)
    worse = "higher" if findings.statement.argmin else "lower"
    phrases = [
        (traits.earlier_layers, "get held back by the earlier layers, and not by the last one"),
        (traits.copies, f"have exactly the same weights as another {goal.noun}"),
        (traits.near_copies, f"have nearly the same weights as another {goal.noun}"),
        (
            traits.average - traits.zero_rows,
            "have about average weights, with nothing to stand out by",
        ),
        (traits.zero_rows, "have only zeros for weights"),
        (traits.blank, "stand for nothing but spaces and line breaks"),
        (traits.spare, "stand for no text at all"),
        (traits.low_bias, f"have a {worse} bias than the ones that win instead"),
    ]
    others = frozenset(dead).difference(*(members for members, _ in phrases))
    phrases.append((others, f"get crowded out by other {goal.nouns}, for no reason that shows"))
    counts = sorted(((len(members), text) for members, text in phrases), key=lambda x: -x[0])
    facts = [fact for fact in counts[:3] if fact[0] >= COMMON * len(dead)]
    return _in_sentences(facts, len(dead), goal), []


def usual_causes(findings: Findings, traits: Traits) -> list[Cause]:
    """Those that show in this model come first."""
    head, goal = findings.head, findings.goal
    n, d = head.shape
    untrained = len(
        traits.copies | traits.near_copies | traits.average | traits.zero_rows | traits.spare
    )
    quantised = (head.graph and head.graph.quantised) or _NARROW_TYPE.match(head.origin.dtype or "")
    # With more outputs than features, some combinations of them are always impossible.
    by_class = findings.question.about_classes
    narrow = d <= NARROW and n >= CROWDED * d if by_class else n > d
    narrow = narrow and not findings.inquiry.one_row
    causes = [
        Cause(
            "Untrained rows",
            "An output that is rare or absent in the training data hardly learns, and such "
            "outputs end up with nearly the same weights.",
            "If the output is needed, add examples of it and train again. If it is not, remove "
            "it, or accept the finding.",
            f"{counted(untrained, goal.noun)} with copied, nearly copied, average or empty weights"
            if untrained
            else None,
            is_looked_for=by_class,
        ),
        Cause(
            "A narrow bottleneck",
            "With few features, there is no room for every output, or every combination of "
            "outputs, to stand out.",
            "Give the last layer more features and train again.",
            f"{counted(n, 'output')} share {counted(d, 'feature')}" if narrow else None,
        ),
        Cause(
            "Quantising",
            "Outputs that were close become equal, or change places.",
            "Keep the last layer in a wider number type, and compare with the original model.",
            "the weights are stored in few bits" if quantised else None,
        ),
    ]
    if traits.low_bias or findings.question.thresholds is not None:
        sign = f"{counted(len(traits.low_bias), goal.noun)} with a worse bias than the rivals have"
        causes.append(
            Cause(
                "A lopsided bias",
                "Training on unbalanced data can give an output a handicap that it never makes up.",
                "Rebalance the training data, or adjust the bias or the threshold.",
                sign if traits.low_bias else None,
                is_looked_for=by_class,
            )
        )
    if findings.model.network:
        causes.append(
            Cause(
                "The earlier layers",
                "They may never produce the features that an output needs, for instance because "
                "some of their units are always off.",
                "Train again, and see that inputs are scaled as they were in training.",
                f"the last layer alone could let {counted(held_back, goal.noun)} {goal.verb}"
                if (held_back := len(traits.earlier_layers))
                else None,
            )
        )
    if len(traits.earlier_layers) == len(findings.found) > 0:
        return causes[-1:]
    return sorted(causes, key=lambda cause: cause.sign is None and cause.is_looked_for)


def _shared_conflict(findings: Findings, names: Names) -> tuple[str, Parts]:
    dead, question, times = findings.found, findings.question, Counter[int]()
    for claim in dead:
        sides = np.unique(question.sides(claim, np.array(findings.refutations[claim].rows)))
        times.update(sides[sides < question.n].tolist())
    [(k, count)] = times.most_common(1)
    sentence = f"{'It' if len(dead) == 1 else 'Each'} asks for scores that contradict one another."
    if count == 1:
        return sentence, []
    return f"{sentence} {count:,} of these contradictions involve ", [*names.of_class(k), "."]


def _in_sentences(facts: list[tuple[int, str]], total: int, goal: ReportGoal) -> str:
    """Each fact is a count, and a phrase that begins with a verb in the plural."""
    sentences: list[str] = []
    for count, phrase in facts:
        verb, rest = phrase.split(" ", 1)
        if count == 1:
            verb = "has" if verb == "have" else f"{verb}s"
        if total == 1:
            subject = "It" if sentences else f"The affected {goal.noun}"
        else:
            some = {1: "One", total: "All"}.get(count, f"{count:,}")
            whole = "of them" if sentences else f"of the {total:,} affected {goal.nouns}"
            subject = f"{some} {whole}".replace("All of the ", "All ")
        sentences.append(f"{subject} {verb} {rest}.")
    return " ".join(sentences)
