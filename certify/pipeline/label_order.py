"""Notices a model whose labels have changed places since its proof.

A proof is about class numbers, so it stays valid. But they then stand for other classes.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence

from certify.model.head import Head

LABELS = "labels"
LABELS_MOVED = "the model's labels are in another order than when it was proved"


def label_hint(head: Head) -> str:
    """A digest of which labels there are, and then one of their order."""
    labels = head.labels
    return f"{_digest(sorted(labels))} {_digest(labels)}" if labels else ""


def labels_moved(head: Head, hints: Mapping[str, str]) -> bool:
    """Other labels altogether are the user's own choice, as with --labels."""
    which, _, order = hints.get(LABELS, "").partition(" ")
    labels = head.labels or ()
    return bool(which) and _digest(labels) != order and _digest(sorted(labels)) == which


def _digest(labels: Sequence[str]) -> str:
    return hashlib.sha256(json.dumps(labels).encode()).hexdigest()[:16]
