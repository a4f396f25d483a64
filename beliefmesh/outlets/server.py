"""A read-only HTTP server for a live run: the page, /status, /metrics and /healthz."""

import contextlib
import ipaddress
import json
import socket
import socketserver
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_LATEST

from beliefmesh.outlets.metrics import exposition
from beliefmesh.outlets.status import Status
from beliefmesh.views.report.pages import live_page
from protocol import addresses
from protocol.errors import InputError

_MOST_CLIENTS = 32
_TEXT = "text/plain; charset=utf-8"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True

    def __init__(self, host: str, port: int, status: Status) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.status, self.page, self.host = status, live_page(), host
        self._room = threading.BoundedSemaphore(_MOST_CLIENTS)
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):  # a client that goes away is no news
            super().finish_request(request, client_address)
        self._room.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        self.wfile.write(self._begin())

    def do_HEAD(self) -> None:
        self._begin()

    def log_message(self, *_: object) -> None:
        """Requests are not logged."""

    def _begin(self) -> bytes:
        code, kind, body = self._answer(self.path.partition("?")[0])
        self.send_response(code)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        return body

    def _answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        status = self.server.status
        # Otherwise a page elsewhere could point its own name at loopback, and read this one.
        if _is_local(self.server.server_address[0]) and not self._is_asked_locally():
            return HTTPStatus.FORBIDDEN, _TEXT, b"Ask for localhost, or give --http a host.\n"
        if path == "/":
            return HTTPStatus.OK, "text/html; charset=utf-8", self.server.page
        if path == "/status":
            return HTTPStatus.OK, "application/json", json.dumps(status.document()).encode()
        if path == "/metrics":
            return HTTPStatus.OK, CONTENT_TYPE_LATEST, exposition(status.document())
        if path == "/healthz":
            problem = status.problem()
            code = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
            return code, _TEXT, f"{problem or 'ok'}\n".encode()
        return HTTPStatus.NOT_FOUND, _TEXT, b"There are /, /status, /metrics and /healthz.\n"

    def _is_asked_locally(self) -> bool:
        try:
            host = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname
        except ValueError:
            return False
        return host in ("localhost", self.server.host.lower()) or _is_local(host)


def _is_local(host: Any) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextlib.contextmanager
def serving(where: str, status: Status) -> Iterator[str]:
    """Serve at [HOST:]PORT, on loopback without a host. Gives the page's address."""
    bare = where.removeprefix(":")
    host, port = addresses.split(f"127.0.0.1:{bare}" if bare.isdecimal() else where)
    try:
        server = _Server("0.0.0.0" if host == "*" else host, port, status)
    except OSError as error:
        raise InputError(
            f"Cannot serve on {where}: {error.strerror}. Give --http a free port of this machine."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield addresses.endpoint(host, server.server_address[1]).replace("tcp", "http", 1) + "/"
        finally:
            server.shutdown()
