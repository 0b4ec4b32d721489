"""Start and end times as people write them."""

import re

from manifests.errors import DataError

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:[eE][+-]?\d{1,2})?|[.,]\d+)")
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d?,\d{3}")


def parse_span(
    start: str, end: str, where: str, *, decimal_comma: bool = False, duration: str = ""
) -> tuple[float | None, float | None]:
    """Seconds, rounded to milliseconds; None for an empty cell. A `duration` takes the place of the end."""
    start_seconds, end_seconds, length = (
        parse_time(text, f"{where}: {name}", decimal_comma) if text else None
        for name, text in (("start", start), ("end", end), ("duration", duration))
    )
    if end_seconds is None and length is not None:
        end = str(end_seconds := round((start_seconds or 0) + length, 3))
    if end_seconds is not None and end_seconds <= (start_seconds or 0):
        raise DataError(f"{where}: end {end} is not after start {start or 0}; fix the times")
    return start_seconds, end_seconds


def proves_decimal_comma(text: str) -> bool:
    """True for a time such as 2,5 or 0,250, whose comma cannot separate thousands."""
    return "," in text and "." not in text and not _MAY_BE_THOUSANDS.fullmatch(text)


def parse_time(text: str, where: str, decimal_comma: bool = False) -> float:
    if not decimal_comma and _MAY_BE_THOUSANDS.fullmatch(text):
        raise DataError(
            f"{where} {text!r} may mean {text.replace(',', '.')} or {text.replace(',', '')} seconds; write one of those"
        )
    match = _TIME.fullmatch(text)
    if not match:
        raise DataError(f"{where} {text!r} is not a time; write seconds (12.5) or hh:mm:ss.mmm")
    hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    return round(3600 * hours + 60 * minutes + seconds, 3)
