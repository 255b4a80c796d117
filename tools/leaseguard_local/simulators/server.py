"""What every simulator shares: a loopback HTTP server, a request log, and faults to switch on."""

import json
import re
import selectors
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]  # The names are in lower case.
    body: bytes

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


@dataclass(frozen=True)
class Response:
    status: int = 200
    body: Any = None  # Bytes go out as they are, None as nothing, and anything else as JSON.
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def payload(self) -> bytes:
        body = b"" if self.body is None else self.body
        return body if isinstance(body, bytes) else json.dumps(body).encode()


@dataclass
class Fault:
    """Trouble for requests whose "METHOD /path" matches `pattern`."""

    pattern: str
    answer: Response | None = None  # This is sent in place of the real answer.
    drop: bool = False  # The connection closes with no answer.
    after_effect: bool = False  # The request is carried out all the same.
    delay_seconds: float = 0
    before: Callable[[], object] | None = None  # This runs first, to stage an interleaving.
    skip: int = 0  # This many matching requests are let through first.
    times: int | None = None  # With None, the fault strikes until it is cleared.

    def strikes(self, request: Request) -> bool:
        if self.times == 0 or not re.search(self.pattern, str(request)):
            return False
        if self.skip:
            self.skip -= 1
            return False
        if self.times is not None:
            self.times -= 1
        return True


class Simulator:
    """Serves `answer` on 127.0.0.1 while it is entered as a context manager."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.faults: list[Fault] = []
        self.requests: list[Request] = []

    def answer(self, request: Request) -> Response:
        raise NotImplementedError

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        self._server = _Server(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()

    def serve(self, request: Request) -> Response | None:
        """Returns the answer after any fault has acted. None drops the connection."""
        with self.lock:
            self.requests.append(request)
            fault = next((f for f in self.faults if f.strikes(request)), Fault(""))
        if fault.before:
            fault.before()
        time.sleep(fault.delay_seconds)
        spoiled = fault.drop or fault.answer is not None
        if spoiled and not fault.after_effect:
            return fault.answer
        with self.lock:
            response = self.answer(request)
        return fault.answer if spoiled else response


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    timeout = 0  # A caller that has already hung up must not delay a stop.

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.simulator = simulator
        self._stop_reader, self._stop_writer = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self._stop_writer.send(b"!")
            self._thread.join()
        for each in (self._stop_reader, self._stop_writer):
            each.close()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A caller may hang up at any time.
            super().handle_error(request, client_address)

    def _serve(self) -> None:
        """`serve_forever` polls for its end, which either delays each stop or burns a core."""
        with selectors.DefaultSelector() as selector:
            for each in (self.socket, self._stop_reader):
                selector.register(each, selectors.EVENT_READ)
            while all(key.fileobj is not self._stop_reader for key, _ in selector.select()):
                self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def _exchange(self) -> None:
        url = urlsplit(self.path)
        response = self.server.simulator.serve(
            Request(
                method=self.command,
                path=url.path,
                query=dict(parse_qsl(url.query, keep_blank_values=True)),
                headers={name.lower(): value for name, value in self.headers.items()},
                body=self.rfile.read(int(self.headers.get("content-length", 0))),
            )
        )
        if response is None:
            return
        payload = response.payload
        headers = {"content-type": "application/json", "content-length": str(len(payload))}
        self.send_response(response.status)
        for name, value in (headers | {k.lower(): v for k, v in response.headers.items()}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _exchange  # noqa: N815

    def log_message(self, *_: object) -> None:
        """The request log takes the place of lines on stderr."""
