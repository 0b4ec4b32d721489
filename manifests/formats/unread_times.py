"""Times that a table has and vfib would not use, or would misread. A clip must never silently be the whole film."""

import re
from collections import defaultdict
from collections.abc import Sequence

from manifests.errors import DataError
from manifests.formats.columns import OTHER, Renames, words_of

_Rows = Sequence[tuple[str, dict[str, str]]]

_TIME = r"\d+(?:[:.]\d+)*\s*s?"
_STRETCH = re.compile(rf"[\[( ]*({_TIME})\s*(?:,|;|-+>?|–|\.\.|to)\s*({_TIME})(?:[\]) ]*$|\s*[\])]\s*,)")
_NESTED = re.compile(
    r"""[\[{].*["'][^"']*(?<![a-z])(start|begin|onset|timestamps?)(?![a-z])[^"']*["']\s*:""", re.IGNORECASE
)
_TIME_WORDS = frozenset(
    """time times timestamp timestamps timecode tc ts t frame frames ms sec secs seconds in out moment window windows
    interval segment segments span range""".split()  # noqa: SIM905
)
_FRAME_RATES = ("fps", "frame rate", "framerate")
_LENGTHS = ("duration", "length", "video duration", "video length")
_HOW_TO_SAY_CUT = "if it is no time of the clip, pass --data-columns start=,end="


def is_far_past(end_seconds: float, length_seconds: float) -> bool:
    """Published sets overshoot their videos by a little. Another unit overshoots by far."""
    return end_seconds > 1.25 * length_seconds + 5


def looks_like_a_time(name: str) -> bool:
    return not {*_TIME_WORDS, "start", "end", "begin", "onset"}.isdisjoint(words_of(name))


def check_for_unread_times(rows: _Rows, renames: Renames) -> None:
    """For a table without start and end, by what its other columns hold."""
    if not rows or {"start", "end"} & {*renames, *rows[0][1]}:
        return
    for name in (name for name in rows[0][1] if name.startswith(OTHER)):
        by_video: dict[str, set[str]] = defaultdict(set)
        for _, cells in rows:
            by_video[cells["video"]] |= {cell} if (cell := cells.get(name, "")) else set()
        values, is_named = set().union(*by_video.values()), looks_like_a_time(name.removeprefix(OTHER))
        differs = any(len(own) > 1 for own in by_video.values())
        if values and (
            all(map(_NESTED.match, values))
            or (all(map(_is_stretch, values)) and (is_named or any("." in cell or ":" in cell for cell in values)))
            or (is_named and differs and all(re.fullmatch(_TIME, cell) for cell in values))
        ):
            raise DataError(
                f"{rows[0][0]}: the column {name.removeprefix(OTHER)!r} seems to say when each sentence happens, as "
                f"with {min(values)[:40]!r}; give that in seconds as the columns start and end or, {_HOW_TO_SAY_CUT}"
            )


def _is_stretch(cell: str) -> bool:
    if not (match := _STRETCH.match(cell)):
        return False
    start, end = ([float(part) for part in re.findall(r"\d+(?:\.\d+)?", time)] for time in match.groups())
    return len(start) != len(end) or start < end


def check_unit(rows: _Rows, ends: Sequence[float | None], renames: Renames) -> None:
    """Raise for times that do not fit the film's stated length, or that may well count frames."""
    others = {" ".join(words_of(name.removeprefix(OTHER))): name for name in rows[0][1]} if rows else {}
    length_column = next((others[name] for name in _LENGTHS if others.get(name, "").startswith(OTHER)), "")
    for (where, cells), end in zip(rows, ends, strict=True):
        length, start = _number(cells.get(length_column, "")), _number(cells.get("start", "")) or 0
        if end and length and is_far_past(end, length) and is_far_past(end - start, length):
            raise DataError(
                f"{where}: the clip ends at {end:g} s, but its video lasts {length:g}; write times in seconds"
            )
    rate = next((others[name] for name in _FRAME_RATES if name in others), None)
    times = [cells.get(name, "") for _, cells in rows for name in ("start", "end")]
    if (
        rate
        and not length_column
        and any(times)
        and all(map(str.isdecimal, filter(None, times)))
        and "start" not in renames
    ):
        raise DataError(
            f"{rows[0][0]}: beside the column {rate.removeprefix(OTHER)!r}, whole numbers may count frames or seconds; "
            "write the times in seconds with a decimal point, as in 2.0"
        )


def _number(cell: str) -> float | None:
    return float(cell) if re.fullmatch(r"\d+(\.\d*)?", cell) else None
