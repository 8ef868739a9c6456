"""What each question asks of a claim, in everyday words."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal

from certify.audit.findings import Findings
from certify.kernel.decoders import Probability, TopK
from certify.kernel.questions import Argmax, EachLabel, LabelSets, Rankings, TopSets
from certify.text import plural


@dataclass(frozen=True, kw_only=True)
class Goal:
    # The word for a claim.
    noun: str
    # Each completes "can never": in the verdict, where "its" is the model's, and in short.
    in_full: str
    verb: str
    # What it takes, in a sentence or two.
    meaning: str
    # What a finding does not rule out.
    caveat: str

    @property
    def nouns(self) -> str:
        return plural(self.noun)


def goal_of(findings: Findings) -> Goal:
    goal, margin = _GOALS[findings.question.kind](findings), findings.statement.margin
    if not margin:
        return goal
    amount = f"{abs(margin):g}"
    logits = f"{amount} logit{'s' * (amount != '1')}"
    if margin > 0:
        in_full = f"{goal.in_full} with a lead of more than {amount} in score"
        verb = f"{goal.verb} by more than {amount}"
        meaning = f"Here each comparison must be won by more than {logits}."
        caveat = f"A listed {goal.noun} may still {goal.verb}, with a lead of {amount} or less."
        goal = replace(goal, caveat=caveat)
    else:
        in_full = f"{goal.in_full}, given {amount} of slack in the scores"
        verb = f"{goal.verb} with {amount} of slack"
        meaning = f"Here a comparison that is lost by less than {logits} counts as won."
    return replace(goal, in_full=in_full, verb=verb, meaning=f"{goal.meaning} {meaning}")


def _output(findings: Findings) -> str:
    return "token" if findings.head.origin.vocabulary else "class"


def _scores(findings: Findings) -> str:
    return "lowest" if findings.statement.argmin else "highest"


def _argmax(findings: Findings) -> Goal:
    noun, head, statement = _output(findings), findings.head, findings.statement
    predicts = not head.multi_label and (statement.argmin or not head.argmin)
    in_full = "be its top prediction" if predicts else "have the highest score"
    ties = "A tie is no win."
    if statement.first_duplicate_wins:
        ties = f"Of identical {plural(noun)} the first one wins, and any other tie is no win."
    return Goal(
        noun=noun,
        in_full="have the lowest score" if statement.argmin else in_full,
        verb="win",
        meaning=f"The model gives each {noun} a score, and here the {_scores(findings)} one wins. "
        + ties * (statement.margin >= 0),
        caveat=f"A listed {noun} may still be drawn where the output is sampled at random, or "
        "be offered as a runner-up.",
    )


def _top_k(findings: Findings) -> Goal:
    assert isinstance(findings.question, TopK)
    noun, k = _output(findings), findings.question.k
    return Goal(
        noun=noun,
        in_full=f"be among its {k:,} {_scores(findings)} scores",
        verb=f"reach the top {k:,}",
        meaning=f"The model gives each {noun} a score. One is in the top {k:,} if it beats all "
        f"the others but at most {k - 1:,}.",
        caveat=f"A listed {noun} can still be drawn by a sampler that keeps more than {k:,} "
        "candidates, or that breaks a tie for the last place in its favour.",
    )


def _probability(findings: Findings) -> Goal:
    assert isinstance(findings.question, Probability)
    noun, question = _output(findings), findings.question
    percent = f"{100 * Decimal(repr(question.probability)):f}"
    percent = (percent.rstrip("0").rstrip(".") if "." in percent else percent) + "%"
    negated = " of the negated scores" * findings.statement.argmin
    return Goal(
        noun=noun,
        in_full=f"get a probability above {percent}",
        verb=f"exceed {percent}",
        meaning=f"The model gives each {noun} a score. Its probability is the softmax{negated}, "
        f"at a temperature of {question.temperature:g}.",
        caveat=f"A listed {noun} can still be drawn at random, and may even be the top "
        f"prediction, with a probability of {percent} or less. Another temperature gives other "
        "answers.",
    )


_ON_OR_OFF = "The model gives each label a score, and the label is on if that is above a threshold."


def _each_label(findings: Findings) -> Goal:
    return Goal(
        noun="label state",
        in_full="occur",
        verb="occur",
        meaning=f"{_ON_OR_OFF} Each label has two states, on and off.",
        caveat="Each label was examined alone. Labels that can each be on may still be "
        "impossible together.",
    )


def _label_sets(findings: Findings) -> Goal:
    return Goal(
        noun="label set",
        in_full="be this model's output",
        verb="occur",
        meaning=f"{_ON_OR_OFF} A set occurs if its labels are on and all others are off. "
        "The sets are numbered from 0, in the order in which they were given.",
        caveat="A label of an impossible set may still be on in other combinations. Sets that "
        "were not asked about were not examined.",
    )


def _top_sets(findings: Findings) -> Goal:
    return Goal(
        noun="top set",
        in_full=f"have this model's {_scores(findings)} scores",
        verb="occur",
        meaning=f"A top set is a group of classes. It occurs if they have the {_scores(findings)} "
        "scores, in any order. The sets are numbered from 0, as they were given.",
        caveat="A class of an impossible set may still win alone, or be in another top set. "
        "Sets that were not asked about were not examined.",
    )


def _rankings(findings: Findings) -> Goal:
    return Goal(
        noun="ranking",
        in_full="be this model's order of preference",
        verb="occur",
        meaning=f"A ranking is a list of classes. It occurs if they have the {_scores(findings)} "
        "scores, in that order. The rankings are numbered from 0, as they were given.",
        caveat="The classes of an impossible ranking may still lead in another order. Rankings "
        "that were not asked about were not examined.",
    )


_GOALS: dict[str, Callable[[Findings], Goal]] = {
    Argmax.kind: _argmax,
    TopK.kind: _top_k,
    Probability.kind: _probability,
    EachLabel.kind: _each_label,
    LabelSets.kind: _label_sets,
    TopSets.kind: _top_sets,
    Rankings.kind: _rankings,
}
