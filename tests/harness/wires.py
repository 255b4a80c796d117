"""Carries the guard's HTTP straight to the simulators. Sockets would take a third of a test."""

import time
from contextlib import contextmanager
from unittest import mock

import httpx

from leaseguard.providers import remote
from leaseguard.services import outbound
from leaseguard_local.simulators.server import Request, Simulator


class Wires(httpx.BaseTransport):
    def __init__(self):
        self.simulators = {}  # by port
        self.carry = lambda simulator, request: simulator.serve(request)

    def handle_request(self, request):
        url = request.url
        if url.port not in self.simulators:
            raise httpx.ConnectError("nothing listens there")
        headers = dict(request.headers.items())
        asked = Request(request.method, url.path, dict(url.params), headers, request.read())
        began, answer = time.time(), self.carry(self.simulators[url.port], asked)
        if time.time() - began > request.extensions["timeout"]["read"]:
            raise httpx.ReadTimeout("the caller had hung up by then")
        if answer is None:
            raise httpx.RemoteProtocolError("the connection was dropped")
        return httpx.Response(answer.status, headers=answer.headers, content=answer.payload)


@contextmanager
def wired():
    """Each simulator that starts within it is plugged in."""
    wires, start = Wires(), Simulator.__enter__
    client = httpx.Client(transport=wires, headers={"User-Agent": "leaseguard"}, trust_env=False)

    def plug_in(simulator):
        wires.simulators[httpx.URL(start(simulator).url).port] = simulator
        return simulator

    with (
        mock.patch.object(Simulator, "__enter__", plug_in),
        mock.patch.object(remote, "_client", return_value=client),
        mock.patch.object(outbound, "_client", return_value=client),
    ):
        yield wires
