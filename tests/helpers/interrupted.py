"""`python -m tests.helpers.interrupted MODULE:FUNCTION CALL SIGNAL LUIGI_ARGUMENTS...`

The luigi command, which signals its own process group when that call of the function has returned.
"""

import importlib
import itertools
import os
import signal
import sys
import time

import luigi.cmdline


def main(target, call, signal_name, *arguments):
    module_name, _, path = target.partition(":")
    *owners, name = path.split(".")
    owner, calls = importlib.import_module(module_name), itertools.count(1)
    for step in owners:
        owner = getattr(owner, step)
    original = getattr(owner, name)

    def interrupting(*values, **options):
        result = original(*values, **options)
        if next(calls) == int(call):
            os.killpg(0, signal.Signals[signal_name])
            time.sleep(1)
        return result

    setattr(owner, name, interrupting)
    luigi.cmdline.luigi_run(list(arguments))


if __name__ == "__main__":
    main(*sys.argv[1:])
