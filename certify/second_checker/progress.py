"""Says how long a check may take, and how far it is. No verdict depends on this."""

import time
from typing import TextIO

PRODUCTS_PER_SECOND = 10_000_000  # Of two integers, roughly, in CPython.
WORK_PER_ENTRY = 8  # Decoding or handling one number costs about as much as this many products.
WORK_PER_CURVE = 4000  # A curve's value at one point, or one line against it.
WORTH_A_FORECAST = 600  # Seconds.
PAUSE_IN_A_TERMINAL, PAUSE_IN_A_LOG = 2.0, 30.0


def in_words(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:,.0f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"


class Progress:
    """Counts work in products of two integers. Without a stream it is silent."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self.stream, self.planned, self.done = stream, 0, 0
        self.pause = PAUSE_IN_A_TERMINAL if stream and stream.isatty() else PAUSE_IN_A_LOG
        self.started = self.last_spoke = time.monotonic()

    def say(self, text: str) -> None:
        if self.stream:
            print(text, file=self.stream, flush=True)

    def plan(self, work: int) -> None:
        self.planned, self.started = work, time.monotonic()
        if self.forecast:
            self.say(f"This may take about {self.forecast}. --classes checks fewer claims.")

    @property
    def forecast(self) -> str | None:
        seconds = self.planned / PRODUCTS_PER_SECOND
        return in_words(seconds) if seconds >= WORTH_A_FORECAST else None

    def advance(self, work: int) -> None:
        self.done += work
        now = time.monotonic()
        if now - self.last_spoke >= self.pause and 0 < self.done < self.planned:
            left = (now - self.started) * (self.planned - self.done) / self.done
            self.say(f"{100 * self.done // self.planned}% checked, about {in_words(left)} left")
            # Lines come ever less often, so that hours of work do not fill a screen.
            self.last_spoke, self.pause = now, max(self.pause, (now - self.started) / 10)
