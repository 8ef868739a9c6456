"""An exact verifier for the classes that a classifier can never predict."""

from certify.pipeline.checking import check
from certify.pipeline.proving import as_cvxpy, prove
from certify.pipeline.result import Result
from certify.sources import export, load
from certify.statement.domains import Ball, Box, LayerNormRange, RMSNormRange
from certify.statement.errors import CertifyError, InputError, Rejected
from certify.statement.head import Head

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
