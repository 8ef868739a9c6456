"""The model that the checker's user names."""

import hashlib
import struct
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from .files import Source, read_model
from .network import Network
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
        stored = read_model(
            source, lambda name: name in wanted or (whole_network and "network." in name)
        )
        if has_network := whole_network and "network.inputs" in stored:
            for role in ("W", "b", "scale"):
                form(f"network.{role}" in stored, f"the head has no array network.{role}")
                stored[role] = stored[f"network.{role}"]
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
            encoding = "utf-32-be" if found["range"].byteorder == "big" else "utf-32-le"
            self.norm = found["range"].data.decode(encoding).rstrip("\0")
        if flags.scale is not None:
            found["scale"] = Tensor("F64", [1], struct.pack("<d", flags.scale))
        self.scale = found["scale"].values() if "scale" in found else [Fraction(1)]
        self.network = Network(stored, self.d) if has_network else None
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

    def sha256(self) -> str:
        digest = hashlib.sha256(struct.pack("<QQ", self.n, self.d))
        for i in range(self.n):
            digest.update(float64_bytes(self.weight.words(i), self.weight.dtype))
        digest.update(float64_bytes(self.bias.words(), self.bias.dtype))
        if self.network:
            digest.update(struct.pack("<QQ", self.network.inputs, len(self.network.layers)))
            digest.update(b"".join(layer.hashed for layer in self.network.layers))
        return digest.hexdigest()

    @cached_property
    def fingerprints(self) -> list[tuple[bytes, Fraction]]:
        """Equal for two classes just when they are twins."""
        rows = (float64_bytes(self.weight.words(i), self.weight.dtype) for i in range(self.n))
        return [(hashlib.sha256(row).digest(), b) for row, b in zip(rows, self.b, strict=True)]
