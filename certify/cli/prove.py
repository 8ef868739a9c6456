"""`certify prove`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from certify.audit.findings import Findings
from certify.audit.rounding_notice import rounding_notice
from certify.cli.command import (
    OUTPUT,
    AsJson,
    Classes,
    Data,
    Exit,
    SourceName,
    TextFile,
    command,
    option,
)
from certify.cli.flags import GateOptions, RunOptions, SourceOptions, StatementOptions
from certify.cli.output import STAGE_NAMES, file_size, warn
from certify.cli.records import RecordOptions
from certify.cli.summary import exit_code, summarise
from certify.model.head import Head
from certify.pipeline import proving
from certify.pipeline.replay import Replay, summary

Output = Annotated[
    Path | None, option("-o --output", "Write the certificate here.", "CERT"), OUTPUT
]


@command
def prove(
    name: SourceName,
    statement: StatementOptions,
    gating: GateOptions,
    records: RecordOptions,
    reading: SourceOptions,
    running: RunOptions,
    output: Output = None,
    classes: Classes = None,
    data: Data = None,
    text: TextFile = None,
    as_json: AsJson = False,
) -> Exit:
    """Decide which classes can ever be the argmax, with evidence for each."""
    started, source = time.monotonic(), reading.source(name, statement.warnings)
    with records.watching(name, has_rules=bool(statement.rules)):
        result = proving.prove(
            source,
            classes=classes,
            data=data,
            text=text,
            output=output,
            **vars(gating),
            **statement.keywords(),
            **running.keywords(),
        )
        records.write(name, source.head, result)
    findings = Findings(source.head, result)
    warn([*result.warnings, *rounding_notice(findings, time.monotonic() - started)])
    seconds = time.monotonic() - started
    stages = [f"{STAGE_NAMES.get(s, s)} {n:,}" for s, n in result.decided_by.items() if n]
    saved = "not saved; add -o FILE to keep it"
    if output:
        saved = f"{output} ({file_size(output.stat().st_size)})"
        unfinished = exit_code(result, gating=False) == Exit.UNDECIDED
        saved += "; the same command goes on from here" if unfinished else ""
    replay = None if result.rules else _replay_json(source.head, result.replays)
    return summarise(
        findings,
        as_json=as_json,
        fields={
            **({"Replay": replay["note"]} if replay else {}),
            "Decided by": f"{', '.join(stages) or 'nothing'} in {seconds:.1f} s",
            "Certificate": saved,
        },
        extra={
            "decided_by": dict(result.decided_by),
            "certificate": str(output) if output else None,
            "seconds": round(seconds, 3),
            "replay": replay,
        },
    )


def _replay_json(head: Head, replays: Mapping[int, Replay]) -> dict[str, Any] | None:
    if not replays:
        return None
    return {
        "confirmed": sorted(k for k, replay in replays.items() if replay.confirmed),
        "failed": sorted(k for k, replay in replays.items() if replay.confirmed is False),
        "note": summary(head, replays),
    }
