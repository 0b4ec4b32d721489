"""What a waiting person sees: a bar on a terminal, and plain lines in a log."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from tqdm import tqdm

_LOG_EVERY_SECONDS = 15
_TELL_EVERY_SECONDS = 2

Listener = Callable[[str, float], object]
"""Is told the progress line and the share that is done."""


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def format_bytes(count: float) -> str:
    return str(tqdm.format_sizeof(count, "B"))


class Progress(AbstractContextManager["Progress"]):
    """Several threads may advance it."""

    def __init__(self, label: str, total: int, unit: str, listener: Listener | None = None, bar: bool = True) -> None:
        self._label, self._total, self._unit, self._listener = label, total, unit, listener
        self._done = self._skipped = 0
        self._started = self._at_work = self._logged = time.monotonic()
        self._told = 0.0
        self._lock = threading.Lock()
        self._bar = None
        if bar and sys.stderr.isatty():
            self._bar = tqdm(desc=label, total=total, unit=f" {unit}", dynamic_ncols=True, smoothing=0.05)

    def __exit__(self, error_type: object, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
        elif error_type is None:
            say(self._line())

    @property
    def remaining(self) -> int:
        return max(0, self._total - self._done)

    def skip(self, count: int) -> None:
        """Count work that was done elsewhere. The rate leaves it out and, if it comes first, the time until then."""
        if self._done == self._skipped:
            self._at_work = time.monotonic()
            if self._bar is not None:
                self._bar.unpause()
        self._skipped += count
        self.advance(count)

    def advance(self, count: int) -> None:
        with self._lock:
            self._done += count
            now = time.monotonic()
            if self._bar is not None:
                self._bar.update(count)
            elif now - self._logged > _LOG_EVERY_SECONDS and self._done < self._total:
                self._logged = now
                say(self._line())
            if self._listener and now - self._told > _TELL_EVERY_SECONDS:
                self._told = now
                self._listener(self._line(), self._done / max(1, self._total))

    def _line(self) -> str:
        elapsed = time.monotonic() - self._started
        rate = (self._done - self._skipped) / max(time.monotonic() - self._at_work, 1e-6)
        line = f"{self._label}: {self._done:,}/{self._total:,} {self._unit}"
        if rate:
            line += f", {rate:,.{1 if rate >= 1 else 3}f}/s"
        if self._done >= self._total:
            return f"{line}, took {tqdm.format_interval(elapsed)}"
        return f"{line}, {tqdm.format_interval((self._total - self._done) / rate)} left" if rate else line
