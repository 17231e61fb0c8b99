"""What a cache tells the user, on `sys.stderr`, where notebooks show it too."""

import sys
import time
from datetime import timedelta

_WIDTH = 24
_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 30.0


def say(path: str, text: str) -> None:
    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in f"{path}: {text}")
    print(f"reelstore: {line}", file=sys.stderr, flush=True)


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Progress:
    """A bar that is redrawn in a terminal or a notebook, and is a line now and then in a log."""

    def __init__(self, done: int, total: int) -> None:
        self._first, self._total = done, total
        self._redraws = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._start = self._shown = time.monotonic()
        self._open_line = False

    def show(self, done: int) -> None:
        now, finished = time.monotonic(), done == self._total
        if not finished and now - self._shown < (_REDRAW_SECONDS if self._redraws else _LOG_SECONDS):
            return
        self._shown, spent = now, now - self._start
        left = spent / (done - self._first) * (self._total - done)
        bar = ("#" * (_WIDTH * done // self._total)).ljust(_WIDTH, "-")
        line = f"[{bar}] {done}/{self._total} samples, {_clock(spent)}, {_clock(left)} left"
        print(f"\r{line} " if self._redraws else f"{line}\n", end="", file=sys.stderr, flush=True)
        self._open_line = self._redraws

    def end_line(self) -> None:
        if self._open_line:
            print(file=sys.stderr, flush=True)
        self._open_line = False
