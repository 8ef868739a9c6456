"""The terms in which a family of models is described."""

from collections.abc import Callable
from dataclasses import dataclass

from certify.kernel.domains import Box, LayerNormRange, NormRange, RMSNormRange
from certify.sources.models.config import Config


@dataclass(frozen=True)
class Norm:
    """A normalising layer. In `module`, {last} stands for the index of the last block."""

    kind: type[NormRange]
    module: str
    shifted: bool
    # The layer multiplies by 1 + weight.
    plus_one: bool = False
    # The key in the config that counts the blocks.
    depth: str = "num_hidden_layers"


@dataclass(frozen=True)
class Activation:
    name: str
    box: Box


@dataclass(frozen=True)
class Unknown:
    reason: str


Before = Norm | Activation | Unknown

RELU = Activation("ReLU", Box(0))
TANH = Activation("tanh", Box(-1, 1))


def layer_norm(module: str, *, shifted: bool = True, depth: str = "num_hidden_layers") -> Norm:
    return Norm(LayerNormRange, module, shifted, depth=depth)


def rms_norm(module: str, *, plus_one: bool = False) -> Norm:
    return Norm(RMSNormRange, module, shifted=False, plus_one=plus_one)


@dataclass(frozen=True, kw_only=True)
class Family:
    """Where one architecture keeps its head. A name's leading * stands for any of `prefixes`."""

    prefixes: tuple[str, ...] = ("model.", "")
    # Modules, each holding a `weight`. The first one that is stored counts.
    head: tuple[str, ...] = ("lm_head",)
    embeddings: tuple[str, ...] = ()
    # Whether the embeddings are the head when the config does not say.
    tied: bool = False
    # Tensors. The first one that is stored counts.
    bias: tuple[str, ...] = ()
    bias_optional: bool = False
    # A second head, with a bias and features of its own, whose logits are added.
    second_head: str | None = None
    before: Before | Callable[[Config], Before]
    scale: Callable[[Config], float] = lambda config: 1.0
    # None if the model never caps its logits; else the cap when the config gives none, or 0.
    soft_cap: float | None = None
