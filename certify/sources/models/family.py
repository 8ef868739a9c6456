"""The terms in which a family of models is described."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field

from certify.kernel.domains import Box, LayerNormRange, NormRange, RMSNormRange
from certify.sources.models.config import Config
from certify.sources.models.logits import Steps


@dataclass(frozen=True)
class LastNorm:
    """A normalising layer. In `module`, {last} stands for the index of the last block."""

    kind: type[NormRange]
    module: str
    shifted: bool
    # The layer multiplies by 1 + weight.
    plus_one: bool = False
    # MLX adds that 1 as it converts the model.
    added_by_mlx: bool = False
    # The key in the config that counts the blocks.
    depth: str = "num_hidden_layers"


@dataclass(frozen=True)
class LastActivation:
    name: str
    box: Box


@dataclass(frozen=True)
class Unknown:
    reason: str


Before = LastNorm | LastActivation | Unknown

RELU = LastActivation("ReLU", Box(0))
TANH = LastActivation("tanh", Box(-1, 1))


def layer_norm(module: str, *, shifted: bool = True, depth: str = "num_hidden_layers") -> LastNorm:
    return LastNorm(LayerNormRange, module, shifted, depth=depth)


def rms_norm(module: str, *, plus_one: bool = False, added_by_mlx: bool = False) -> LastNorm:
    return LastNorm(
        RMSNormRange, module, shifted=False, plus_one=plus_one, added_by_mlx=added_by_mlx
    )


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
    # A factor on the logits that no one setting gives.
    scale: Callable[[Config], float] = lambda config: 1.0
    steps: Steps = field(default_factory=Steps)
    # False if the architecture is only taken to follow the conventions of transformers.
    listed: bool = True

    def stored(self, names: Iterable[str], tensors: Container[str], suffix: str = "") -> str | None:
        """The first spelling of these names that is among the tensors."""
        return next((x + suffix for x in self.spelt(names) if x + suffix in tensors), None)

    def spelt(self, names: Iterable[str]) -> list[str]:
        return [name.replace("*", prefix) for name in names for prefix in self.prefixes]
