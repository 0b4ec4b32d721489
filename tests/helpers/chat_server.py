"""A small server with the OpenAI chat protocol, on loopback."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}


def colours_in(body):
    """That of each frame of a request."""
    urls = (part["image_url"]["url"] for part in body["messages"][0]["content"] if part["type"] == "image_url")
    means = (np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).mean((0, 1)) for url in urls)
    return [list(COLOURS)[int(mean.argmax())] for mean in means]


def text_in(body):
    return body["messages"][0]["content"][-1]["text"]


def completion(content, finish_reason="stop", **more):
    message = {"role": "assistant", "content": content, **more}
    return 200, {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
    }


def last_colour(body):
    """As a model that talks too much."""
    return completion(f"The missing word is **{(colours_in(body) or ['red'])[-1].title()}**.")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.keys.add(self.headers["Authorization"])
        status, content = self.server.reply(body) if self.path == "/v1/chat/completions" else (404, {})
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if isinstance(content, str) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *given):
        pass


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def chat_server():
    """Set its `reply`, a function from a request's body to a status and a content."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.reply, server.requests, server.keys = last_colour, [], set()
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    return serving(server)
