"""Float estimates of margins, for ranking and plotting classes. None is certified."""

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.evidence import WitnessBlock
from certify.kernel.filters import Filter
from certify.kernel.floats import Floats
from certify.search.geometry import Geometry
from certify.search.starts import propose_starts, whiten

# A witness may win narrowly by chance, so this many of the narrowest get a second point.
SECOND_LOOKS = 1024


@np.errstate(all="ignore")
def estimate_margins(findings: Findings) -> Floats:
    """By class: the margin at the best point known for it, in logits; NaN if it has none."""
    head, statement = findings.head, findings.statement
    evidence, sweeper = findings.result.certificate.evidence, Filter(head, statement)
    margins = np.full(head.shape[0], np.nan)

    def try_points(block: WitnessBlock) -> None:
        if block.basis is None and len(block.classes) <= head.shape[1]:
            # As their own basis, a few points need only a small projection.
            block = WitnessBlock(block.classes, np.eye(len(block.classes)), block.coordinates)
        gaps = np.nan_to_num(sweeper.sweep(block)[0] * statement.scale, nan=0, posinf=0, neginf=0)
        margins[block.classes] = np.fmax(margins[block.classes], gaps.clip(min=statement.margin))

    for block in evidence.blocks:
        try_points(block)
    margins[[witness.index for witness in evidence.witnesses]] = statement.margin
    narrowest = np.argsort(margins)[: min(SECOND_LOOKS, len(findings.result.argmaxable))]
    if len(narrowest):
        geometry = Geometry(head, statement)
        try_points(propose_starts(geometry, whiten(geometry), narrowest, with_basis=False))
    return margins
