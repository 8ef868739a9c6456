"""The table that puts what is proved of each class beside what was observed of it."""

from dataclasses import dataclass
from typing import Any

from certify.pipeline.result import Result
from certify.text import shown_label

_PROOFS = {
    "argmaxable": "possible",
    "unargmaxable": "impossible",
    "within_rounding": "within rounding",
    "undecided": "undecided",
}
CONTEXT_WIDTH = 28


@dataclass(frozen=True)
class Observed:
    """One class, in words. A cell is empty where the examples do not tell."""

    number: int
    proved: str
    observed: str
    best_probability: str
    # Where that was.
    line: str
    context: str
    # Its record at the rows where it is the true class.
    when_due: str


def observed_table(result: Result, most: int) -> list[Observed]:
    """Those that fail a gate come first, and then those that are missed most often."""
    if not (result.data and (tally := result.data._details.tally)):
        return []
    failing = {k for classes in (result.failures or {}).values() for k in classes}
    missed, wins = (tally.due - tally.wins_when_due).tolist(), tally.wins.tolist()
    order = sorted(result._verdicts, key=lambda k: (k not in failing, wins[k] > 0, -missed[k], k))
    return [observed(result, k) for k in order[:most]]


def observed(result: Result, k: int) -> Observed:
    record = result._record(k)
    context, best = record["context"], record["best_probability"]
    if context is not None and len(context) > CONTEXT_WIDTH:
        context = "…" + context[-CONTEXT_WIDTH:]
    return Observed(
        k,
        proved=_PROOFS[result._verdicts[k]],
        observed=_wins(record),
        best_probability="" if best is None else _probability(best),
        line="" if best is None else f"{record['line']:,}",
        context="" if context is None else shown_label(context, None),
        when_due=_when_due(record),
    )


def _probability(p: float) -> str:
    return ">0.99" if p > 0.99 else f"{p:.2g}"


def _wins(record: dict[str, Any]) -> str:
    if not record["wins"]:
        return f"on top {record['on_top']:,}×, too narrowly" if record["on_top"] else "never seen"
    # The proof is then about exact arithmetic, and the run is not.
    by_rounding = ", by rounding" * (record["answer"] == "impossible")
    return f"seen {record['wins']:,}×{by_rounding}"


def _when_due(record: dict[str, Any]) -> str:
    if not record["due"]:
        return ""
    typical = record["probability_when_due"]
    at = "" if typical is None else f", typically at {_probability(typical)}"
    return f"won {record['wins_when_due']:,} of {record['due']:,}{at}"
