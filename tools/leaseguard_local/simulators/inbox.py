"""An endpoint of the owner's, such as a Slack hook: it keeps what it is sent."""

import time

from leaseguard_local.simulators.server import Request, Response, Simulator


class Inbox(Simulator):
    def __init__(self) -> None:
        super().__init__()
        self.received: list[Request] = []  # Requests that a fault refused are left out.

    def answer(self, request: Request) -> Response:
        self.received.append(request)
        return Response(200, b"ok", {"content-type": "text/plain"})


class SlackHook(Inbox):
    """Slack takes one message a second, and allows a short burst of unpublished size."""

    _BURST = 3

    def __init__(self) -> None:
        super().__init__()
        self._paid_until = 0.0

    def answer(self, request: Request) -> Response:
        now = time.time()
        if self._paid_until - now >= self._BURST:
            return Response(429, b"rate_limited", {"retry-after": "1"})
        self._paid_until = max(self._paid_until, now) + 1
        return super().answer(request)
