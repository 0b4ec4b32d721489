"""A log of what was used and what was skipped while reading a data set, so that nothing is dropped silently."""

from collections import defaultdict
from collections.abc import Iterable

_NAMES_SHOWN = 3


class Account:
    def __init__(self) -> None:
        self._notes: dict[str, None] = {}
        self.counted: dict[str, list[str]] = defaultdict(list)
        """For each kind of thing, such as "videos that no clip uses", all of their names."""

    def note(self, line: str) -> None:
        """Add a line to the log, unless it is already there."""
        self._notes[line] = None

    def count(self, what: str, *names: str) -> None:
        if names:
            self.counted[what] += names

    def add(self, other: "Account") -> None:
        self._notes |= other._notes
        for what, names in other.counted.items():
            self.count(what, *names)

    def lines(self) -> list[str]:
        counts = (f"{what}: {len(names):,} ({some_of(names)})" for what, names in self.counted.items())
        return [*self._notes, *counts]


def some_of(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_NAMES_SHOWN]) + (", ..." if len(listed) > _NAMES_SHOWN else "")
