"""Changes to a certificate's file."""

from dataclasses import replace

import numpy as np

from certify.pipeline.storing import read_certificate, write_certificate


def edit(path, **changes):
    write_certificate(replace(read_certificate(path), **changes), path)


def forget(path, k):
    """Make class k undecided."""
    kept = read_certificate(path).evidence.about(np.setdiff1d(range(5), k))
    edit(path, evidence=kept, undecided={k: "\x1b[2Jno time"})
