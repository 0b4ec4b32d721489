"""luigi.cfg as people write it."""

import configparser
import importlib
import os
import re
import sys
from pathlib import Path

from pipeline.errors import PipelineError

_QUOTED = re.compile(r"""(?P<quote>["'])(?P<text>.*?)(?P=quote)\s*([#;].*)?""")
_COMMENT = re.compile(r"(^|\s)#.*|\s;.*")
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")


def plain_value(written: str, where: str) -> str:
    """As a shell would read it: without a comment or quotes, and with $NAME filled in except between single quotes."""
    quoted = _QUOTED.fullmatch(written)
    if quoted and quoted["quote"] == "'":
        return quoted["text"]

    def value_of(variable: re.Match[str]) -> str:
        if variable[1] not in os.environ:
            raise PipelineError(f"{where} uses {variable[0]}, which is not set; set it, or put the value in 'quotes'")
        return os.environ[variable[1]]

    return _VARIABLE.sub(value_of, quoted["text"] if quoted else _COMMENT.sub("", written).strip())


def import_luigi() -> None:
    """Luigi reads the file while it is imported. Under its own command that is before vfib can say a word."""
    try:
        importlib.import_module("luigi")
    except (configparser.Error, UnicodeError) as error:
        problem = f"luigi.cfg cannot be read: {_advice(error)}"
        raise (
            SystemExit(f"error: {problem}") if Path(sys.argv[0]).name == "vfib" else PipelineError(problem)
        ) from None


def _advice(error: Exception) -> str:
    if isinstance(error, UnicodeError) or "\ufeff" in getattr(error, "line", ""):
        return "Luigi takes only UTF-8 without a byte-order mark; save it so"
    if isinstance(error, configparser.MissingSectionHeaderError):
        return f"line {error.lineno} stands above the first section; put one such as [run] before it"
    if isinstance(error, configparser.DuplicateSectionError):
        return f"line {error.lineno} begins [{error.section}] a second time; join the two"
    return " ".join(str(error).split())


import_luigi()
