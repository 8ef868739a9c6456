"""What a proof and its hash cover, in everyday words."""

import numpy as np

from certify.audit.findings import Findings
from certify.kernel.domains import Ball, Box, Domain, InputBox
from certify.kernel.floats import Mask


def scope(findings: Findings) -> str:
    """Which features or inputs the proof is about."""
    limits = f"within the limits chosen for this audit{_limits(findings.statement.domain)}"
    if findings.model.network:
        return f"The proof follows every layer, for all inputs {limits}."
    if findings.result.own_range:
        return "The proof covers all features that the layer before the last is able to put out."
    if has_set_limits(findings):
        return f"The proof covers all features {limits}."
    return "The proof covers all features, however large."


def hashed(findings: Findings) -> str:
    """What the hash covers."""
    layers = "every layer" if findings.model.network else "the last layer alone"
    return (
        f"It covers the shape, weights and biases of {layers}. It is not the checksum of the "
        "model's file, and stays the same if the same numbers are saved in another format."
    )


def is_bounded(findings: Findings) -> bool:
    return findings.statement.domain.radius_squared is not None or bool(_has_ends(findings).all())


def _has_ends(findings: Findings) -> Mask:
    domain = findings.statement.domain
    return np.isfinite(
        [domain.lower, domain.upper] if isinstance(domain, Box | InputBox) else [np.inf]
    )


def has_set_limits(findings: Findings) -> bool:
    return not findings.result.own_range and (
        bool(_has_ends(findings).any()) or is_bounded(findings)
    )


def _limits(domain: Domain) -> str:
    if isinstance(domain, Ball):
        return f": a total size of at most {domain.radius:g}"
    if not isinstance(domain, Box | InputBox):
        return ""
    if len(np.unique(domain.lower)) > 1 or len(np.unique(domain.upper)) > 1:
        return ": each has its own"
    ends = {"at least": domain.lower[0], "at most": domain.upper[0]}
    return ": each is " + " and ".join(
        f"{x} {end:g}" for x, end in ends.items() if np.isfinite(end)
    )
