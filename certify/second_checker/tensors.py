"""Stored arrays, whose floats are decoded from their bits."""

import math
import struct
import sys
from array import array
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

from .verdicts import form

# Bits of exponent and of fraction.
FLOATS = {"F16": (5, 10), "BF16": (8, 7), "F32": (8, 23), "F64": (11, 52)}
# How memoryview reads each type. Floats are read as their bits.
CODES = {"F16": "H", "BF16": "H", "F32": "I", "F64": "Q", "I8": "b", "I16": "h", "I32": "i"}
CODES |= {"I64": "q", "U8": "B", "U16": "H", "U32": "I", "U64": "Q"}

Vector = list[Fraction]


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: list[int]
    data: bytes
    byteorder: str = "little"
    fortran: bool = False

    def words(self, row: int | None = None) -> list[int]:
        """The stored integers, or bit patterns, of one row or of all in C order."""
        form(self.dtype in CODES, f"the type {self.dtype} is not supported")
        code: Any = CODES[self.dtype]
        size = math.prod(self.shape) * struct.calcsize(code)
        form(len(self.data) == size, "an array's bytes do not fit its shape")
        view = memoryview(self.data).cast(code)
        if row is not None:
            height, width = self.shape
            view = view[row::height] if self.fortran else view[row * width : (row + 1) * width]
        words = array(code, view.tobytes())
        if row is None and self.fortran:
            words = array(code, (words[i] for i in fortran_places(self.shape)))
        if self.byteorder != sys.byteorder:
            words.byteswap()
        return words.tolist()

    def values(self, row: int | None = None) -> Vector:
        unit = denominator(self.dtype)
        return [Fraction(x, unit) for x in numerators(self.words(row), self.dtype)]

    def texts(self) -> list[str]:
        form(self.dtype == "text", "an array is not text")
        text, count = self.data.decode(f"utf-32-{self.byteorder[0]}e"), math.prod(self.shape)
        width = len(text) // max(count, 1)
        return [text[i * width : (i + 1) * width].rstrip("\0") for i in range(count)]


def fortran_places(shape: list[int]) -> list[int]:
    """Where Fortran order keeps each entry, for the entries in C order."""
    places, stride = [0], 1
    for size in shape:
        places = [place + i * stride for place in places for i in range(size)]
        stride *= size
    return places


def denominator(dtype: str) -> int:
    """Every value of a type is a whole multiple of one over this."""
    if dtype not in FLOATS:
        return 1
    exponent_bits, fraction_bits = FLOATS[dtype]
    return 1 << (2 ** (exponent_bits - 1) - 2 + fraction_bits)


@cache
def binades(dtype: str) -> list[tuple[int, int]]:
    """For each sign and exponent: the numerator at fraction 0, and what each step adds to it."""
    exponent_bits, fraction_bits = FLOATS[dtype]
    steps = [1 << e for e in range(2**exponent_bits - 1)]
    positive = [(0, 1)] + [(step << fraction_bits, step) for step in steps]
    return positive + [(-start, -step) for start, step in positive]


def finite(words: list[int], dtype: str) -> bool:
    if dtype not in FLOATS:
        return True
    exponent_bits, fraction_bits = FLOATS[dtype]
    ones = (2**exponent_bits - 1) << fraction_bits
    return ones not in map(ones.__and__, words)


def numerators(words: list[int], dtype: str) -> list[int]:
    """The exact values times denominator(dtype)."""
    if dtype not in FLOATS:
        return words
    form(finite(words, dtype), "an array holds NaN or infinity")
    table, bits = binades(dtype), FLOATS[dtype][1]
    mask = 2**bits - 1
    return [start + step * (w & mask) for w in words for start, step in [table[w >> bits]]]


def float64_bytes(words: list[int], dtype: str) -> bytes:
    """The same values as little-endian float64, with zero unsigned."""
    patterns, bias = [], 1023 - denominator(dtype).bit_length()
    for x in numerators(words, dtype):
        length = x.bit_length()
        if dtype not in FLOATS and length > 53:
            form(x % 2 ** (length - 53) == 0, "the head holds an integer that float64 does not")
        if x and length + bias > 0:
            # The leading bit of the 53 carries into the exponent.
            bits = ((length + bias - 1) << 52) + (abs(x) << 53 >> length)
        else:
            bits = abs(x)  # Zero, or a subnormal float64, whose numerator is its fraction.
        patterns.append(bits | 1 << 63 if x < 0 else bits)
    return struct.pack(f"<{len(patterns)}Q", *patterns)
