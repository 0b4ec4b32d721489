"""The `vfib` command: what is not a cached stage. It takes the same flags, and reads the same luigi.cfg."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pipeline.cli import (
    audit,
    browse,
    clean,
    compare,
    doctor,
    export,
    plan,
    predict,
    runs,
    score,
    serve,
    status,
    submit,
    weights,
)
from pipeline.config.flags import add_flags, learn_flags_of_user_methods, read_settings
from pipeline.errors import EXPECTED_ERRORS, describe, refuse_address
from pipeline.garbage import skip_full_searches

_COMMANDS = {
    "plan": plan,
    "runs": runs,
    "compare": compare,
    "score": score,
    "audit": audit,
    "browse": browse,
    "clean": clean,
    "submit": submit,
    "status": status,
    "predict": predict,
    "serve": serve,
    "export": export,
    "check-weights": weights,
    "doctor": doctor,
}


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        skip_full_searches()
    top = argparse.ArgumentParser(
        prog="vfib",
        description="Tools around the pipeline. The stages themselves run with `luigi --module pipeline RunAll`.",
        epilog="commands:\n" + "\n".join(f"  {name:15}{module.__doc__}" for name, module in _COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("command", choices=_COMMANDS, metavar="COMMAND")
    top.add_argument("options", nargs=argparse.REMAINDER, help="see `vfib COMMAND --help`")
    chosen = top.parse_args(arguments)
    command = _COMMANDS[chosen.command]
    parser = argparse.ArgumentParser(
        prog=f"vfib {chosen.command}",
        usage=f"%(prog)s {command.USAGE}",
        description=command.__doc__,
        allow_abbrev=False,
    )
    try:
        learn_flags_of_user_methods(chosen.options)
    except EXPECTED_ERRORS as error:
        sys.exit(f"error: {describe(error)}")
    command.add_arguments(parser)
    add_flags(parser, command.SETTINGS)
    options = parser.parse_intermixed_args(chosen.options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that cannot show a word must not lose the rest
    try:
        for path in (value for value in vars(options).values() if isinstance(value, Path)):
            refuse_address(path, f"{path.parts[0] if path.parts else ''}//...")
        command.run(options, read_settings(options))
    except BrokenPipeError:  # as in `vfib runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except EXPECTED_ERRORS as error:
        sys.exit(f"error: {describe(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
