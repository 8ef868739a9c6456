"""How a command ends. This is imported before Ctrl-C is handled, so it imports nothing slow."""

from collections.abc import Sequence
from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    REJECTED = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    INTERRUPTED = 130


class Process:
    # When `certify` began as a program of its own. None inside another, which it must never end.
    started: float | None = None


def interruption(arguments: Sequence[str]) -> str:
    return f"stopped by Ctrl-C{how_to_resume(arguments)}"


def how_to_resume(arguments: Sequence[str]) -> str:
    """The end of a message about a command that was cut short. Only proofs are saved."""
    if not {"prove", "survey"}.intersection(arguments[:1]):
        return ""
    if any(argument.startswith(("-o", "--output", "--certificates")) for argument in arguments):
        return "; the same command resumes from any work that was finished"
    return "; with -o, the same command would resume a proof"
