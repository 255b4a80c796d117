"""An endpoint of the owner's, such as a Slack hook: it keeps what it is sent."""

from leaseguard_local.simulators.server import Request, Response, Simulator


class Inbox(Simulator):
    def __init__(self) -> None:
        super().__init__()
        self.received: list[Request] = []  # Requests that a fault refused are left out.

    def answer(self, request: Request) -> Response:
        self.received.append(request)
        return Response(200, b"ok", {"content-type": "text/plain"})
