"""Where a head came from. None of this is part of what a certificate proves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from certify.kernel.domains import Domain
from certify.model.language import NO_TOKENS, Place, Pretrained, Tokens

# The type that each precision stands for, as torch and `Origin.dtype` name it.
TYPE_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


class HeadOnly(str):
    """A warning about proofs of the head alone. It does not concern a proof from the inputs."""


@dataclass(frozen=True)
class FilesRead:
    """Those of one folder, on this machine or on the Hub."""

    place: Place
    names: frozenset[str]
    # The one that was named as the source, unless that was the folder.
    main: str | None = None


@dataclass(frozen=True, kw_only=True)
class Origin:
    name: str = "array"
    # `load(source, **options)` gives the same head from any directory; None if only in memory.
    source: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # The command-line flags that described the source, as one would type them.
    flags: str = ""
    revision: str | None = None
    # The source's own, and then those of an adapter's base model.
    files: tuple[FilesRead, ...] = field(default=(), compare=False, repr=False)
    # Tensor names as stored.
    weight: str | None = None
    bias: str | None = None
    # The headings of a table of weights.
    feature_names: tuple[str, ...] = ()
    # Whether the classes are a tokenizer's tokens.
    vocabulary: bool = False
    # Rows from this one on have no token in the tokenizer.
    first_padding_row: int | None = None
    warnings: tuple[str, ...] = ()
    # Why that tensor is the head, and its type as stored.
    why: str | None = None
    dtype: str | None = None
    # Whether the head is also the input embeddings; None where the source does not say.
    tied: bool | None = None
    # The layer that gives the head's own range, or the reason that it is unknown.
    range_note: str | None = None
    # Whether that layer stores its gain less 1.
    gain_plus_one: bool = False
    # Other roundings of the own range, which certificates of version 0.1.0 may state.
    former_ranges: tuple[Domain, ...] = ()
    # Why the size of the logits is unknown, if it is. Only their order can then be relied on.
    unknown_scale: str | None = None
    # The model's probabilities are the softmax of the logits over this; or else, why they are not.
    temperature: float = 1.0
    unknown_probability: str | None = None
    # Why the model rounds otherwise than one linear layer does, if it does.
    unknown_rounding: str | None = None
    # Why only the gaps between the logits are the model's, if so. No threshold can then be asked.
    unknown_offset: str | None = None
    # The logit at which a multi-label model turns a label on: one for all, or one for each.
    logit_threshold: tuple[float, ...] = (0.0,)
    # Whether the logits are the model's output itself, and the head is only an identity after it.
    raw_output: bool = False
    # Tokens that the model's decoder never emits, and those it only bars from coming first.
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()
    tokens: Tokens = NO_TOKENS
    # How transformers runs the model, if it can.
    pretrained: Pretrained | None = field(default=None, compare=False, repr=False)

    def warnings_for(self, *, from_inputs: bool) -> tuple[str, ...]:
        return tuple(x for x in self.warnings if not (from_inputs and isinstance(x, HeadOnly)))
