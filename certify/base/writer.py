"""Writes certificate files. Nothing here needs to be trusted, since reading checks it all."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import safetensors.numpy

from certify.base.files import atomic_write
from certify.kernel.certificate import Certificate
from certify.kernel.evidence import Evidence, WitnessBlock
from certify.kernel.floats import Indices
from certify.kernel.reader import FORMAT, VERSION


def write_certificate(certificate: Certificate, path: str | os.PathLike[str]) -> None:
    with atomic_write(path) as file:
        file.write(serialise(certificate))


def serialise(certificate: Certificate) -> bytes:
    statement, undecided = certificate.statement, certificate.undecided
    reasons = {reason: i for i, reason in enumerate(dict.fromkeys(undecided.values()))}
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "sha256": statement.sha256,
        "rows": statement.shape[0],
        "features": statement.shape[1],
        "domain": statement.domain.kind,
        "reasons": list(reasons),
        "hints": dict(certificate.hints),
    }
    arrays = {
        "manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8),
        "scale": np.array([statement.scale], np.float64),
        "margin": np.array([statement.margin], np.float64),
        "classes": statement.classes,
        "excluded": statement.excluded,
        **{f"domain.{name}": array for name, array in statement.domain.arrays().items()},
        **_evidence_arrays(certificate.evidence),
        "undecided.classes": _indices(undecided),
        "undecided.reasons": _indices(reasons[reason] for reason in undecided.values()),
    }
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in arrays.items()})


def _evidence_arrays(evidence: Evidence) -> dict[str, Any]:
    witnesses, refutations = evidence.witnesses, evidence.refutations
    arrays = {
        "witness.classes": _indices(w.index for w in witnesses),
        **_integers("witness.numerators", (p for w in witnesses for p in w.numerators)),
        **_integers("witness.denominators", (w.denominator for w in witnesses)),
        "refutation.classes": _indices(r.index for r in refutations),
        "refutation.sizes": _indices(len(r.rivals) for r in refutations),
        "refutation.rivals": _indices(i for r in refutations for i in r.rivals),
        **_integers("refutation.weights", (a for r in refutations for a in r.weights)),
    }
    for number, block in enumerate(merged_blocks(evidence.blocks)):
        arrays[f"block.{number}.classes"] = _indices(block.classes)
        arrays[f"block.{number}.coordinates"] = block.coordinates
        if block.basis is not None:
            arrays[f"block.{number}.basis"] = block.basis
    return arrays


def merged_blocks(blocks: Iterable[WitnessBlock]) -> list[WitnessBlock]:
    """One block for each basis and dtype, so that a basis is stored and projected once."""
    groups = defaultdict(list)
    for block in blocks:
        basis = None if block.basis is None else (block.basis.dtype, block.basis.tobytes())
        groups[basis, block.coordinates.dtype, block.coordinates.shape[1:]].append(block)
    return [
        WitnessBlock(
            np.concatenate([block.classes for block in group]),
            np.concatenate([block.coordinates for block in group]),
            group[0].basis,
        )
        for group in groups.values()
    ]


def _indices(values: Iterable[int]) -> Indices:
    return np.fromiter(values, np.int64)


def _integers(name: str, values: Iterable[int]) -> dict[str, Any]:
    parts = [x.to_bytes(x.bit_length() // 8 + 1, "little", signed=True) for x in values]
    return {
        f"{name}.lengths": _indices(map(len, parts)),
        f"{name}.bytes": np.frombuffer(b"".join(parts), np.uint8),
    }
