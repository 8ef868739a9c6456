"""What the user says about a source."""
# ruff: noqa: RUF009  (`_option` gives a field, not a default that instances would share)

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any

from certify.kernel.errors import InputError

NO_BIAS = "none"


def _option(text: str, metavar: str | None = None, *, default: bool | None = None) -> Any:
    """A choice and its help. One without a `metavar` is a switch."""
    return field(default=default, metadata={"help": text, "metavar": metavar})


@dataclass(frozen=True, kw_only=True)
class Choices:
    """Each field is a keyword of `load` and a command-line flag. None lets the source decide."""

    weight: str | None = _option("The tensor that is the head.", "NAME")
    bias: Any = _option("The bias: a tensor, a column, a file, or 'none'.", "NAME")
    transpose: bool = _option("The weights are stored as features by classes.", default=False)
    labels: str | PathLike[str] | Iterable[object] | None = _option(
        "The classes' names: one a line, CSV or JSON.", "FILE"
    )
    tokenizer: Any = _option("The folder or model to take the tokenizer from.", "NAME")
    base: str | PathLike[str] | None = _option(
        "The model that an adapter or new tokens are for.", "NAME"
    )
    revision: str | None = _option("A Hugging Face branch, tag or commit.", "REV")
    norm_kind: str | None = _option("The norm before the head: layernorm or rmsnorm.", "KIND")
    norm_gain: Any = _option("That norm's gain: a tensor or a file.", "NAME")
    norm_shift: Any = _option("That norm's shift: a tensor or a file.", "NAME")
    norm_plus_one: bool = _option("That norm multiplies by 1 + the stored gain.", default=False)
    logit_scale: float | None = _option("What the model multiplies its logits by.", "X")
    multi_label: bool = _option(
        "Each output is a label of its own, as after a sigmoid.", default=False
    )
    raw_output: bool = _option(
        "Take the model's output as it is, as VNN-LIB does, and look for no head.", default=False
    )
    reference_class: str | None = _option(
        "Add the class that R and statsmodels leave out: first, last or none.", "WHERE"
    )
    input_shape: str | Iterable[int] | None = _option(
        "One input's shape, where the model leaves it open: 32,32,3.", "SIZES"
    )
    header: bool | None = _option("Whether a table's first row is a header.")
    label_column: bool | None = _option("Whether a table's first column holds labels or an index.")

    def __post_init__(self) -> None:
        for switch in fields(self):
            if switch.default is False:
                vars(self)[switch.name] = bool(getattr(self, switch.name))
        if self.input_shape is not None:
            vars(self)["input_shape"] = _sizes_as_text(self.input_shape)
        if self.norm_kind not in (None, "layernorm", "rmsnorm"):
            raise InputError(f"--norm-kind is layernorm or rmsnorm, not {self.norm_kind!r}")
        if self.reference_class not in (None, "first", "last", "none"):
            raise InputError(
                f"--reference-class is first, last or none, not {self.reference_class!r}"
            )
        if self.raw_output:
            changes = ("bias", "transpose", "logit_scale", "norm_kind", "reference_class")
            self.forbid(*changes, source="a model's raw output, which VNN-LIB is about")
        described = self.given().keys() & {"norm_kind", "norm_gain", "norm_shift", "norm_plus_one"}
        if described and not described >= {"norm_kind", "norm_gain"}:
            raise InputError("a norm needs both --norm-kind and --norm-gain")
        if not isinstance(self.labels, Iterable | PathLike | None):
            raise InputError("labels must be a file's path, or one name for each class")
        if not isinstance(self.weight, str | None):
            raise InputError("weight is the name of a tensor; pass an array as the source itself")

    def sample_shape(self) -> tuple[int, ...] | None:
        text = self.input_shape
        return None if text is None else tuple(map(int, str(text).split(",")))

    def given(self) -> dict[str, Any]:
        values = {one: getattr(self, one.name) for one in fields(self)}
        return {one.name: value for one, value in values.items() if value is not one.default}

    def flags(self) -> str:
        """The choices as one would type them. Values that are only in memory are left out."""
        words = []
        for name, value in self.given().items():
            if isinstance(value, bool):
                words.append(flag(name if value else f"no_{name}"))
            elif isinstance(value, str | PathLike | int | float):
                words += [flag(name), str(value)]
        return shlex.join(words)

    def forbid(self, *names: str, source: str) -> None:
        """Refuse choices that would otherwise be ignored."""
        for name in names:
            if name in self.given():
                raise InputError(f"{flag(name)} does not apply to {source}")

    def overrule(self, weight: str) -> bool:
        """Whether the user asks for something other than the tensor `weight`, as it stands."""
        if self.transpose and self.weight is None:
            raise InputError(
                f"the orientation of the head {weight} is known, so --transpose needs --weight"
            )
        return self.transpose or self.weight not in (None, weight)


def _sizes_as_text(sizes: object) -> str:
    parts = [sizes] if isinstance(sizes, str) or not isinstance(sizes, Iterable) else sizes
    text = ",".join(map(str, parts)).replace(" ", "").replace("x", ",")
    if not re.fullmatch(r"[1-9][0-9]{0,8}(,[1-9][0-9]{0,8})*", text):
        raise InputError(f"--input-shape is sizes without the batch, such as 3,32,32, not {text!r}")
    return text


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
