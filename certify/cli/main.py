"""The `certify` process: Ctrl-C, and streams that cannot be written.

Nothing slow is imported before it can be interrupted cleanly.
"""

import _thread
import errno
import gc
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any, TextIO

from certify.cli.exits import Exit, how_to_resume


def main() -> None:
    arguments = sys.argv[1:]
    stdout = sys.stdout = _Stream(sys.stdout)
    sys.stderr = _Stream(sys.stderr)
    # A run makes few cycles, and looking for them among torch's objects takes a third of a second.
    gc.set_threshold(100_000)

    # An exception in the middle of an import may be lost, or turn into another.
    _on_interrupt(lambda *_: _stop_at_once(arguments))
    try:
        from certify.cli.application import run

        code = run(arguments, on_start=lambda: _on_interrupt(_interrupt))
        _on_interrupt(signal.SIG_IGN)
    except KeyboardInterrupt:
        # A second one, while the first was being reported.
        os._exit(Exit.INTERRUPTED)
    except ImportError as error:
        print(f"error: certify is not installed whole: {error}", file=sys.stderr)
        code = Exit.BAD_INPUT

    stdout.flush()
    if stdout.failure and code not in (Exit.BAD_INPUT, Exit.INTERRUPTED):
        code = Exit.BAD_INPUT
        _report(stdout.failure, arguments)
    gc.freeze()
    sys.exit(code)


def _on_interrupt(handler: Any) -> None:
    # A job in the background is meant to ignore it.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, handler)


def _stop_at_once(arguments: Sequence[str]) -> None:
    print("interrupted: nothing had been started", file=sys.stderr, flush=True)
    if "--json" in arguments:
        print('{"error": "nothing had been started", "kind": "interrupted"}', flush=True)
    os._exit(Exit.INTERRUPTED)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Raise KeyboardInterrupt once no import, such as torch's, is under way."""
    callers = (caller.f_code.co_name for caller, _ in traceback.walk_stack(frame))
    if "_find_and_load" not in callers:
        raise KeyboardInterrupt
    again = threading.Timer(0.05, _thread.interrupt_main, [number])
    again.daemon = True
    again.start()


def _report(failure: OSError, arguments: Sequence[str]) -> None:
    # A reader such as `head` leaves on purpose.
    if not isinstance(failure, BrokenPipeError):
        cause = "it is closed" if failure.errno == errno.EBADF else failure.strerror
        advice = how_to_resume(arguments)
        print(f"error: cannot write to stdout: {cause}{advice}", file=sys.stderr)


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
