"""Tensors beside the head that could change its logits.

A state dict does not say what its model computes, so these are judged by name, place and size.
"""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from certify.sources.picking import paired_bias
from certify.sources.tensors import Tensor, Tensors, at_hand, is_critic, is_in_block

_ADAPTER = re.compile(r"(?i)[._]?(?<![a-z])(lora|ia3|(hada|lokr|oft|boft|vera)_).*")
_OF_WEIGHT = re.compile(r"(?i)[._].*(scale|zero|mask|quant|absmax|g_idx)|_[gv]$")
_SCALE = re.compile(r"(?i)temp|tau|scal|logit|gain|multipl|(^|\.)_?(t|s|alpha|beta|gamma)$")
_PRIOR = re.compile(r"(?i)prior|adjust|calib|temp|scal|logit(?!s?_bias)|thresh|mask|gain")
_OFFSET = re.compile(r"(?i)bias|offset|shift")
_BOOKKEEPING = re.compile(
    r"(?i)(?<![a-z])(epochs?|steps?|iter\w*|loss\w*|criterion|acc|accuracy|best|lr|seed|version"
    r"|optim\w*|sched\w*|scaler|callbacks|ids|labels|classes|tracked|total)(?![a-z])"
)
_CALIBRATION = re.compile(r"(?i)temp(erature|(?![a-z]))|prior|logit_scale|calib")
_TEXT_TYPES = ("str", "bytes", "object")
_POSITION = re.compile(r"[0-9]{1,9}")
_SECOND_HEAD = re.compile(r"(?<![a-z])dist(ill\w*)?(?![a-z])")
_TRANSITIONS = re.compile(r"(?i)(?<![a-z])(crf|trans(itions?)?)(?![a-z])")
_COSINE = re.compile(r"(?i)(?<![a-z])(cos(ine|face)?|arc_?(face|margin)|sphere_?face)(?![a-z])")
_NORMALISES = (
    "a cosine head normalises each row, and then other classes win: if this is one, divide each "
    "row by its length first"
)


class Effect(Enum):
    """What is done about a neighbour."""

    REFUSE = auto()
    # Refuse, unless the user has taken charge of the bias.
    ASK = auto()
    # It keeps the order of the logits at best, so only their order is used.
    WITHHOLD_SCALE = auto()
    # The matrix is probably a hidden layer: warn, and never suggest it.
    DISCOURAGE = auto()
    WARN = auto()


@dataclass(frozen=True)
class Concern:
    effect: Effect
    text: str


