"""Files that `prove` and `check` write for other programs: JUnit XML, and counterexamples."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple
from xml.etree import ElementTree

from certify.cli.command import OUTPUT, Panel, option
from certify.cli.rule_lines import details
from certify.cli.summary import LISTED
from certify.kernel.errors import CertifyError, require
from certify.machine.files import atomic_write, require_writable
from certify.machine.outputs import JUNIT, REPORT_TABLE
from certify.model.head import Head
from certify.pipeline.gate import gate_line
from certify.pipeline.result import Result
from certify.pipeline.rule_verdicts import BROKEN, UNDECIDED, save_counterexamples
from certify.sources.rules import RuleBook
from certify.text import counted, printable, shown_ranges

FAILURE, ERROR = "failure", "error"


class JunitCase(NamedTuple):
    """One of JUnit's test cases. It passes unless it has a fault: a failure or an error."""

    name: str
    fault: str | None = None
    lines: Sequence[str] = ()


@dataclass(frozen=True)
class RecordOptions:
    junit: Annotated[
        Path | None,
        option("--junit", "Write rules and gates as JUnit XML.", "FILE", Panel.GATE),
        OUTPUT,
    ] = None
    counterexamples: Annotated[
        Path | None,
        option("--counterexamples", "Write the inputs that break rules.", "CSV", Panel.GATE),
        OUTPUT,
    ] = None

    @contextmanager
    def watching(self, source: str, *, has_rules: bool) -> Iterator[None]:
        """A run that fails must not leave an earlier pass on the dashboard."""
        require(has_rules or not self.counterexamples, "--counterexamples needs --rules")
        for path, kind in ((self.junit, JUNIT), (self.counterexamples, REPORT_TABLE)):
            if path:
                require_writable(path, kind)
        try:
            yield
        except CertifyError as error:
            if self.junit:
                _write_junit(self.junit, source, [JunitCase("the run", ERROR, [str(error)])])
            raise

    def write(self, source: str, head: Head, result: Result) -> None:
        book = result.certificate.statement.question
        if self.counterexamples and isinstance(book, RuleBook):
            save_counterexamples(book, result.rules, self.counterexamples)
        if self.junit:
            _write_junit(self.junit, source, list(_cases(head, result)))


def _cases(head: Head, result: Result) -> Iterator[JunitCase]:
    """What is undecided is an error: it is no pass, and nothing was shown to be wrong."""
    for rule in result.rules:
        fault = {BROKEN: FAILURE, UNDECIDED: ERROR}.get(rule.verdict)
        yield JunitCase(rule.name, fault, [f"{rule.verdict}: {rule.words}", *details(rule, LISTED)])
    if result.rules:
        return
    noun, undecided = result.certificate.statement.question.noun, list(result.undecided)
    if result.failures is not None:
        fault = FAILURE if result.failures else None
        yield JunitCase("the gate", fault, [gate_line(result, head.origin)])
    lines = [f"{counted(len(undecided), noun)} undecided ({shown_ranges(undecided)})"]
    yield JunitCase(f"every {noun} is decided", *((ERROR, lines) if undecided else ()))


def _write_junit(path: Path, source: str, outcomes: Sequence[JunitCase]) -> None:
    """XML cannot hold control characters, so they are escaped as in a terminal."""
    faults, name = [outcome.fault for outcome in outcomes], printable(source)
    counts = {
        "tests": len(faults),
        "failures": faults.count(FAILURE),
        "errors": faults.count(ERROR),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {x: str(n) for x, n in counts.items()}, name="certify"
    )
    for outcome in outcomes:
        case = ElementTree.SubElement(
            suite, "testcase", name=printable(outcome.name), classname=name
        )
        if lines := list(map(printable, outcome.lines)):
            message = {"message": lines[0]} if outcome.fault else {}
            ElementTree.SubElement(case, outcome.fault or "system-out", message).text = "\n".join(
                lines
            )
    ElementTree.indent(root)
    with atomic_write(path, JUNIT) as file:
        ElementTree.ElementTree(root).write(file, "utf-8", xml_declaration=True)
