"""The model that the checker's user names."""

import copy
import hashlib
import struct
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from .arithmetic import split
from .exports import NETWORK_READERS, exact
from .files import Source, read_model
from .progress import WORK_PER_ENTRY, Progress
from .scaled import Scaled
from .tensors import Tensor, denominator, float64_bytes, numerators
from .verdicts import form


class Choices(NamedTuple):
    """Which arrays make up the head, and what its file does not say. Each is one of the flags."""

    weight: str | None = None
    bias: str | None = None
    norm_kind: str | None = None
    norm_gain: str | None = None
    norm_shift: str | None = None
    scale: float | None = None


class Head:
    """The head that the user names. Rows of W stay packed, and are decoded one at a time."""

    def __init__(self, source: Source, flags: Choices, whole_network: bool) -> None:
        named = {"W": flags.weight, "b": flags.bias}
        named |= {"gain": flags.norm_gain, "shift": flags.norm_shift, "range": None, "scale": None}
        wanted = {name or role for role, name in named.items()}
        prefixes = tuple(f"{prefix}." for prefix in NETWORK_READERS if whole_network)
        stored = read_model(source, lambda name: name in wanted or name.startswith(prefixes))
        prefix = next((x for x in NETWORK_READERS if f"{x}.inputs" in stored), None)
        for role in ("W", "b", "scale") if prefix else ():
            form(f"{prefix}.{role}" in stored, f"the head has no array {prefix}.{role}")
            stored[role] = stored[f"{prefix}.{role}"]
        for name in [flags.weight or "W", *filter(None, named.values())]:
            form(name in stored, f"the head has no array {name}; see --help")
        found = {
            role: stored[key] for role, name in named.items() if (key := name or role) in stored
        }

        self.weight = found["W"]
        form(len(self.weight.shape) == 2, "W is not a matrix")
        self.n, self.d = self.weight.shape
        form(1 <= self.n <= 2**24 and 1 <= self.d <= 2**20, "the head's shape is out of bounds")
        for role, size in (("b", self.n), ("gain", self.d), ("shift", self.d)):
            form(role not in found or found[role].shape == [size], f"{role} has the wrong shape")
        self.bias = found.get("b", Tensor("U8", [self.n], bytes(self.n)))
        self.b = self.bias.values()
        self.gain = found["gain"].values() if "gain" in found else None
        self.shift = found["shift"].values() if "shift" in found else [Fraction(0)] * self.d
        self.norm = flags.norm_kind
        if self.norm is None and "range" in found:
            [self.norm] = found["range"].texts()
        if flags.scale is not None:
            found["scale"] = Tensor("F64", [1], struct.pack("<d", flags.scale))
        self.scale = found["scale"].values() if "scale" in found else [Fraction(1)]
        self.exported = NETWORK_READERS[prefix](stored) if prefix else None
        self.network = self.exported.network if self.exported else None
        fits = not self.network or self.network.sizes[-1] == self.d
        form(fits, "the network's last value does not fit its head")
        self.unit = denominator(self.weight.dtype)
        self.rounding: Callable[[int], int] | None = None

    def row(self, i: int) -> list[int]:
        """Row i times `unit`."""
        row = numerators(self.weight.words(i), self.weight.dtype)
        return list(map(self.rounding, row)) if self.rounding else row

    def sum_of_rows(self, shares: dict[int, int]) -> list[int]:
        whole = [0] * self.d
        for i, share in shares.items():
            whole = [x + share * w for x, w in zip(whole, self.row(i), strict=True)]
        return whole

    def sha256(self, progress: Progress) -> str:
        digest = hashlib.sha256(struct.pack("<QQ", self.n, self.d))
        for i in range(self.n):
            digest.update(float64_bytes(self.weight.words(i), self.weight.dtype))
            progress.advance(WORK_PER_ENTRY * self.d)
        digest.update(float64_bytes(self.bias.words(), self.bias.dtype))
        if self.exported:
            digest.update(self.exported.hashed)
        return digest.hexdigest()

    def left_by_float32(self) -> "Head":
        """With W, b and the scale in the network, for noise: docs/specification/split-rule.md."""
        assert self.network
        n, weights = self.n, exact(self.weight)
        rows = split(weights.whole, [self.d] * n)
        picks = all([*filter(None, row)] == [weights.unit] for row in rows)
        if picks and not any(self.b) and self.scale == [1]:
            return self
        head = copy.copy(self)
        head.network = self.network.with_head(weights, Scaled.of(self.b), *self.scale)
        head.weight = Tensor("U8", [n, n], (b"\1" + bytes(n)) * (n - 1) + b"\1")
        head.d, head.unit, head.b = n, 1, [Fraction(0)] * n
        return head

    @cached_property
    def fingerprints(self) -> list[tuple[bytes, Fraction]]:
        """Equal for two classes just when they are twins."""
        rows = (float64_bytes(self.weight.words(i), self.weight.dtype) for i in range(self.n))
        return [(hashlib.sha256(row).digest(), b) for row, b in zip(rows, self.b, strict=True)]
