"""Runs a check on many random models. CERTIFY_RANDOM_MODELS says on how many."""

import os
from collections import Counter

from certify.kernel.errors import InputError


def share_agreed(outcome, path, usually):
    """`outcome(seed, path)` gives "agreed" or "refused by name". Any other end is a failure."""
    counts, failures = Counter(), []
    for seed in range(int(os.environ.get("CERTIFY_RANDOM_MODELS", usually))):
        try:
            counts[outcome(seed, path)] += 1
        except (AssertionError, InputError) as error:
            failures.append(f"seed {seed}: {error}")
    print(f"{dict(counts)}, failed: {len(failures)}")
    assert not failures, "\n".join(failures)
    return counts["agreed"] / counts.total()
