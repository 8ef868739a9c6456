"""An exact verifier for the classes that a classifier can never predict."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from certify.audit.comparison import compare
    from certify.audit.difference import diff
    from certify.audit.explanation import explain
    from certify.audit.generation import generate
    from certify.audit.surveying import survey
    from certify.kernel.domains import Ball, Box, InputBox, LayerNormRange, RMSNormRange
    from certify.kernel.errors import CertifyError, InputError, Rejected
    from certify.model.head import Head
    from certify.pipeline.checking import check
    from certify.pipeline.proving import as_cvxpy, prove
    from certify.pipeline.result import Result
    from certify.reporting.bundling import bundle
    from certify.reporting.publishing import report
    from certify.sources import export, load

__all__ = [
    "Ball",
    "Box",
    "CertifyError",
    "Head",
    "InputBox",
    "InputError",
    "LayerNormRange",
    "RMSNormRange",
    "Rejected",
    "Result",
    "as_cvxpy",
    "bundle",
    "check",
    "compare",
    "diff",
    "explain",
    "export",
    "generate",
    "load",
    "prove",
    "report",
    "survey",
]

# A name is imported when it is first used, so that checking never loads the search.
_MODULES = {
    "audit.comparison": ("compare",),
    "audit.difference": ("diff",),
    "audit.explanation": ("explain",),
    "audit.generation": ("generate",),
    "reporting.bundling": ("bundle",),
    "reporting.publishing": ("report",),
    "audit.surveying": ("survey",),
    "model.head": ("Head",),
    "kernel.domains": ("Ball", "Box", "InputBox", "LayerNormRange", "RMSNormRange"),
    "kernel.errors": ("CertifyError", "InputError", "Rejected"),
    "pipeline.checking": ("check",),
    "pipeline.proving": ("as_cvxpy", "prove"),
    "pipeline.result": ("Result",),
    "sources": ("export", "load"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
