"""Verifies a certificate and writes its report."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from certify.audit.explanation import Explanation, bounds_row
from certify.audit.findings import verified
from certify.kernel.errors import require
from certify.machine.files import atomic_write, require_distinct, require_writable
from certify.pipeline.checking import IN_MEMORY, CertificateLike, opened
from certify.pipeline.result import Result
from certify.pipeline.runners import Progress
from certify.pipeline.tabular import FrozenMapping
from certify.reporting.figures import figures_csv, gather_figures
from certify.reporting.writing import write_page


@dataclass(frozen=True, eq=False)
class Report:
    result: Result
    # The argmaxable classes with the least margins, the weakest first.
    weakest: Explanation
    # Groups of classes with the same row.
    duplicates: tuple[tuple[int, ...], ...]


def report(
    certificate: CertificateLike,
    source: object,
    output: str | os.PathLike[str] | None = None,
    *,
    csv: str | os.PathLike[str] | None = None,
    weakest: int = 10,
    data: object = None,
    progress: Progress | None = None,
    **expected: Any,
) -> Report:
    """Verify a certificate, then write a page to `output` and a row for each class to `csv`.

    An `output` that ends in .md gets a short form, for a model card.
    `data`, and keywords that state what the certificate must be about, are as for `check`.
    """
    require_outputs(output, csv, weakest, certificate, source, data, *expected.values())
    file, head = opened(certificate, source)
    require_outputs(output, csv, weakest, head.origin.source)
    findings = verified(file, head, data=data, progress=progress, **expected)
    built = gather_figures(findings, weakest, progress)
    if output is not None:
        rows_path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        write_page(built, Path(output), None if file.name == IN_MEMORY else file.name, rows_path)
    if csv is not None:
        with atomic_write(csv) as table:
            # The byte order mark tells Excel that this is UTF-8.
            table.write(figures_csv(built).encode("utf-8-sig"))
    rows: tuple[Mapping[str, Any], ...] = tuple(
        findings.row(k) | bounds_row(findings, bounds) for k, bounds in built.weakest.items()
    )
    return Report(
        findings.result,
        Explanation(findings.result, tuple(built.weakest), rows, FrozenMapping(built.weakest)),
        tuple(map(tuple, built.duplicates)),
    )


def require_outputs(
    page: str | os.PathLike[str] | None,
    table: str | os.PathLike[str] | None,
    weakest: int,
    *inputs: object,
) -> None:
    """Fail now, rather than after the long work."""
    require(weakest >= 0, f"--weakest must be at least 0, not {weakest}")
    outputs = [Path(path) for path in (page, table) if path is not None]
    distinct = {path.resolve() for path in outputs}
    require(len(distinct) == len(outputs), "-o and --csv name the same file")
    for output in outputs:
        require_writable(output)
        require_distinct(output, *inputs)
