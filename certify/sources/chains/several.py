"""Chooses the output that is the model's prediction, and names those that are left out."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from certify.kernel.errors import InputError
from certify.model.chain import Chain
from certify.model.operators import (
    Dense,
    Opaque,
    Operator,
    Pick,
    Quantise,
    Reshape,
    Scale,
    Threshold,
)
from certify.sources.chains.outputs import Chains, Outputs, Value, picks_a_class, tail_start
from certify.sources.chains.reading import read_bare, read_last_layer
from certify.sources.choices import Choices
from certify.sources.guards import listed
from certify.sources.reading import Reading
from certify.sources.tensors import Tensor, Tensors

_SCORES = re.compile(r"(?i)logit|score|prob|label|class")
_FEATURES = re.compile(
    r"(?i)embed|hidden|feature|representation|(?<![a-z])(pool(?!ing)|(embs?|presents?|past)(?![a-z]))"
)


def read_chains(
    chains: Mapping[str, Chain], choices: Choices, source: str, tensors: Tensors | None = None
) -> Reading:
    tensors = _dense_tensors(chains.values()) if tensors is None else tensors
    return read_outputs(Chains(chains), choices, source, tensors)


def read_outputs(outputs: Outputs, choices: Choices, source: str, tensors: Tensors) -> Reading:
    """The head of the prediction. --weight names another output, or one of `tensors`."""
    survey = _Survey(outputs, choices.weight, source)
    named = [o for o in survey.read if o.name == choices.weight and not choices.transpose]
    wanted = named or [o for o in survey.read if not choices.overrule(o.reading.weight_name or "")]
    if wanted:
        chosen = survey.choose(wanted)
        if choices.weight is None:
            survey.require_prediction(chosen)
        return replace(survey.finished(chosen), tensors=tensors)
    faults = survey.faults
    if choices.weight in faults and choices.weight not in tensors:
        raise InputError(faults[choices.weight])
    likeliest = [faults[name] for name in sorted(faults, key=survey.classifies, reverse=True)[:1]]
    if choices.weight is None or not (tensors or survey.read):
        raise InputError(likeliest[0])
    doubts = [f"the head of {source} is {o.reading.weight_name}" for o in survey.read]
    doubts += [warning for o in survey.read for warning in o.reading.warnings]
    return read_bare(tensors, choices, source, list(dict.fromkeys(doubts + likeliest)))


@dataclass(frozen=True)
class _Output:
    """One that has a head."""

    name: str
    head: Value
    reading: Reading

    @property
    def chain(self) -> Chain:
        assert self.reading.chain is not None
        return self.reading.chain

    @property
    def steps(self) -> list[Operator]:
        return [x for x in self.chain.after_head if not isinstance(x, Reshape | Quantise | Opaque)]

    @property
    def decides(self) -> bool:
        return any(isinstance(layer, Pick | Threshold) for layer in self.steps)

    @property
    def classifies(self) -> bool:
        return self.decides or any(map(picks_a_class, self.steps))

    @property
    def finality(self) -> tuple[bool, bool]:
        """A decision comes after probabilities and the like, and those after bare scores."""
        return self.decides, bool(self.steps or self.reading.soft_cap)

    @property
    def question(self) -> tuple[object, ...]:
        reading = self.reading
        return reading.multi_label, reading.argmin, reading.logit_threshold, not self.chain.clipping

    def has_scores_of(self, other: "_Output") -> bool:
        """Up to a temperature."""
        mine, theirs = self.reading, other.reading
        return (
            self.head == other.head
            and np.array_equal(mine.weights, theirs.weights)
            and np.array_equal(np.asarray(mine.bias), np.asarray(theirs.bias))
        )

    def agrees_with(self, other: "_Output") -> bool:
        return self.has_scores_of(other) and self.question == other.question


class _Survey:
    """The outputs that have a head, and why each of the others has none."""

    def __init__(self, outputs: Outputs, named: str | None, source: str) -> None:
        self._outputs, self._source = outputs, source
        self.read: list[_Output] = []
        self.faults: dict[str, str] = {}
        for name in outputs.names:
            try:
                if self._named_like_features(name) and name != named:
                    raise self._features_refusal(name)
                self.read.append(_Output(name, *self._read(name)))
            except InputError as error:
                self.faults[name] = str(error)

    def _read(self, name: str) -> tuple[Value, Reading]:
        chain = self._outputs.chain(name)
        try:
            return self._outputs.head(name), read_last_layer(chain, self._source)
        except InputError as error:
            raise InputError(f"{error} (output {name})") from error

    def _features_refusal(self, name: str) -> InputError:
        text = f"{self._source} has no head: going by its name, the output {name} holds features"
        # Following it may read a large part of the model, so only for a hint that is needed.
        if len(self._outputs.names) == 1:
            try:
                self._read(name)
                text += f"; if it holds scores, pass --weight {name}"
            except InputError as error:
                text += f"; if it holds scores, {str(error).replace(self._source, 'it still')}"
        return InputError(text)

    def classifies(self, name: str) -> bool:
        """Going by its name and its last operator."""
        return bool(_SCORES.search(name)) or self._outputs.ends_in_classes(name)

    def _named_like_features(self, name: str) -> bool:
        return bool(_FEATURES.search(name)) and not self.classifies(name)

    def _follows(self, name: str, head: Value) -> bool:
        return head in self._outputs.ancestors(self._outputs.value(name))

    def _is_hidden_layer(self, output: _Output, others: list[_Output]) -> bool:
        activated = output.steps and not (output.classifies or self.classifies(output.name))
        later = (self._outputs.ancestors(o.head) for o in others if o.head != output.head)
        return bool(activated) and any(output.head in values for values in later)

    def choose(self, wanted: list[_Output]) -> _Output:
        wanted = [o for o in wanted if not self._is_hidden_layer(o, wanted)]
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
            + listed([f"{o.name} (from {o.reading.weight_name})" for o in wanted])
        )

    def require_prediction(self, chosen: _Output) -> None:
        """An output that is easy to read must not stand in for a prediction that is refused."""
        may_regress = not (chosen.classifies or self.classifies(chosen.name))
        before_head = self._outputs.ancestors(chosen.head)
        for name, fault in self.faults.items():
            if self._named_like_features(name) or self._outputs.value(name) in before_head:
                continue
            may_score = self.classifies(name) or self._outputs.has_own_weights(name, chosen.head)
            is_rival = may_regress and may_score and not self._follows(name, chosen.head)
            if is_rival or (not chosen.decides and self._may_reorder(name, chosen)):
                raise InputError(
                    f"{fault}; to ask about {chosen.name} alone, pass --weight {chosen.name}"
                )

    def _may_reorder(self, name: str, chosen: _Output) -> bool:
        """Whether a refused output ranks the classes otherwise, or weighs them unequally."""
        for chain in self._outputs.rankings(name, chosen.head):
            try:
                ranked = _Output(name, chosen.head, read_last_layer(chain, self._source))
            except InputError:
                return True
            if not ranked.has_scores_of(chosen) or ranked.reading.argmin:
                return True
        if self._outputs.head(name) != chosen.head:
            return False
        return _weighings(self._outputs.chain(name)) > _weighings(chosen.chain)

    def finished(self, chosen: _Output) -> Reading:
        reading, outputs = chosen.reading, self._outputs
        twins = [o for o in self.read if o.has_scores_of(chosen)]
        # Beside a label, outputs that are made from the same scores do not matter.
        harmless = {o.name for o in twins}
        harmless |= {n for n in self.faults if chosen.decides and self._follows(n, chosen.head)}
        warnings, scale = list(reading.warnings), reading.scale
        if left_out := [name for name in outputs.names if name not in harmless]:
            warnings.append(f"the output {chosen.name} is read; left out: {listed(left_out)}")
        # A cap, a clip and a threshold are each in the units of the scaled logits.
        in_own_units = reading.soft_cap or chosen.chain.clipping or any(reading.logit_threshold)
        if scale != 1 and not in_own_units and any(o.reading.scale == 1 for o in twins):
            warnings.append(
                f"the logits are read as the model puts them out; for margins and probabilities of "
                f"{chosen.name}, pass --logit-scale {scale!r}"
            )
            scale = 1.0
        return replace(
            reading,
            why=f"the last linear layer behind the output {chosen.name}",
            labels=next(filter(None, (outputs.labels(o.name) for o in (chosen, *twins))), None),
            scale=scale,
            warnings=warnings,
            chain=replace(chosen.chain, self_test=outputs.self_test(chosen.name)),
        )


def _weighings(chain: Chain) -> int:
    """How many layers after the last linear one treat its classes unequally."""
    scales = [layer for layer in chain.layers[tail_start(chain) :] if isinstance(layer, Scale)]
    return sum(bool(np.ptp(layer.factor) or np.ptp(layer.shift)) for layer in scales)


def _dense_tensors(chains: Iterable[Chain]) -> Tensors:
    """The matrices as outputs by inputs, whichever way the format stores them."""
    tensors = {}
    for layer in (layer for chain in chains for layer in chain.layers):
        if isinstance(layer, Dense):
            for name, values in ((layer.name, layer.weights), (layer.bias_name, layer.bias)):
                if name:
                    tensors[name] = Tensor(name, values.shape, layer.dtype, values.copy, None, True)
    return tensors
