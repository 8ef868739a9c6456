"""Check a certificate by the pages in docs/specification/, with the standard library.

Every verdict comes from integers and fractions. These parts share no code with the rest of certify,
and import each other relatively, so that they run under any name. Start reading at certificate.py.
"""

from .certificate import Certificate, check
from .command import main
from .head import Choices
from .verdicts import Rejected

__all__ = ["Certificate", "Choices", "Rejected", "check", "main"]
