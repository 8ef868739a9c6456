"""Conversions that keep every value exact.

They work on bits, because a thread may be set to flush subnormal numbers to zero (as
`torch.set_flush_denormal` does), and then even a cast or a comparison loses them.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from certify.kernel.errors import InputError

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

# For the float filters: the precision, and the largest size that cannot lead to overflow.
EPSILON_64, RANGE_64 = 2.0**-52, 2.0**150

_SIGN = np.int64(-(2**63))


def as_floats(values: object, name: str) -> Floats:
    """The same numbers as float32 or float64, from an array, a torch tensor or nested lists."""
    if hasattr(values, "detach"):
        values = _from_tensor(values, name)
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers") from error
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.name in ("float16", "bfloat16"):
        return array.astype(np.float32)
    if array.dtype not in (np.float32, np.float64) and array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold real numbers of at most 64 bits, not {array.dtype}")
    floats = array if array.dtype.kind == "f" else array.astype(np.float64)
    # NumPy rounds a large integer in that cast, and also beside a float in a list.
    if floats is not array or not isinstance(values, np.ndarray):
        large = np.abs(floats) >= 2**53
        given = np.asarray(values, dtype=object)[large] if large.any() else ()
        if any(isinstance(x, int | np.integer) and int(x) != float(x) for x in given):
            raise InputError(f"{name} holds an integer that float64 cannot hold exactly")
    return floats


def _from_tensor(tensor: Any, name: str) -> object:
    try:
        tensor = tensor.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{name} must be a dense tensor of real numbers: {error}") from error


def widen(values: Floats) -> Floats:
    """A float64 copy with the same values."""
    wide = values.astype(np.float64, order="C")
    if values.dtype == np.float32:
        fraction = values.view(np.uint32) & np.uint32(0x7FFFFFFF)
        subnormal = (fraction > 0) & (fraction < 0x800000)
        if subnormal.any():
            wide[subnormal] = np.copysign(fraction[subnormal] * 2.0**-149, wide[subnormal])
    return wide


def size(values: ArrayLike, limit: float = RANGE_64) -> Floats:
    """|x|, raised so that underflow is a relative error, and infinite if overflow is possible."""
    magnitude = np.abs(widen(np.asarray(values)))
    return np.where(magnitude <= limit, magnitude + 1 / limit, np.inf)


def ordinals(values: Floats) -> Indices:
    """Integers that are ordered, and equal, exactly as the floats are."""
    bits = widen(values).view(np.int64)
    return np.where(bits < 0, _SIGN - bits, bits)


def canonical_bytes(values: Floats) -> bytes:
    """Little-endian float64 with -0 written as +0, so that equal values have equal bytes."""
    bits = widen(values).view(np.int64)
    bits[bits == _SIGN] = 0
    return bits.astype("<i8", copy=False).tobytes()


def same_number(a: float, b: float) -> bool:
    return canonical_bytes(np.array([a])) == canonical_bytes(np.array([b]))


def frozen_vector(values: object, name: str, *, infinite: bool = False) -> Floats:
    """A read-only float64 vector; a single number becomes a vector of one."""
    vector = widen(np.atleast_1d(as_floats(values, name)))
    if vector.ndim != 1:
        raise InputError(f"{name} must be a vector, not an array of shape {vector.shape}")
    bad = np.isnan(vector) if infinite else ~np.isfinite(vector)
    if bad.any():
        where = f" at position {bad.argmax()}" if len(vector) > 1 else ""
        raise InputError(f"{name} is {vector[bad][0]}{where}")
    vector.flags.writeable = False
    return vector


def finite_number(value: object, name: str) -> float:
    """One finite float64."""
    vector = frozen_vector(value, name)
    if len(vector) != 1:
        raise InputError(f"{name} must be one number")
    return float(vector[0])


def positive_number(value: object, name: str) -> float:
    """One finite float64 above zero."""
    number = finite_number(value, name)
    if ordinals(np.array([number]))[0] <= 0:
        raise InputError(f"{name} must be greater than 0, not {number:g}")
    return number


def row_slices(count: int, width: int, cells: int = 2**19) -> list[slice]:
    """Consecutive slices of `count` rows, each of about `cells` numbers."""
    step = max(1, cells // max(1, width))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
