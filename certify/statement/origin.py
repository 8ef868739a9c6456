"""Where a head came from. None of this is part of what a certificate proves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Origin:
    name: str = "array"
    # `load(source, **options)` gives the same head from any directory; None if only in memory.
    source: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # The command-line flags that described the source, as one would type them.
    flags: str = ""
    revision: str | None = None
    # Tensor names as stored.
    weight: str | None = None
    bias: str | None = None
    # Rows from this one on have no token in the tokenizer.
    first_padding_row: int | None = None
    warnings: tuple[str, ...] = ()
