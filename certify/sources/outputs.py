"""Chooses the output that is the model's prediction."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from certify.kernel.errors import InputError
from certify.model import operators as ops
from certify.model.graph import Node, ancestors, operators_of
from certify.model.operators import Operator
from certify.model.passes.head import find_head
from certify.model.passes.lines import from_last_linear, line_to
from certify.model.passes.tail import FoundHead
from certify.sources.guards import listed
from certify.sources.tensors import is_critic

_SCORES = re.compile(r"(?i)logit|score|prob|label|class")
_FEATURES = re.compile(
    r"(?i)embed|hidden|feature|representation|(?<![a-z])(pool(?!ing)|(embs?|presents?|past)(?![a-z]))"
)
_TOP_K = re.compile(r"(?i)topk(_v2)?")
_RANKS = re.compile(r"(?i)topk|(arg_?)?(sort|max|min)\b")


@dataclass(frozen=True)
class Output:
    """One that has a head."""

    name: str
    found: FoundHead

    @property
    def head(self) -> Node:
        return self.found.graph.head

    @property
    def steps(self) -> list[Operator]:
        idle = ops.Reshape | ops.Quantise | ops.Opaque | ops.Select | ops.Sum
        return [x for x in self.found.graph.after_head if not isinstance(x, idle)]

    @property
    def decides(self) -> bool:
        return any(isinstance(layer, ops.Pick | ops.Threshold) for layer in self.steps)

    @property
    def classifies(self) -> bool:
        return self.decides or any(map(_picks_a_class, self.steps))

    @property
    def is_critic(self) -> bool:
        rows = len(self.found.weights)
        return not self.steps and any(
            is_critic(x, rows) for x in (self.name, self.found.layer.name)
        )

    @property
    def finality(self) -> tuple[bool, bool]:
        """A decision comes after probabilities and the like, and those after bare scores."""
        return self.decides, bool(self.steps or self.found.soft_cap)

    @property
    def question(self) -> tuple[object, ...]:
        found = self.found
        return (
            found.multi_label,
            found.argmin,
            found.graph.logit_threshold,
            not found.graph.clipping,
        )

    def has_scores_of(self, other: "Output") -> bool:
        """Up to a temperature."""
        mine, theirs = self.found, other.found
        return (
            self.head is other.head
            and np.array_equal(mine.weights, theirs.weights)
            and np.array_equal(mine.bias, theirs.bias)
        )

    def agrees_with(self, other: "Output") -> bool:
        return self.has_scores_of(other) and self.question == other.question


class Outputs:
    """The outputs that have a head, and why each of the others has none."""

    def __init__(self, nodes: Mapping[str, Node], named: str | None, source: str) -> None:
        self._nodes, self._source = nodes, source
        self.read: list[Output] = []
        self.faults: dict[str, str] = {}
        for name in nodes:
            try:
                if self._named_like_features(name) and name != named:
                    raise self._features_refusal(name)
                self.read.append(self._read(name))
            except InputError as error:
                self.faults[name] = str(error)

    def _read(self, name: str) -> Output:
        try:
            return Output(name, find_head(self._nodes[name], self._source))
        except InputError as error:
            raise InputError(f"{error} (output {name})") from error

    def _features_refusal(self, name: str) -> InputError:
        text = f"{self._source} has no head: going by its name, the output {name} holds features"
        # Finding its head may read large weights, so only for a hint that is needed.
        if len(self._nodes) == 1:
            try:
                self._read(name)
                text += f"; if it holds scores, pass --weight {name}"
            except InputError as error:
                text += f"; if it holds scores, {str(error).replace(self._source, 'it still')}"
        return InputError(text)

    def classifies(self, name: str) -> bool:
        """Going by its name and its last operators."""
        last = from_last_linear(self._nodes[name]) or line_to(self._nodes[name])
        return bool(_SCORES.search(name)) or any(map(_picks_a_class, operators_of(last)))

    def holds_probabilities(self, name: str, head: Node) -> bool:
        """Going by its name, or by an activation between `head` and it."""
        last = from_last_linear(self._nodes[name])
        activated = head in last and any(isinstance(x.operator, ops.Activation) for x in last)
        return activated or "prob" in name.lower()

    def _named_like_features(self, name: str) -> bool:
        return bool(_FEATURES.search(name)) and not self.classifies(name)

    def follows(self, name: str, head: Node) -> bool:
        return head in ancestors([self._nodes[name]])

    def _is_hidden_layer(self, output: Output, others: list[Output]) -> bool:
        activated = output.steps and not (output.classifies or self.classifies(output.name))
        later = (o.head for o in others if o.head is not output.head)
        return bool(activated) and output.head in ancestors(later)

    def choose(self, wanted: list[Output]) -> Output:
        wanted = [o for o in wanted if not self._is_hidden_layer(o, wanted)]
        wanted = [o for o in wanted if not o.is_critic] or wanted
        if len({o.head for o in wanted}) > 1 and any(any(o.finality) for o in wanted):
            heads = {o.head for o in wanted if o.classifies or _SCORES.search(o.name)}
            wanted = [o for o in wanted if o.head in heads] or wanted
        if len({o.head for o in wanted}) == 1:
            finality = max(o.finality for o in wanted)
            wanted = [o for o in wanted if o.finality == finality]
        if all(o.agrees_with(wanted[0]) for o in wanted):
            return wanted[0]
        raise InputError(
            f"{self._source} has several heads; name an output with --weight: "
            + listed([f"{o.name} (from {o.found.layer.name or None})" for o in wanted])
        )

    def require_prediction(self, chosen: Output) -> None:
        """An output that is easy to read must not stand in for a prediction that is refused."""
        may_regress = not (chosen.classifies or self.classifies(chosen.name))
        before_head = set(ancestors([chosen.head]))
        for name, fault in self.faults.items():
            node = self._nodes[name]
            if self._named_like_features(name) or node in before_head:
                continue
            own = operators_of(x for x in ancestors([node]) if x not in before_head)
            may_score = self.classifies(name) or any(map(_has_weights, own))
            is_rival = may_regress and may_score and not self.follows(name, chosen.head)
            if is_rival or (not chosen.decides and self._may_reorder(node, chosen)):
                alone = f"; to ask about {chosen.name} alone, pass --weight {chosen.name}"
                raise InputError(fault if chosen.is_critic else fault + alone)

    def _may_reorder(self, refused: Node, chosen: Output) -> bool:
        """Whether a refused output ranks the classes otherwise, or weighs them unequally."""
        for node in _rankings(refused, chosen.head):
            try:
                ranked = Output("", find_head(node, self._source))
            except InputError:
                return True
            if not ranked.has_scores_of(chosen) or ranked.found.argmin:
                return True
        same_head = from_last_linear(refused)[:1] == [chosen.head]
        return same_head and _weighings(refused) > _weighings(chosen.found.graph.output)


def _rankings(output: Node, head: Node) -> Iterator[Node]:
    """For each argmax, top-k or the like between `head` and `output`, the node to be read."""
    later = {head}
    for node in ancestors([output]):
        if later.intersection(node.inputs):
            later.add(node)
            name = node.operator.operator if isinstance(node.operator, ops.Opaque) else ""
            if _TOP_K.fullmatch(name):
                yield node.inputs[0]
            elif isinstance(node.operator, ops.Pick) or _RANKS.match(name):
                yield node


def _weighings(output: Node) -> int:
    """How many layers after the last linear one treat its classes unequally."""
    scales = [x for x in operators_of(from_last_linear(output)) if isinstance(x, ops.Scale)]
    return sum(bool(np.ptp(layer.factor) or np.ptp(layer.shift)) for layer in scales)


def _picks_a_class(layer: Operator) -> bool:
    """A sigmoid is no sign of it, since it also ends box regressors."""
    softmax = isinstance(layer, ops.Activation) and "softmax" in layer.function
    return softmax or isinstance(layer, ops.Pick)


def _has_weights(layer: Operator) -> bool:
    opaque = isinstance(layer, ops.Opaque) and layer.weighted
    return opaque or isinstance(layer, ops.Dense | ops.Convolution)
