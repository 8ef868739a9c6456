"""Runs witnesses in the model's own runtime. This is no part of a verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certify.kernel.errors import require
from certify.kernel.floats import Floats, Mask, row_slices
from certify.kernel.problem import Problem
from certify.kernel.requirements import Breach, Number
from certify.kernel.rules.point import Witness
from certify.kernel.statement import Statement
from certify.model import operators as ops
from certify.model.head import Head
from certify.model.whole import model_for
from certify.sources.guards import first_line, listed
from certify.sources.rules.book import RuleBook
from certify.text import counted, shown_class, shown_ranges

# A runtime may keep every activation of a batch, so it gets only so many inputs at a time.
INPUTS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Replay:
    # Whether the claim holds in the runtime too; None if it could not be asked.
    confirmed: bool | None
    note: str


def replayed(head: Head, statement: Statement, witnesses: Sequence[Witness]) -> dict[int, Replay]:
    """By claim. A replay is about the order of the scores, and takes no account of a margin."""
    if not witnesses:
        return {}
    try:
        _require_replayable(head, statement)
        outputs = _outputs(head, witnesses)
    except Exception as error:  # The model's own code ran.
        return {x.claim: Replay(None, f"not replayed: {first_line(error)}") for x in witnesses}
    problem = Problem(model_for(head, statement.domain), statement)
    return {x.claim: _judged(head, problem, x, y) for x, y in zip(witnesses, outputs, strict=True)}


def _judged(head: Head, problem: Problem, witness: Witness, output: Floats) -> Replay:
    assert head.graph and head.graph.runtime
    runtime, book = head.graph.runtime.name, problem.question
    if head.graph.integers and any(p % witness.denominator for p in witness.numerators):
        return Replay(False, "it does not replay: the model takes whole numbers, and these are not")
    if isinstance(book, RuleBook) and not book.notes.about_predictions:
        return _on_raw_output(book, witness, output, runtime)
    chosen = _predicted(head, output)
    if isinstance(book, RuleBook):
        confirmed = _breaks(head, book.breaches[witness.claim], witness, chosen)
    else:
        confirmed = _holds(head, problem, witness.claim, output)
    names = listed([shown_class(head, k) for k in np.flatnonzero(chosen).tolist()], 10)
    note = f"{runtime} predicts {f'class {names}' if chosen.any() else 'no label'}"
    if not confirmed:
        note = f"it does not replay: {note}, as the scores tie here or are within its rounding"
    return Replay(confirmed, note)


def summary(head: Head, replays: Mapping[int, Replay]) -> str:
    """Of at least one replay."""
    outcomes = [replay.confirmed for replay in replays.values()]
    if None in outcomes:
        return next(replay.note for replay in replays.values() if replay.confirmed is None)
    assert head.graph and head.graph.runtime
    name = head.graph.runtime.name
    return f"{name} confirms {outcomes.count(True):,} of {len(outcomes):,} winning inputs"


def failures_in_words(statement: Statement, replays: Mapping[int, Replay]) -> list[str]:
    """One warning or none."""
    if not (failed := sorted(k for k, replay in replays.items() if replay.confirmed is False)):
        return []
    noun = statement.question.noun
    return [
        f"for {counted(len(failed), noun)} ({shown_ranges(failed)}), an input was found only in "
        f"exact arithmetic; at that of {noun} {failed[0]}, {replays[failed[0]].note}"
    ]


def _require_replayable(head: Head, statement: Statement) -> None:
    require(head.graph and head.graph.runtime, "no runtime is at hand")
    require("bias" not in head.origin.options, "the model was given another bias")
    require(statement.margin >= 0, "with a negative margin, a witness need not win")
    shown = statement.of_rules or _shows(head, statement)
    require(shown, "the model's output does not show what was asked")


def _shows(head: Head, statement: Statement) -> bool:
    assert head.graph
    question = statement.question
    if question.thresholds is not None:
        curves = {x.function for x in head.graph.after_head if isinstance(x, ops.Activation)}
        is_own = (question.thresholds == head.origin.logit_threshold).all()
        return bool(head.multi_label and is_own and curves <= {"sigmoid"})
    if _tail_has(head, ops.Pick):
        is_own = statement.argmin == head.argmin and not len(statement.excluded)
        return question.about_classes and is_own
    return not _tail_has(head, ops.Threshold)


def _tail_has(head: Head, kind: type[ops.Operator]) -> bool:
    assert head.graph
    return any(isinstance(layer, kind) for layer in head.graph.after_head)


def _outputs(head: Head, witnesses: Sequence[Witness]) -> Floats:
    """One number for each class. A decision counts as 1 for the class that it names."""
    assert head.graph
    batches = []
    for part in row_slices(len(witnesses), len(witnesses[0].numerators), INPUTS_AT_ONCE):
        points = np.array([[p / x.denominator for p in x.numerators] for x in witnesses[part]])
        batches.append(head.graph.run(points).reshape(len(points), -1))
    outputs, count = np.concatenate(batches), head.shape[0]
    if _tail_has(head, ops.Pick):
        outputs = (outputs == np.arange(count)) * (-1.0 if head.argmin else 1.0)
    require(outputs.shape[1] == count, "the model does not put out one score for each class")
    return outputs


def _predicted(head: Head, output: Floats) -> Mask:
    """From whatever the model puts out: decisions, probabilities or scores."""
    assert head.graph
    if not head.multi_label:
        return np.asarray(np.arange(len(output)) == (-output if head.argmin else output).argmax())
    if _tail_has(head, ops.Threshold) or _tail_has(head, ops.Pick):
        return np.asarray(np.abs(output) > 0.5)
    level = np.array(head.origin.logit_threshold)
    squashed = any(layer.operation == "sigmoid" for layer in head.graph.after_head)
    return np.asarray(output > (1 / (1 + np.exp(-level)) if squashed else level))


def _holds(head: Head, problem: Problem, claim: int, output: Floats) -> bool:
    """Whether each of the claim's rows is positive. Thresholds are numbered after the classes."""
    if problem.question.thresholds is None:
        scores = -output if problem.statement.argmin else output
    else:
        scores = np.append(np.where(_predicted(head, output), 1, -1), np.zeros(len(output)))
    above, below = problem.question.sides(claim, problem.rows(claim))
    return bool((scores[above] > scores[below]).all())


def _on_raw_output(book: RuleBook, witness: Witness, output: Floats, runtime: str) -> Replay:
    note = f"{runtime} puts out {listed([f'{y:.7g}' for y in output], 10)}"
    breach = book.breaches[witness.claim]
    if np.isfinite(output).all() and _is_met(breach, witness, list(map(Fraction, output.tolist()))):
        return Replay(True, note)
    return Replay(False, f"it does not replay: {note}, as it meets the query only within rounding")


def _breaks(head: Head, breach: Breach, witness: Witness, chosen: Mask) -> bool:
    """Whether the claim is met by scores that give this prediction."""
    scores = np.where(chosen, 1, -1) * (-1 if head.argmin else 1)
    scores = scores + np.array(head.origin.logit_threshold) * head.multi_label
    return _is_met(breach, witness, scores.tolist())


def _is_met(breach: Breach, witness: Witness, scores: Sequence[Number]) -> bool:
    point = [Fraction(p, witness.denominator) for p in witness.numerators]
    return any(all(row.holds(point, scores) for row in case) for case in breach.cases)
