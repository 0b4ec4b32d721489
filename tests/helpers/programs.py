"""Other programs, and waiting for them."""

import os
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def require(*names):
    """Skips the test without these programs, or fails it where they were promised."""
    if missing := [name for name in names if not shutil.which(name)]:
        unavailable(f"needs {', '.join(missing)}")


def unavailable(reason):
    (pytest.fail if os.environ.get("VFIB_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def obeying_permissions(command):
    """Root ignores a file's mode, unless it gives up that right."""
    if os.geteuid():
        return command
    require("setpriv")
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
