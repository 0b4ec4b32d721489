"""Show every blank of a run in a browser, with its clip and each method's answers."""

import argparse
import errno
import threading
import webbrowser

from pipeline.cli.common import FOLDERS
from pipeline.config.settings import Settings
from pipeline.errors import PipelineError
from pipeline.runs.recorded_run import RecordedRun

USAGE = "[--run NAME_OR_ID] [--port N] [--open] [--run-workdir DIR]"
SETTINGS = (*FOLDERS, "--data-videos")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", metavar="NAME_OR_ID", help="unset: the latest run")
    parser.add_argument("--port", type=int, default=0, metavar="N", help="on 127.0.0.1; unset: any that is free")
    parser.add_argument("--open", action="store_true", help="open the page in your default browser")


def run(options: argparse.Namespace, settings: Settings) -> None:
    from pipeline.browser.server import Server

    recorded = RecordedRun(settings.run.workdir, options.run, settings.run.cachedir)
    if not 0 <= options.port < 1 << 16:
        raise PipelineError(f"--port is {options.port}; choose one up to 65535")
    try:
        server = Server(recorded, options.port, settings.data.videos if options.data_videos else None)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES) or error.filename:
            raise
        raise PipelineError(f"port {options.port} cannot be used ({error.strerror}); leave out --port") from None
    with server:
        print(f"Run {recorded.name} is at {server.url} until you press Ctrl-C.", flush=True)
        if options.open:
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
