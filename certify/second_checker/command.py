"""The command line."""

import argparse
import io
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .archive import single_file
from .assessment import audit, audit_lines
from .bundle import Bundle, is_zip
from .certificate import check
from .domains import NORMS
from .gates import exit_code
from .head import Choices
from .verdicts import Rejected
from .wording import class_list, printable, rule_lines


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
    parser.add_argument("certificate", type=Path, help="or a bundle, and then the model itself")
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


def bundle_command_line(bundle: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python3 -I -S {bundle}",
        description="Verify this bundle offline, and that it is about your model.",
        epilog="Exit codes: 0 passed, 1 rejected or failed, 2 unreadable, 3 not all decided.",
    )
    parser.add_argument(
        "model", type=Path, nargs="+", help="its file or folder; after an adapter, its base model"
    )
    parser.add_argument("--rules", type=Path, help="your own rule file, in place of the bundle's")
    parser.add_argument("--classes", type=class_list, help="check only these, as in 4,7-9")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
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


def run_bundle(path: Path, flags: argparse.Namespace) -> int:
    report = audit(Bundle(path), flags.model, flags.classes, flags.rules, sys.stderr)
    print(json.dumps(report) if flags.json else "\n".join(map(printable, audit_lines(report))))
    return int(report["exit"])


def main(argv: Sequence[str] | None = None) -> int:
    """The first argument is a certificate or a bundle."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    # A label must not stop the check in a terminal that cannot show it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments and is_zip(bundle := Path(arguments[0])):
            flags = bundle_command_line(bundle).parse_args(arguments[1:])
            return guarded(lambda: run_bundle(bundle, flags), flags.json)
        flags = command_line().parse_args(arguments)
    except SystemExit as stop:
        return int(stop.code or 0)
    return guarded(lambda: run(flags), flags.json)
