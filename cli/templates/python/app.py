"""A web server from the standard library.

Top-level code runs at build time. Import everything here, and read variables and files
inside functions.
"""

from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer


class Handler(BaseHTTPRequestHandler):
    """Answers every GET."""

    # A guest has one thread, so a client that says nothing must not keep it.
    timeout = 2

    def do_GET(self) -> None:
        body = b"Hello from greeter, in Python\n"
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Run:
    """The entry point."""

    def run(self) -> None:
        with TCPServer(("0.0.0.0", 8080), Handler) as server:
            print("listening on port 8080", flush=True)
            server.serve_forever()
