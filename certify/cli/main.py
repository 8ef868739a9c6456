"""The `certify` process: Ctrl-C, and streams that cannot be written.

Nothing slow is imported before it can be interrupted cleanly.
"""

import errno
import gc
import io
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any, NoReturn, TextIO

from certify.cli.exits import Exit, Process, how_to_resume, interruption

CLEAR_LINE_AND_SHOW_CURSOR = "\r\x1b[2K\x1b[?25h"
LARGEST_KEPT_BLOCK = 2**25 - 2**16


def main() -> None:
    arguments, Process.started = sys.argv[1:], time.time()
    stdout = sys.stdout = _Stream(sys.stdout)
    sys.stderr = _Stream(sys.stderr)
    # A run makes few cycles, and looking for them among torch's objects takes a third of a second.
    gc.set_threshold(100_000)
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise asking the
    # system for each array afresh can take half of a check.
    bytes(LARGEST_KEPT_BLOCK)

    # A job in the background is meant to ignore Ctrl-C.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        from certify.cli.application import run

        code = run(arguments)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        _stop_at_once(arguments)
    except ImportError as error:
        print(f"error: certify's installation is broken: {error}", file=sys.stderr)
        code = Exit.BAD_INPUT

    stdout.flush()
    if stdout.failure and code not in (Exit.BAD_INPUT, Exit.INTERRUPTED):
        code = Exit.BAD_INPUT
        _report(stdout.failure, arguments)
    gc.freeze()
    sys.exit(code)


def _interrupt(_: int, frame: FrameType | None) -> None:
    # An exception in the middle of an import may be lost, become another, or abort inside torch.
    if any(caller.f_code.co_name == "_find_and_load" for caller, _ in traceback.walk_stack(frame)):
        _stop_at_once(sys.argv[1:])
    raise KeyboardInterrupt


def _stop_at_once(arguments: Sequence[str]) -> NoReturn:
    """Files are written whole or not at all, so this loses no more than a kill does."""
    message = interruption(arguments)
    undo_progress_bar = CLEAR_LINE_AND_SHOW_CURSOR if sys.stderr.isatty() else ""
    print(f"{undo_progress_bar}interrupted: {message}", file=sys.stderr, flush=True)
    if "--json" in arguments:
        print(json.dumps({"error": message, "kind": "interrupted"}), flush=True)
    os._exit(Exit.INTERRUPTED)


def _report(failure: OSError, arguments: Sequence[str]) -> None:
    # A reader such as `head` leaves on purpose.
    if not isinstance(failure, BrokenPipeError):
        cause = "it is closed" if failure.errno == errno.EBADF else failure.strerror
        print(f"error: cannot write to stdout: {cause}{how_to_resume(arguments)}", file=sys.stderr)


class _Stream:
    """Notes a failure to write, which Typer, Rich and Python would each end the process for."""

    def __init__(self, stream: TextIO | None) -> None:
        # A closed one's stand-in refuses every write, and keeps files from taking its number.
        self.stream = stream or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
        self.failure: OSError | None = None
        if isinstance(self.stream, io.TextIOWrapper):
            self.stream.reconfigure(errors="backslashreplace")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        try:
            self.stream.write(text)
        except OSError as error:
            self._give_up(error)
        return len(text)

    def flush(self) -> None:
        try:
            self.stream.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self.failure = error
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())
