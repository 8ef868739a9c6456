"""What the user says about a source."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any

from certify.kernel.errors import InputError

NO_BIAS = "none"


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of `load`. None always means that the source decides."""

    weight: str | None = None
    bias: Any = None
    transpose: bool = False
    labels: Any = None
    revision: str | None = None
    norm_kind: str | None = None
    norm_gain: Any = None
    norm_shift: Any = None
    norm_plus_one: bool = False
    logit_scale: float | None = None
    multi_label: bool = False
    header: bool | None = None
    label_column: bool | None = None

    def __post_init__(self) -> None:
        if self.norm_kind not in (None, "layernorm", "rmsnorm"):
            raise InputError(f"--norm-kind is layernorm or rmsnorm, not {self.norm_kind!r}")
        described = self.given().keys() & {"norm_kind", "norm_gain", "norm_shift", "norm_plus_one"}
        if described and not described >= {"norm_kind", "norm_gain"}:
            raise InputError("a norm needs both --norm-kind and --norm-gain")
        if not isinstance(self.labels, Iterable | PathLike | None):
            raise InputError("labels must be a file's path, or one name for each class")
        if not isinstance(self.weight, str | None):
            raise InputError("weight is the name of a tensor; pass an array as the source itself")

    def given(self) -> dict[str, Any]:
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: value for field, value in values.items() if value is not field.default}

    def flags(self) -> str:
        """The choices as one would type them. Values that are only in memory are left out."""
        words = []
        for name, value in self.given().items():
            if isinstance(value, bool):
                words.append(_flag(name if value else f"no_{name}"))
            elif isinstance(value, str | PathLike | int | float):
                words += [_flag(name), str(value)]
        return shlex.join(words)

    def forbid(self, *names: str, source: str) -> None:
        """Refuse choices that would otherwise be ignored."""
        for name in names:
            if name in self.given():
                raise InputError(f"{_flag(name)} does not apply to {source}")

    def overrule(self, weight: str) -> bool:
        """Whether the user asks for something other than the tensor `weight`, as it stands."""
        if self.transpose and self.weight is None:
            raise InputError(
                f"the orientation of the head {weight} is known, so --transpose needs --weight"
            )
        return self.transpose or self.weight not in (None, weight)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
