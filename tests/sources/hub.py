"""Real models for the tests marked `models`."""

import pytest

from certify.sources import load
from certify.sources.guards import Unavailable

# For each model that was asked for, whether it could be downloaded.
DOWNLOADED = {}


def load_or_skip(name, **options):
    """Skips only when the model cannot be downloaded. Any other refusal is raised."""
    DOWNLOADED[name] = True
    try:
        return load(name, **options)
    except Unavailable as error:
        DOWNLOADED[name] = False
        pytest.skip(str(error))
