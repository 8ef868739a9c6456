"""What a screen hands on, whichever processor it ran on."""

from dataclasses import dataclass

from certify.kernel.floats import Floats, Indices, Mask

# Marks a slot that holds a face of the box, or nothing.
NO_ROW = -1


@dataclass(frozen=True, eq=False)
class Screened:
    """Where the screen left some claims. A claim neither won nor refuted is ambiguous."""

    claims: Indices
    won: Mask
    refuted: Mask
    x: Floats
    # The last working set, with dual weights on its atoms of length 1.
    rows: Indices
    alpha: Floats
