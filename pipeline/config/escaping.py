"""A flag's value as one word that a shell leaves alone, even in `$(cat FILE)`, where quotes have no effect."""

from urllib.parse import quote, unquote

_MARK = "%%"
_HARMLESS = "/,:=+@"


def escaped(value: str) -> str:
    """Any but a plain value is percent-encoded, behind a mark."""
    encoded = quote(value, safe=_HARMLESS)
    return value if encoded == value else _MARK + encoded


def unescaped(value: str) -> str:
    return unquote(value.removeprefix(_MARK)) if value.startswith(_MARK) else value
