"""The flags that describe a source, which every command takes."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated

from certify.base.head import Head
from certify.cli.command import option
from certify.sources import load

_option = partial(option, panel="Source")


@dataclass(frozen=True)
class SourceOptions:
    weight: Annotated[str | None, _option("--weight", "The tensor that is the head.", "NAME")] = (
        None
    )
    bias: Annotated[
        str | None, _option("--bias", "The bias: a tensor, a column, a file, or 'none'.", "NAME")
    ] = None
    transpose: Annotated[
        bool, _option("--transpose", "The weights are stored as features by classes.")
    ] = False
    labels: Annotated[
        str | None, _option("--labels", "The classes' names: one a line, CSV or JSON.", "FILE")
    ] = None
    revision: Annotated[
        str | None, _option("--revision", "A Hugging Face branch, tag or commit.", "REV")
    ] = None
    norm_kind: Annotated[
        str | None,
        _option("--norm-kind", "The norm before the head: layernorm or rmsnorm.", "KIND"),
    ] = None
    norm_gain: Annotated[
        str | None, _option("--norm-gain", "That norm's gain: a tensor or a file.", "NAME")
    ] = None
    norm_shift: Annotated[
        str | None, _option("--norm-shift", "That norm's shift: a tensor or a file.", "NAME")
    ] = None
    norm_plus_one: Annotated[
        bool, _option("--norm-plus-one", "That norm multiplies by 1 + the stored gain.")
    ] = False
    logit_scale: Annotated[
        float | None, _option("--logit-scale", "What the model multiplies its logits by.", "X")
    ] = None
    multi_label: Annotated[
        bool, _option("--multi-label", "Each output is a label of its own, as after a sigmoid.")
    ] = False
    header: Annotated[
        bool | None, _option("--header/--no-header", "Whether a table's first row is a header.")
    ] = None
    label_column: Annotated[
        bool | None,
        _option(
            "--label-column/--no-label-column",
            "Whether a table's first column holds labels or an index.",
        ),
    ] = None

    def load(self, source: str) -> Head:
        return load(source, **asdict(self))
