"""A web server from the standard library, which greets its callers and counts them.

With `TOPIC` set, it publishes each answer there too.
"""

import itertools
import json
import os
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

from wit_world.imports import messaging

visits = itertools.count(1)


class Greeter(BaseHTTPRequestHandler):
    """Answers every GET with JSON."""

    def do_GET(self) -> None:
        greeting = os.environ.get("GREETING", "Hello from Python")
        answer = {"greeting": greeting, "path": self.path, "visit": next(visits)}
        body = json.dumps(answer).encode()
        if topic := os.environ.get("TOPIC"):
            messaging.publish(topic, body)
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Run:
    """The entry point: componentize-py exports this class as `wasi:cli/run`."""

    def run(self) -> None:
        port = int(os.environ.get("PORT", "8080"))
        with TCPServer(("0.0.0.0", port), Greeter) as server:
            print(f"listening on port {port}", flush=True)
            server.serve_forever()
