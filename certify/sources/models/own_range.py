"""What the layer before a head can put out."""

import numpy as np

from certify.kernel.domains import NormRange
from certify.kernel.floats import Floats, widen
from certify.sources.models.config import Config
from certify.sources.models.family import Family, LastActivation, LastNorm
from certify.sources.reading import Reading


def read_range(reading: Reading, family: Family, config: Config) -> None:
    before = family.before(config) if callable(family.before) else family.before
    if isinstance(before, LastNorm):
        _read_norm(reading, before, family, config)
    elif isinstance(before, LastActivation):
        reading.own_range, reading.range_note = before.box, f"{before.name} before the head"
    else:
        reading.range_note = before.reason


def _read_norm(reading: Reading, norm: LastNorm, family: Family, config: Config) -> None:
    tensors, module = reading.tensors, norm.module
    if "{last}" in module:
        module = module.format(last=int(config.number(norm.depth, 12)) - 1)
    gain = family.stored([f"{module}.weight", f"{module}.gamma"], tensors)
    shift = family.stored([f"{module}.bias", f"{module}.beta"], tensors)
    if gain is None or norm.shifted != (shift is not None):
        reading.range_note = f"{module.lstrip('*')} is not stored as its architecture has it"
        return
    gains, shifts = tensors[gain].vector(), tensors[shift].vector() if shift else None
    reading.range_note = gain + (f" and {shift}" if shift else "")
    if norm.plus_one and not (norm.added_by_mlx and tensors[gain].library == "mlx"):
        # These models cast the gain to float32, whatever its type.
        set_range_plus_one(reading, norm.kind, gains.astype(np.float32), shifts)
        reading.range_note = f"1 + {reading.range_note}"
    else:
        reading.own_range = norm.kind(gains, shifts)


def set_range_plus_one(
    reading: Reading, kind: type[NormRange], gain: Floats, shift: Floats | None
) -> None:
    """Models add the 1 in float32, so the sum as rounded there is the gain that they apply.

    The values decide, not their type: a float32 gain gives one range from any kind of file.
    """
    with np.errstate(over="ignore"):
        narrow = gain.astype(np.float32)
    sums = [narrow + np.float32(1), widen(gain) + 1]
    if not np.array_equal(narrow, gain):
        sums.reverse()
    reading.own_range, reading.gain_plus_one = kind(sums[0], shift), True
    has_other = np.isfinite(sums[1]).all() and not np.array_equal(sums[0], sums[1])
    reading.former_ranges = (kind(sums[1], shift),) if has_other else ()
