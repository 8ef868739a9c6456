"""A model's outputs, and what each is computed from."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Protocol

from certify.model.chain import Chain, SelfTest
from certify.model.operators import Activation, Convolution, Dense, Opaque, Operator, Pick

# Stands for one value inside the model.
Value = Hashable

_TOP_K = re.compile(r"(?i)topk(_v2)?")
_RANKS = re.compile(r"(?i)topk|(arg_?)?(sort|max|min)\b")


class Outputs(Protocol):
    @property
    def names(self) -> Sequence[str]: ...

    def chain(self, name: str) -> Chain: ...

    def value(self, name: str) -> Value: ...

    def head(self, name: str) -> Value:
        """What the output's last linear layer puts out."""

    def ancestors(self, value: Value) -> Set[Value]:
        """`value`, and the values that it is known to be computed from."""

    def ends_in_classes(self, name: str) -> bool:
        """Whether a softmax or an argmax ends the output. Its chain need not be followed."""

    def rankings(self, name: str, head: Value) -> Iterator[Chain]:
        """A chain for each argmax, top-k or the like behind the output that may rank `head`."""

    def has_own_weights(self, name: str, head: Value) -> bool:
        """Whether the output may come from a matrix that `head` does not come from."""

    def labels(self, name: str) -> list[str] | None: ...

    def self_test(self, name: str) -> SelfTest: ...


class Chains:
    """The Outputs of a reader that has a tested chain for each, and no graph.

    A value is told by the layers that lead to it.
    """

    def __init__(self, chains: Mapping[str, Chain]) -> None:
        self._chains, self.names = chains, list(chains)

    def chain(self, name: str) -> Chain:
        return self._chains[name]

    def value(self, name: str) -> tuple[Value, ...]:
        chain = self._chains[name]
        return tuple(zip(map(str, chain.layers), chain.shapes[1:], strict=True))

    def head(self, name: str) -> Value:
        return self.value(name)[: tail_start(self._chains[name])]

    def ancestors(self, value: Value) -> Set[Value]:
        assert isinstance(value, tuple)
        return {value[:k] for k in range(len(value) + 1)}

    def ends_in_classes(self, name: str) -> bool:
        chain = self._chains[name]
        return any(map(picks_a_class, chain.layers[tail_start(chain) :]))

    def rankings(self, name: str, head: Value) -> Iterator[Chain]:
        """Any of them may rank `head`, since an Opaque hides what it is computed from."""
        chain = self._chains[name]
        for k in range(tail_start(chain), len(chain.layers)):
            layer = chain.layers[k]
            operator = layer.operator if isinstance(layer, Opaque) else ""
            if _TOP_K.fullmatch(operator):
                yield replace(chain, layers=chain.layers[:k])
            elif isinstance(layer, Pick) or _RANKS.match(operator):
                yield replace(chain, layers=chain.layers[: k + 1])

    def has_own_weights(self, name: str, head: Value) -> bool:
        shared = len(self.ancestors(self.value(name)) & self.ancestors(head)) - 1
        own = self._chains[name].layers[shared:]
        return any(isinstance(layer, Dense | Convolution | Opaque) for layer in own)

    def labels(self, name: str) -> None:
        return None

    def self_test(self, name: str) -> SelfTest:
        return self._chains[name].self_test


def tail_start(chain: Chain) -> int:
    """The position after the last linear layer, or 0 without one."""
    linear = (k for k, layer in enumerate(chain.layers) if isinstance(layer, Dense | Convolution))
    return max(linear, default=-1) + 1


def picks_a_class(layer: Operator) -> bool:
    """A sigmoid is no sign of it, since it also ends box regressors."""
    return isinstance(layer, Pick) or (
        isinstance(layer, Activation) and "softmax" in layer.function
    )
