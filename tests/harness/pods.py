"""Stand-ins on the virtual clock for the agent and for an owner's hook, from the wire docs.

The real agent needs real time; tests/e2e runs it against the local stack.
"""

import base64
import hashlib
import itertools
import json

import httpx
from standardwebhooks import Webhook

from leaseguard_local.simulators.server import Response, Simulator
from tests.harness.world import HOOK_SECRET

_boots = itertools.count()
_s3 = httpx.Client()


def digest(data):
    return base64.b64encode(hashlib.sha256(data).digest()).decode()


class Agent:
    """`flaw` names what goes wrong with its snapshots, and `data` stands for the job's paths."""

    def __init__(self, world, env, rental, data=b"state", flaw=None):
        self.world, self.rental, self.data, self.flaw = world, rental, data, flaw
        self.headers = {"authorization": f"Bearer {env['LEASEGUARD_POD_TOKEN']}"}
        self.alive, self.orders, self.restores = True, None, []
        self.restart()
        world.timeline.after(0, self._live)

    def restart(self):
        self.boot, self.phase = f"boot-{next(_boots)}", "booting"
        self.snapshot = self.restore = None

    def report(self, **changes):
        body = {
            "protocol": 1,
            "rental": self.rental,
            "boot": self.boot,
            "uptime_seconds": 40,
            "phase": self.phase,
            "snapshot": self.snapshot,
            "restore": self.restore,
        }
        return self.world.api.post("/v1/agent/report", json=body | changes, headers=self.headers)

    def sign(self, attempt, data, number=1):
        body = {"rental": self.rental, "boot": self.boot, "number": number}
        body |= {"size": len(data), "sha256": digest(data)}
        path = f"/v1/agent/snapshots/{attempt}/parts"
        return self.world.api.post(path, json=body, headers=self.headers)

    def _live(self):
        providers = self.world.akash if self.rental.isdecimal() else self.world.runpod
        if not (self.alive and providers.is_billing(self.rental)):
            return
        answer, before = self.report(), (self.phase, self.snapshot, self.restore)
        if answer.is_success:
            self.orders = answer.json()
            self._obey(self.orders)
        changed = before != (self.phase, self.snapshot, self.restore)
        pause = self.orders["interval_seconds"] if answer.is_success else 10
        self.world.timeline.after(0.1 if changed else pause, self._live)

    def _obey(self, orders):
        if self.phase == "booting" and orders["restore"] and not self._restore(orders["restore"]):
            return
        self.phase = "held" if orders["hold"] else "running"
        wanted = orders["snapshot"]
        if wanted and wanted["id"] != (self.snapshot or {}).get("id"):
            self.snapshot = {"id": wanted["id"]} | self._upload(wanted["id"])

    def _restore(self, order):
        self.restores.append(order["mode"])
        if self.flaw == "restore":
            self.restore = {"id": order["id"], "state": "failed", "error": "no space left"}
            return False
        manifest, archive = (_s3.get(order[url]).content for url in ("manifest_url", "url"))
        assert hashlib.sha256(manifest).hexdigest() == order["manifest_sha256"]
        assert json.loads(manifest)["parts"] == [{"size": len(archive), "sha256": digest(archive)}]
        if order["mode"] == "replace" or not self.data:
            self.data = archive
        self.restore = {"id": order["id"], "state": "restored"}
        return True

    def _upload(self, attempt):
        if self.flaw == "fails":
            return {"state": "failed", "error": "out of memory"}
        signed = self.sign(attempt, self.data)
        if not signed.is_success:
            return {"state": "failed", "error": "no URL"}
        _s3.put(
            signed.json()["url"], content=self.data, headers=signed.json()["headers"]
        ).raise_for_status()
        claimed = b"other" if self.flaw == "corrupt" else self.data
        return {
            "state": "uploading" if self.flaw == "hangs" else "uploaded",
            "parts": 2 if self.flaw == "partial" else 1,
            "bytes": len(self.data) + (self.flaw == "short"),
            "files": 0 if self.flaw == "empty" else 1,
            "checksum": f"{digest(hashlib.sha256(claimed).digest())}-1",
        }


class Backend(Simulator):
    """An owner's hook or webhook. It checks each signature, and answers with `reply`."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.reply = {"state": "done", "reference": "backup-1", "bytes": 10}

    def answer(self, request):
        message = Webhook(HOOK_SECRET).verify(request.body, request.headers)
        self.calls.append(message | {"id": request.headers["webhook-id"]})
        return Response(200, {"attempt": message["data"].get("attempt")} | self.reply)

    def types(self):
        return [type_ for type_, _ in itertools.groupby(call["type"] for call in self.calls)]
