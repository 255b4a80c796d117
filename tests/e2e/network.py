"""The network between an agent and the guard."""

import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from socketserver import BaseRequestHandler, TCPServer

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from leaseguard_local.simulators.server import Response, Simulator


class Line(Simulator):
    """A proxy that records an agent's calls to the guard."""

    def __init__(self, api):
        super().__init__()
        self.is_stuck = False  # Meanwhile a call to upload a pack hangs until `let_go`, and fails.
        self._api, self._freed = api, threading.Event()

    def let_go(self):
        self._freed.set()

    def serve(self, request):
        if self.is_stuck and "/snapshots/" in request.path:
            self._freed.wait(120)
            if self.is_stuck:
                return None
        return super().serve(request)

    def answer(self, request):
        headers = {name: request.headers[name] for name in ("authorization", "content-type")}
        url = self._api + request.path
        answer = httpx.post(url, content=request.body, headers=headers, timeout=60)
        return Response(answer.status_code, answer.content)

    def report_of(self, **snapshot):
        """Returns the first report whose snapshot has these values."""
        for request in list(self.requests):
            if snapshot.items() <= (json.loads(request.body).get("snapshot") or {}).items():
                return request
        return None


@contextmanager
def https_url(folder):
    """Serves a certificate, so that a client with no CA certificates fails the handshake."""
    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now, now + timedelta(days=1)
    ).sign(key, None)
    pem, file = serialization.Encoding.PEM, folder / "server.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(secret + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    with TCPServer(("127.0.0.1", 0), BaseRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()
