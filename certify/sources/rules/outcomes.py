"""What a rule forbids the model to predict, as comparisons of its scores."""

from collections.abc import Collection, Sequence
from fractions import Fraction
from numbers import Integral

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.floats import widen
from certify.kernel.integers import fraction, integers
from certify.kernel.network.forward import ever_closer
from certify.kernel.network.numbers import Numbers, as_fractions, over_one_denominator
from certify.kernel.requirements import Comparison, Number
from certify.model.head import Head
from certify.model.whole import whole_model
from certify.sources.class_lists import ClassNames
from certify.sources.guards import quoted
from certify.sources.names import nearest
from certify.sources.rules.logic import AllOf, AnyOf, Formula


class Outcomes:
    """A tie breaks a rule, as a runtime may settle it either way."""

    def __init__(self, head: Head) -> None:
        self.head, self.model, self.names = head, whole_model(head), ClassNames(head)
        self.classes = range(head.shape[0])
        # The labels that the rules name, by class.
        self.labels: dict[int, str] = {}
        model = self.model
        self._table = integers(np.column_stack([widen(model.weights), model.bias]))
        self.thresholds = _thresholds(head) if head.multi_label else None

    def listed(self, given: object) -> set[int]:
        each = given if isinstance(given, list | tuple) else [given]
        require(each, "it names no class")
        return {k for name in each for k in self._named(name)}

    def never(self, classes: Collection[int]) -> Formula:
        if self.thresholds:
            return AnyOf([self._label_is(k, on=True) for k in sorted(classes)])
        others = [j for j in self.classes if j not in classes]
        require(classes and others, "it lists every class, so it says nothing of the model")
        sign = -1 if self.head.argmin else 1
        beats = [
            [Comparison({}, {k: sign, j: -sign}, 0, False) for j in others] for k in sorted(classes)
        ]
        return AnyOf(list(map(AllOf, beats)))

    def always(self, classes: Collection[int]) -> Formula:
        if self.thresholds:
            return AllOf([self._label_is(k, on=False) for k in sorted(classes)])
        return self.never({k for k in self.classes if k not in classes})

    def changed(self, predicted: Sequence[int]) -> Formula:
        if self.thresholds:
            return AnyOf([self._label_is(k, on=k not in predicted) for k in self.classes])
        return self.always(predicted)

    def predicted(self, point: Sequence[Number]) -> tuple[int, ...]:
        """In the ideal function: the first class on top, or the labels that are on."""
        assert self.model.network
        (table, q), tau = self._table, fraction(self.model.scale)
        exact = over_one_denominator(np.array(point, object))
        for z, denominator, radius in ever_closer(self.model.network, exact):
            totals = table @ np.append(z, np.array(denominator, object))
            scores = as_fractions(totals, denominator * q) * tau
            found, clearance = self._decision(scores)
            if clearance > 2 * radius * tau * Fraction(np.abs(table).sum(axis=1).max(), q):
                break
        return found

    def _decision(self, scores: Numbers) -> tuple[tuple[int, ...], Fraction]:
        """And how far the scores are from another."""
        if self.thresholds:
            leads = scores - np.array(self.thresholds, object)
            return tuple(np.flatnonzero(leads > 0).tolist()), np.abs(leads).min()
        first, second, *_ = np.argsort(scores if self.head.argmin else -scores, kind="stable")
        return (int(first),), abs(scores[first] - scores[second])

    def _label_is(self, k: int, *, on: bool) -> Comparison:
        assert self.thresholds
        sign = 1 if on else -1
        return Comparison({}, {k: sign}, -sign * self.thresholds[k], False)

    def _named(self, name: object) -> list[int]:
        labels = self.names.by_label
        if isinstance(name, Integral) and not isinstance(name, bool):
            if self.names.is_ambiguous(str(name)):
                raise InputError(f'the model\'s labels are numbers: write one as "{name}"')
            return self.names.numbered([int(name)]).tolist()
        require(isinstance(name, str | bool), f"{name} is neither a label nor an index")
        require(
            labels,
            f"the model has no labels: write {quoted(str(name))} as an index, or pass --labels",
        )
        if (label := str(name)) not in labels:
            raise InputError(f"no class is labelled {quoted(label)}{nearest(label, labels)}")
        self.labels |= dict.fromkeys(labels[label], label)
        return labels[label]


def _thresholds(head: Head) -> list[Fraction]:
    origin = head.origin
    given = np.broadcast_to(origin.logit_threshold, head.shape[0])
    capped = "the model soft-caps its logits" if head.soft_cap else None
    if reason := origin.unknown_offset or (given.any() and (origin.unknown_scale or capped)):
        raise InputError(f"it is not known where a label turns on: {reason}")
    return list(map(fraction, given))
