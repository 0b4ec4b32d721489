"""The browser's pages and data over HTTP, for this machine alone."""

import json
import re
import sys
from collections.abc import Mapping
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pipeline.browser.blanks import PAGE_SIZE, Blanks
from pipeline.browser.media import ClipMedia, Media
from pipeline.errors import EXPECTED_ERRORS, describe
from pipeline.runs.recorded_run import RecordedRun

_PAGE = Path(__file__).parent / "page"
_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")
"""Any port, for a tunnel. Another name means that a web page has pointed its own name at this machine."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' blob:; img-src blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server(ThreadingHTTPServer):
    def __init__(self, run: RecordedRun, port: int = 0, videos: Path | None = None) -> None:
        """Port 0 takes any that is free."""
        self._run, self._media = run, ClipMedia(run, videos or run.videos)
        self._splits: list[str] = [split for split in ("test", "val") if split in run.evaluations[0].metrics]
        self._blanks = cache(lambda split: Blanks(run, split))
        self._blanks(self._splits[0])
        super().__init__(("127.0.0.1", port), _Handler)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"

    def respond(self, path: str, query: Mapping[str, str]) -> Media | None:
        """Raises LookupError or ValueError for what the run does not have."""
        if path in _FILES:
            name, kind = _FILES[path]
            return Media(f"{kind}; charset=utf-8", (_PAGE / name).read_bytes())
        if path == "/run":
            methods = [each.label for each in self._run.evaluations]
            return _as_json({"name": self._run.name, "splits": self._splits, "methods": methods, "page": PAGE_SIZE})
        blanks = self._blanks(self._splits[self._splits.index(query["split"])])
        if path == "/blanks":
            return _as_json(blanks.page(query["method"], query["filter"], query["search"], int(query["first"])))
        details = blanks.details(place := int(query["place"]))
        if path == "/blank":
            return _as_json(details)
        if path == "/clip":
            return self._media.clip(details["clip_id"])
        if path == "/attention":
            return self._media.attention(blanks.evaluations[query["method"]], blanks.split, place, details["clip_id"])
        raise KeyError(path)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # the user has gone on to the next blank
            super().handle_error(request, client_address)


def _as_json(content: object) -> Media:
    return Media("application/json", json.dumps(content).encode())


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        status, media = self._response()
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": media.kind, "Content-Length": str(len(media.data))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(media.data)

    def _response(self) -> tuple[HTTPStatus, Media]:
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return HTTPStatus.FORBIDDEN, Media("text/plain", b"Open this page as 127.0.0.1 or localhost.")
        address = urlsplit(self.path)
        try:
            media = self.server.respond(address.path, dict(parse_qsl(address.query, keep_blank_values=True)))
        except (LookupError, ValueError):
            return HTTPStatus.NOT_FOUND, Media("text/plain", b"This run has no such thing.")
        except EXPECTED_ERRORS as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, Media("text/plain", describe(error).encode(errors="replace"))
        return (HTTPStatus.OK, media) if media else (HTTPStatus.NO_CONTENT, Media("text/plain", b""))

    def log_message(self, format: str, *values: Any) -> None:
        pass
