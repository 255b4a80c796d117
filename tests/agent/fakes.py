"""A guard and a bucket that speak protocol 1 and do as the test says."""

import base64
import hashlib
import json
import re
import struct

from leaseguard_local.simulators.server import Response, Simulator

TOKEN = "pod-token-that-must-stay-secret"
SIGNATURE = "signature-that-must-stay-secret"


def sha256(content):
    return base64.b64encode(hashlib.sha256(content).digest()).decode()


class FakeStore(Simulator):
    """Like S3, it refuses a wrong checksum and a URL that has expired."""

    def __init__(self):
        super().__init__()
        self.objects = {}
        self.signature = SIGNATURE

    def signed(self, path):
        return f"{self.url}{path}?signature={self.signature}"

    def index_of(self, result):
        """Returns the packs and the chunks of a snapshot, as the protocol describes them."""
        line, _, records = self.objects["/" + result["index"]].partition(b"\n")
        return json.loads(line), list(struct.iter_unpack("<20sHHII", records))

    def archive_of(self, result):
        packs, chunks = self.index_of(result)
        return b"".join(
            self.objects["/" + packs[pack]][offset : offset + length] * times
            for _, pack, times, offset, length in chunks
        )

    def manifest_of(self, result):
        """Stores the manifest, as the guard would, and returns the order's fields about it."""

        def listed(name):
            return {"name": name, "size": len(self.objects["/" + name])}

        packs = [listed(name) for name in self.index_of(result)[0] if name]
        manifest = {"format": 2, "paths": result["paths"], "index": listed(result["index"])}
        path, content = (
            f"/{result['id']}/manifest",
            json.dumps(manifest | {"packs": packs}).encode(),
        )
        self.objects[path] = content
        sha256 = hashlib.sha256(content).hexdigest()
        return {"manifest_url": self.signed(path), "manifest_sha256": sha256}

    def bytes_of(self, snapshot_id):
        own = (path for path in self.objects if re.fullmatch(f"/{snapshot_id}/\\w{{64}}", path))
        return sum(len(self.objects[path]) for path in own)

    def answer(self, request):
        if request.query.get("signature") != self.signature or "authorization" in request.headers:
            return Response(403)
        if request.method == "PUT":
            if request.headers["x-amz-checksum-sha256"] != sha256(request.body):
                return Response(400)
            self.objects[request.path] = request.body
            return Response(200)
        if (content := self.objects.get(request.path)) is None:
            return Response(404)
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
            "revision": 4,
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

    def order_snapshot(self, snapshot_id, *paths, stop_seconds=20, parent=None, **more):
        snapshot = {"id": snapshot_id, "paths": [str(path) for path in paths], **more}
        snapshot |= {
            "stop_seconds": stop_seconds,
            "parent": parent and self.store.manifest_of(parent),
        }
        self.order(hold=not more.get("live"), snapshot=snapshot)

    def order_restore_of(self, result, mode="replace"):
        restore = {name: result[name] for name in ("id", "paths", "empty")} | {"mode": mode}
        self.order(hold=False, snapshot=None, restore=restore | self.store.manifest_of(result))

    def order_restore(self, restore_id, parts, *paths, mode="replace", **more):
        """Orders the restore of a snapshot of format 1."""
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
        if request.path == "/stage/v1/agent/packs":
            return Response(
                200, {"urls": [self.store.signed("/" + name) for name in body["names"]]}
            )
        snapshot_id = re.fullmatch("/stage/v1/agent/snapshots/(.+)/packs", request.path)[1]
        checksum = base64.b64encode(bytes.fromhex(body["sha256"])).decode()
        url = self.store.signed(f"/{snapshot_id}/{body['sha256']}")
        return Response(200, {"url": url, "headers": {"x-amz-checksum-sha256": checksum}})
