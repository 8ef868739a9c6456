"""Tests a head against features and logits that were saved from the real model."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from certify.kernel.domains import Domain
from certify.kernel.errors import require
from certify.kernel.floats import Floats, Mask, row_slices, widen
from certify.model.head import Head
from certify.rounding import float_above
from certify.sources.files import open_tensors

# The relative error of one rounding, coarsest type first.
_ROUNDING = {"bfloat16": 2.0**-8, "float16": 2.0**-11, "float32": 2.0**-24}
# How many roundings lie between a norm's output and a logit: casts, bias, scale and cap.
_ROUNDINGS = 4


@dataclass(frozen=True, kw_only=True)
class Probe:
    samples: int
    # The arithmetic that the model is taken to have used.
    precision: str
    largest_error: float
    # Samples with a logit that is further off than rounding explains.
    mismatched: list[int]
    # Samples whose features lie outside the head's own range; None if that is unknown.
    outside: list[int] | None

    @property
    def passed(self) -> bool:
        return not self.mismatched and not self.outside


def read_probe(path: str | os.PathLike[str], head: Head) -> tuple[Floats, Floats]:
    """The arrays `features` (…, d) and `logits` (…, n) of a file, with one sample a row."""
    tensors = open_tensors(Path(path))
    arrays = []
    for name, size in (("features", head.shape[1]), ("logits", head.shape[0])):
        require(
            name in tensors, f"{path} needs arrays named features and logits, and has no {name}"
        )
        require(
            tensors[name].shape[-1:] == (size,) and 0 not in tensors[name].shape,
            f"{tensors[name]} in {path} does not fit the head: rows need {size}",
        )
        arrays.append(tensors[name].floats().reshape(-1, size))
        require(
            np.isfinite(arrays[-1]).all(),
            f"{name} in {path} are not all finite: save them before any masking",
        )
    features, logits = arrays
    require(
        len(features) == len(logits),
        f"{path} has {len(features)} rows of features but {len(logits)} of logits",
    )
    return features, logits


@np.errstate(all="ignore")
def probe(head: Head, features: Floats, logits: Floats) -> Probe:
    """A test of the reader, in floating point. It is evidence, and no proof."""
    precision = _precision(logits)
    rounding = _ROUNDING[precision]
    z = widen(features)
    mismatched, largest = np.zeros(len(z), dtype=bool), 0.0
    for rows in row_slices(head.shape[0], max(head.shape[1], len(z))):
        expected, allowed = _logits(head, rows, z, rounding)
        error = np.abs(expected - logits[:, rows])
        mismatched |= ~(error <= allowed).all(axis=1)
        largest = max(largest, float(np.nan_to_num(error).max()))
    rounding = max(rounding, _ROUNDING[_precision(features)])
    inside = None if head.own_range is None else _inside(head.own_range, z, rounding)
    return Probe(
        samples=len(z),
        precision=precision,
        largest_error=largest,
        mismatched=np.flatnonzero(mismatched).tolist(),
        outside=None if inside is None else np.flatnonzero(~inside).tolist(),
    )


def _precision(values: Floats) -> str:
    """Judged by the values, since half precision is usually widened to be saved."""
    import ml_dtypes  # slow to load, and every command imports this module

    for name, kind in (("bfloat16", ml_dtypes.bfloat16), ("float16", np.float16)):
        if (values.astype(kind).astype(values.dtype) == values).all():
            return name
    return "float32"


def _logits(head: Head, rows: slice, z: Floats, rounding: float) -> tuple[Floats, Floats]:
    """The logits of some classes, and how far the model's own may be from them."""
    weights, bias = widen(head.weights[rows]), head.bias[rows]
    expected = z @ weights.T + bias
    # Roundings of the terms are independent and add like a random walk. The sum is kept in
    # float32 at least, whose d roundings are each relative to a partial sum.
    sizes = np.sqrt(z**2 @ weights.T**2) + np.abs(expected) + np.abs(bias)
    summing = np.sqrt(head.shape[1]) * _ROUNDING["float32"] * (np.abs(z) @ np.abs(weights).T)
    allowed = head.scale * (_ROUNDINGS * rounding * sizes + summing)
    expected *= head.scale
    if head.soft_cap is not None:
        expected = head.soft_cap * np.tanh(expected / head.soft_cap)
    return expected, allowed


def _inside(domain: Domain, z: Floats, rounding: float) -> Mask:
    d = z.shape[1]
    slack = _ROUNDINGS * rounding + np.sqrt(d) * _ROUNDING["float32"]
    if domain.radius_squared is None:
        room, (lower, upper) = slack * np.abs(z), domain.ends(d)
        return ((z + room >= lower) & (z - room <= upper)).all(axis=1)
    (gain, shift), limit = domain.gain_and_shift(d), float_above(domain.radius_squared)
    offset, room, free = z - shift, slack * (np.abs(z) + np.abs(shift)), gain == 0
    inside = (np.abs(offset) <= room)[:, free].all(axis=1)
    u, doubt = offset[:, ~free] / gain[~free], room[:, ~free] / np.abs(gain[~free])
    squared = (np.maximum(np.abs(u) - doubt, 0) ** 2).sum(axis=1)
    if domain.centred:
        # u sums to 0. Where a gain is 0, u is not seen, and may make up the difference.
        excess = np.maximum(np.abs(u.sum(axis=1)) - doubt.sum(axis=1) - slack * d, 0)
        if free.any():
            squared += excess**2 / free.sum()
        else:
            inside &= excess == 0
    return inside & (squared <= limit * (1 + slack) ** 2)
