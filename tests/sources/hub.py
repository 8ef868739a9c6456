"""Real models for the tests marked `models`."""

import pytest

from certify.sources import load
from certify.sources.guards import Unavailable


def load_or_skip(name, **options):
    """Skips only when the model cannot be downloaded. Any other refusal is raised."""
    try:
        return load(name, **options)
    except Unavailable as error:
        pytest.skip(str(error))
