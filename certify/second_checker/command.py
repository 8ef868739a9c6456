"""The command line."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .archive import single_file
from .certificate import check
from .domains import NORMS
from .head import Choices
from .rulebook import BROKEN, RULE_HOLDS, worst
from .verdicts import Rejected, form
from .wording import rule_lines


def class_list(text: str) -> set[int]:
    chosen: set[int] = set()
    for part in text.split(","):
        ends = [int(end) for end in part.split("-", 1)]
        form(0 <= ends[0] <= ends[-1] < 2**25, "bad range")
        chosen.update(range(ends[0], ends[-1] + 1))
    return chosen


class SaveChecker(argparse.Action):
    """Like --help, it needs no other argument."""

    def __call__(self, parser: argparse.ArgumentParser, _: Any, path: Any, *rest: Any) -> None:
        try:
            with path.open("xb") as file:
                file.write(single_file())
        except OSError as error:
            parser.error(str(error))
        parser.exit()


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "second_checker", description="Check a certificate in exact arithmetic."
    )
    parser.add_argument("certificate", type=Path)
    parser.add_argument("head", type=Path, help="an npz or safetensors file")
    parser.add_argument("--classes", type=class_list, help="check only these, as in 4,7-9")
    parser.add_argument("--rules", type=Path, help="the TOML or VNN-LIB file that it is about")
    parser.add_argument("--weight", help="name of the classes-by-features matrix (default: W)")
    parser.add_argument("--bias", help="name of the bias (default: b, if present)")
    parser.add_argument("--norm-kind", choices=NORMS, help="default: the array range, if present")
    parser.add_argument("--norm-gain", help="name of its gain (default: gain, if present)")
    parser.add_argument("--norm-shift", help="name of its shift (default: shift, if present)")
    parser.add_argument("--scale", type=float, help="logit scale (default: the array scale, or 1)")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    saving = "write this checker to a new file that Python runs by itself, and exit"
    parser.add_argument(
        "--save-checker", action=SaveChecker, type=Path, metavar="FILE", help=saving
    )
    return parser


def guarded(work: Callable[[], int], as_json: bool) -> int:
    """The exit code, also of a failure. Python's own for a crash would read as "rejected"."""
    try:
        return work()
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        outcome, code = ("rejected", 1) if isinstance(error, Rejected) else ("unreadable", 2)
        message = (str(error) or type(error).__name__)[:300]
        print(f"{outcome}: {message.encode('unicode_escape').decode()}", file=sys.stderr)
        if as_json:
            print(json.dumps({outcome: message}))
        return code


def exit_code(report: dict[str, Any]) -> int:
    if "rules" in report:
        return {RULE_HOLDS: 0, BROKEN: 1}.get(worst(x["verdict"] for x in report["rules"]), 3)
    return 3 if report["undecided"] else 0


def text_of(report: dict[str, Any]) -> Iterator[str]:
    yield "Valid, for this statement:"
    yield from (f"  {name}: {text}" for name, text in report["statement"].items())
    if "rules" in report:
        yield from rule_lines(report["rules"])
        return
    yield f"argmaxable: {report['argmaxable']}"
    for name, found in report.items():
        if isinstance(found, list):
            yield f"{name.replace('_', ' ')}: {len(found)} {found or ''}".rstrip()


def run(flags: argparse.Namespace) -> int:
    choices = Choices(*(getattr(flags, name) for name in Choices._fields))
    report = check(flags.certificate, flags.head, choices, flags.classes, sys.stderr, flags.rules)
    print(json.dumps(report) if flags.json else "\n".join(text_of(report)))
    return exit_code(report)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        flags = command_line().parse_args(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    return guarded(lambda: run(flags), flags.json)
