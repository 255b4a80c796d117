"""The awkward provider's simulator, and the way in which its folder joins the others.

Its ids are integers. It has no balance and no stop, takes one close in 3 s, and answers 404 to a
bad key.
"""

import json
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest import mock

from leaseguard import providers
from leaseguard.model.provider import ACCOUNTS
from leaseguard.providers import registry
from leaseguard_local.simulators.server import Response, Simulator

SECRETS = {"AWKWARD_TOKEN": "awkward-reader", "AWKWARD_ADMIN": "awkward-admin"}


class AwkwardCloud(Simulator):
    def __init__(self):
        super().__init__()
        self.machines, self.ended_at, self.tokens = {}, {}, set(SECRETS.values())
        self._ids, self._last_close = count(7001), 0

    def settings(self):
        keys = {"token": "env:AWKWARD_TOKEN", "admin_token": "env:AWKWARD_ADMIN"}
        return {"provider": "awkward", "url": self.url, **keys}

    def create(self, usd_per_hour="48", age_seconds=0, env=None):
        number, started = next(self._ids), time.time() - age_seconds
        machine = {"id": number, "usd_per_hour": usd_per_hour, "started": started, "env": env or {}}
        self.machines[str(number)] = machine
        return str(number)

    def end(self, machine_id):
        self.ended_at[machine_id] = time.time()

    def is_billing(self, machine_id):
        return machine_id in self.machines and machine_id not in self.ended_at

    def cost_of(self, machine_id):
        machine = self.machines[machine_id]
        seconds = self.ended_at.get(machine_id, time.time()) - machine["started"]
        return seconds * float(machine["usd_per_hour"]) / 3600

    def answer(self, request):
        if (token := request.headers.get("token")) not in self.tokens:
            return Response(404, {"error": "not found"})
        if request.method != "GET" and token != SECRETS["AWKWARD_ADMIN"]:
            return Response(403, {"error": "read only"})
        if str(request) == "GET /machines":
            return Response(200, [m for id_, m in self.machines.items() if self.is_billing(id_)])
        if str(request) == "POST /machines":
            return Response(200, self.machines[self.create(**json.loads(request.body))])

        if not self.is_billing(machine_id := request.path.removeprefix("/machines/")):
            return Response(404, {"error": "no such machine"})
        if request.method == "DELETE":
            if time.time() - self._last_close < 3:
                return Response(429, {"error": "too soon"})
            self._last_close = time.time()
            self.end(machine_id)
        return Response(200, self.machines[machine_id])


@contextmanager
def installed():
    """Installs the provider as if its folder were beside the real ones."""
    folders = [*providers.__path__, str(Path(__file__).with_name("folders"))]
    with mock.patch.object(providers, "__path__", folders), mock.patch.dict(ACCOUNTS):
        registry.load()
        try:
            with AwkwardCloud() as cloud:
                yield cloud
        finally:
            for name in [
                name for name in sys.modules if name.startswith("leaseguard.providers.awkward")
            ]:
                del sys.modules[name]
