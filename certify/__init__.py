"""An exact verifier for the classes that a classifier can never predict."""

from certify.base.head import Head
from certify.kernel.domains import Ball, Box, LayerNormRange, RMSNormRange
from certify.kernel.errors import CertifyError, InputError, Rejected
from certify.pipeline.checking import check
from certify.pipeline.proving import as_cvxpy, prove
from certify.pipeline.result import Result
from certify.sources import export, load

__all__ = [
    "Ball",
    "Box",
    "CertifyError",
    "Head",
    "InputError",
    "LayerNormRange",
    "RMSNormRange",
    "Rejected",
    "Result",
    "as_cvxpy",
    "check",
    "export",
    "load",
    "prove",
]
