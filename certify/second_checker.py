"""Runs the package of the same name beside this file, without importing the rest of certify.

For a copy that needs nothing beside it, run this with --save-checker FILE.
"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = str(Path(__file__).resolve().parent)
    # Last, so that no module of certify can hide one of the standard library.
    sys.path = [*(entry for entry in sys.path if entry != folder), folder]
    runpy.run_module("second_checker", run_name="__main__")
