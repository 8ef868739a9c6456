"""What a source tells of a transformers model besides its head: its tokens, and how to run it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Tokens:
    # The tokens that are `added`, `special` or `eos`, where the source says. Some may be rowless.
    groups: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # The labels of tokens that the tokenizer has, and the head has no row for.
    rowless: Mapping[int, str] = field(default_factory=dict)


NO_TOKENS = Tokens()


@dataclass(frozen=True)
class Place:
    """A folder, as `from_pretrained` takes it."""

    name: str
    revision: str | None = None
    subfolder: str = ""


@dataclass(frozen=True, eq=False)
class Pretrained:
    """The model and the tokenizer are each a Place, or the live object."""

    architecture: str
    model: Any
    tokenizer: Any
    adapter: Place | None = None

    def __reduce__(self) -> tuple[type["Pretrained"], tuple[Any, ...]]:
        """Workers are sent a head, and have no use for the whole model."""
        places = (x if isinstance(x, Place) else None for x in (self.model, self.tokenizer))
        return Pretrained, (self.architecture, *places, self.adapter)
