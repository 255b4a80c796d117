"""A guard and a part store that speak protocol 1 and do as the test says."""

import base64
import hashlib
import json
import re

from leaseguard_local.simulators.server import Response, Simulator

TOKEN = "pod-token-that-must-stay-secret"
SIGNATURE = "signature-that-must-stay-secret"


def sha256(content):
    return base64.b64encode(hashlib.sha256(content).digest()).decode()


class FakeStore(Simulator):
    """Like S3, it refuses a wrong checksum and a URL that has expired."""

    def __init__(self):
        super().__init__()
        self.parts = {}
        self.objects = {}
        self.signature = SIGNATURE

    def signed(self, path):
        return f"{self.url}{path}?signature={self.signature}"

    def parts_of(self, snapshot_id):
        names = sorted(name for name in self.parts if name.startswith(f"/{snapshot_id}/"))
        return [self.parts[name] for name in names]

    def answer(self, request):
        if request.query.get("signature") != self.signature or "authorization" in request.headers:
            return Response(403)
        if request.method == "PUT":
            if request.headers["x-amz-checksum-sha256"] != sha256(request.body):
                return Response(400)
            self.parts[request.path] = request.body
            return Response(200)
        content = self.objects[request.path]
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")):
            return Response(206, content[int(span[1]) : int(span[2]) + 1])
        return Response(200, content)


class FakeGuard(Simulator):
    def __init__(self, store):
        super().__init__()
        self.store = store
        self.reports = []
        self.orders = {
            "protocol": 1,
            "interval_seconds": 0.05,
            "deadline": None,
            "hold": False,
            "snapshot": None,
            "restore": None,
            "added_by_a_newer_guard": True,
        }

    @property
    def api(self):
        return self.url + "/stage"

    @property
    def last(self):
        return self.reports[-1] if self.reports else {}

    def order(self, **changes):
        self.orders = self.orders | changes

    def order_snapshot(self, snapshot_id, *paths, stop_seconds=20):
        """Orders a snapshot. Without `stop_seconds`, the order is that of the first release."""
        snapshot = {"id": snapshot_id, "paths": [str(path) for path in paths]}
        if stop_seconds is not None:
            snapshot["stop_seconds"] = stop_seconds
        self.order(hold=True, snapshot=snapshot)

    def order_restore(self, restore_id, parts, *paths, mode="replace", **more):
        names = [str(path) for path in paths]
        listed = [{"size": len(part), "sha256": sha256(part)} for part in parts]
        manifest = json.dumps({"format": 1, "paths": names, "parts": listed}).encode()
        self.store.objects |= {"/archive": b"".join(parts), "/manifest": manifest}
        restore = {
            "id": restore_id,
            "paths": names,
            "mode": mode,
            "url": self.store.signed("/archive"),
            "manifest_url": self.store.signed("/manifest"),
            "manifest_sha256": hashlib.sha256(manifest).hexdigest(),
        }
        self.order(hold=False, snapshot=None, restore=restore | more)

    def result(self, kind, state):
        """Returns the first snapshot or restore that was reported in this state."""
        results = (report[kind] for report in list(self.reports) if report[kind])
        return next((result for result in results if result["state"] == state), None)

    def answer(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return Response(401)
        body = json.loads(request.body)
        if request.path == "/stage/v1/agent/report":
            self.reports.append(body)
            return Response(200, self.orders)
        snapshot_id = re.fullmatch("/stage/v1/agent/snapshots/(.+)/parts", request.path)[1]
        url = self.store.signed(f"/{snapshot_id}/{body['number']:05}")
        return Response(200, {"url": url, "headers": {"x-amz-checksum-sha256": body["sha256"]}})