@dataclass(frozen=True)
class Surroundings:
    """A matrix that is taken as the head, among the tensors that it was stored with."""

    weight: str
    classes: int
    features: int
    has_bias: bool
    tensors: Tensors
    # Tensors whose part in the model is known, such as the bias.
    explained: Collection[str]

    def concerns(self) -> Iterator[Concern]:
        if is_critic(self.weight, self.classes):
            text = f"going by its name, {self.weight} belongs to a critic, which chooses no action"
            yield Concern(Effect.DISCOURAGE, text)
        if _COSINE.search(self.weight):
            yield Concern(Effect.WARN, f"{self.weight} is read as it is stored; {_NORMALISES}")
        names = self._other_names()
        yield from filter(None, map(self._by_name, names))
        known = at_hand(self.tensors)
        # Only a shard with a telling name is worth a download.
        others = [
            known.get(name) or self.tensors[name]
            for name in names
            if name in known or (self._is_near(name) and _PRIOR.search(_leaf(name)))
        ]
        matrices = [
            tensor
            for tensor in others
            if len(tensor.shape) > 1 and (not tensor.length or tensor.name.endswith("weight"))
        ]
        yield from filter(None, map(self._of_matrix, matrices))
        of_layers = {paired_bias(tensor.name) for tensor in others if len(tensor.shape) > 1}
        for tensor in others:
            if tensor.name not in of_layers and not tensor.dtype.startswith(_TEXT_TYPES):
                yield from filter(None, [self._of_small(tensor, matrices)])

    def _other_names(self) -> list[str]:
        """Without other copies of the model, such as an average of its weights over time."""
        first, dot, rest = self.weight.partition(".")
        tops = {name.partition(".")[0] for name in self.tensors} - {first}
        copies = {top for top in tops if "." in rest and top + dot + rest in self.tensors}
        copies = {top for top in copies if not (top.isdigit() or _SECOND_HEAD.search(top))}
        return [
            name
            for name in self.tensors
            if name not in (self.weight, *self.explained) and name.partition(".")[0] not in copies
        ]

    def _is_near(self, name: str) -> bool:
        """Whether a module that holds the head also holds this tensor, or its layer."""
        holder = _parent(_parent(name))
        return not holder or self.weight.startswith(f"{holder}.")

    def _short(self, name: str) -> str:
        """Without the modules that also hold the head, whose names say nothing of this tensor."""
        holder = _parent(self.weight)
        while holder and not name.startswith(f"{holder}."):
            holder = _parent(holder)
        return name.removeprefix(f"{holder}.")

    def _by_name(self, name: str) -> Concern | None:
        module = _parent(self.weight)
        adapted = _ADAPTER.sub("", name)
        is_wrapped = _leaf(module) in ("base_layer", "linear", "original", "base")
        if adapted != name and adapted in (module, _parent(module) if is_wrapped else module):
            advice = "merge it into its base model first"
            return Concern(Effect.REFUSE, f"{self.weight} has an adapter ({name}): {advice}")
        trained = self.weight.replace("original_module.", "modules_to_save.default.")
        if name == trained:
            return Concern(
                Effect.REFUSE, f"the adapter replaces {self.weight}: use --weight {name}"
            )
        if name.startswith(self.weight) and _OF_WEIGHT.match(name, len(self.weight)):
            return Concern(
                Effect.REFUSE,
                f"{self.weight} is masked, scaled or quantised by {name} in a way that is not "
                "read: save the weights as the layer applies them",
            )
        return None

    def _of_matrix(self, matrix: Tensor) -> Concern | None:
        if _is_own(matrix.name, self.weight):
            return self._ask(matrix)
        # A CRF may have two more states, for the start and the end.
        squares = [(self.classes + ends,) * 2 for ends in (0, 1, 2)]
        if matrix.shape in squares and _TRANSITIONS.search(self._short(matrix.name)):
            return Concern(
                Effect.WARN,
                f"{matrix} seems to hold a CRF's transitions, so the model may predict a tag "
                "whose own score never wins; the verdict is about those scores alone",
            )
        is_later = _steps_between(self.weight, matrix.name) > 0
        calibrates = _CALIBRATION.search(self._short(matrix.name))
        if self.classes == matrix.shape[1] and (is_later or calibrates):
            return Concern(Effect.DISCOURAGE, f"{matrix} seems to be a layer after {self.weight}")
        is_pointwise = len(matrix.shape) > 2 and math.prod(matrix.shape[2:]) == 1
        if is_pointwise and self.classes == matrix.shape[1] and self._is_near(matrix.name):
            return Concern(Effect.WARN, f"{matrix} could be a layer after {self.weight}")
        is_twin = matrix.shape == (self.classes, self.features)
        if is_twin and any(_SECOND_HEAD.search(name) for name in (matrix.name, self.weight)):
            text = f"a distilled model averages the logits of {self.weight} and {matrix.name}"
            return Concern(Effect.ASK, f"{text}, and only the first is read")
        return None

    def _of_small(self, tensor: Tensor, matrices: list[Tensor]) -> Concern | None:
        name = self._short(tensor.name)
        calibrates = _CALIBRATION.search(name) and not is_in_block(name)
        if _BOOKKEEPING.search(name) and not calibrates:
            return None
        is_near = calibrates or self._is_near(tensor.name)
        norm = _norm_mark(tensor, self.tensors)
        if tensor.length == self.classes and norm == tensor.name:
            return self._of_norm(tensor, matrices)
        if math.prod(tensor.shape) == 1:
            return self._of_number(tensor) if is_near else None
        if _is_own(tensor.name, self.weight) and tensor.length:
            return self._ask(tensor)
        if tensor.length != self.classes or norm is not None:
            return None
        if not is_near and (is_in_block(name) or self._has_other_owner(matrices)):
            return None
        if not self.has_bias and not _PRIOR.search(name):
            return None  # The user is asked whether it is the bias.
        is_telling = _PRIOR.search(name) or _OFFSET.search(name)
        if calibrates or (is_telling and self.classes != self.features):
            return self._ask(tensor)
        return Concern(Effect.WARN, f"{tensor} has an entry for each class, but is not applied")

    def _of_number(self, number: Tensor) -> Concern | None:
        if f"{_parent(number.name)}.zero_point" in self.tensors:
            return None  # It rounds activations.
        if _SCALE.search(self._short(number.name)) or _is_own(number.name, self.weight):
            text = f"{number.name} is stored beside the head and may scale its logits"
            if _is_own(number.name, self.weight) and not self.has_bias:
                text += f"; {_NORMALISES}"
            return Concern(Effect.WITHHOLD_SCALE, text)
        return Concern(Effect.WARN, f"{number.name} is stored beside the head, but is not applied")

    def _of_norm(self, norm: Tensor, matrices: list[Tensor]) -> Concern | None:
        is_batch_norm = "mean" in _leaf(norm.name)
        kind = "BatchNorm" if is_batch_norm else "norm or scaling layer"
        layer = f"the {kind} {_parent(norm.name) or norm.name}"
        steps = _steps_between(self.weight, norm.name)
        if steps < 0 or (steps == 0 and is_in_block(norm.name)):
            return None
        if steps > 0 or not self._has_other_owner(matrices):
            advice = (
                "its eps is not stored, so pass the model itself to certify.load, or fold it in "
                "with torch.nn.utils.fuse_linear_bn_eval"
                if is_batch_norm
                else "the logits are not that layer's output"
            )
            return Concern(Effect.REFUSE, f"{layer} follows {self.weight}: {advice}")
        if not self._is_near(norm.name):
            return None
        if is_batch_norm and not matrices:
            text = f"{layer} could come before or after {self.weight}, and is not applied"
            return Concern(Effect.ASK, text)
        return Concern(Effect.WARN, f"{layer} is taken to come before {self.weight}")

    def _has_other_owner(self, matrices: list[Tensor]) -> bool:
        """Whether something with an entry for each class could as well belong to another layer."""
        return self.classes == self.features or any(self.classes in m.shape[:2] for m in matrices)

    def _ask(self, tensor: Tensor) -> Concern:
        text = (
            f"{tensor} is stored beside {self.weight} and may change its logits, but is not applied"
        )
        return Concern(Effect.ASK, text)


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


def _leaf(name: str) -> str:
    return name.rpartition(".")[2]


def _is_own(name: str, weight: str) -> bool:
    """Whether the tensor belongs to the head's own layer."""
    return weight.endswith(".weight") and _parent(name) == _parent(weight)


def _norm_mark(tensor: Tensor, tensors: Tensors) -> str | None:
    """The one tensor that stands for the norm which `tensor` is a part of, if it is."""
    prefix = tensor.name.removesuffix(_leaf(tensor.name))
    marks = (prefix + leaf for leaf in ("running_mean", "moving_mean", "weight", "gamma"))
    return next((n for n in marks if n in tensors and len(tensors[n].shape) == 1), None)


def _steps_between(first: str, second: str) -> int:
    """How far `second` comes after `first` in a Sequential that holds both, or else 0."""
    for mine, other in zip(first.split(".")[:-1], second.split(".")[:-1], strict=False):
        if mine != other:
            are_numbered = _POSITION.fullmatch(mine) and _POSITION.fullmatch(other)
            return int(other) - int(mine) if are_numbered else 0
    return 0
