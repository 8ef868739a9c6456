"""Turns files, models and arrays into heads. A reader is right, or it refuses."""

from certify.sources.formats.exported import export
from certify.sources.loader import load
from certify.sources.vectors import read_numbers

__all__ = ["export", "load", "read_numbers"]
