"""Stand-ins on the virtual clock for the agent and for an owner's hook, from the wire docs.

The real agent needs real time; tests/e2e runs it against the local stack.
"""

import base64
import gzip
import hashlib
import itertools
import json
import struct
import time

import httpx
from standardwebhooks import Webhook

from leaseguard_local.simulators.server import Response, Simulator
from tests.harness.world import HOOK_SECRET

RECORD = struct.Struct("<20sHHII")
_boots = itertools.count()
loopback = httpx.Client(verify=False)  # Loading certificates is slow, and nothing here has TLS.


def digest(data):
    return base64.b64encode(hashlib.sha256(data).digest()).decode()


def unzipped(archive):
    """A stand-in of the first release uploads its data as it is."""
    return gzip.decompress(archive) if archive.startswith(b"\x1f\x8b") else archive


def data_in(manifest, objects):
    """Returns the data of an archive in packs. `objects` has its index and its packs, by name."""
    line, _, records = objects[manifest["index"]["name"]].partition(b"\n")
    packs = [name and objects[name] for name in json.loads(line)]
    chunks = RECORD.iter_unpack(records)
    return unzipped(b"".join(packs[n][at : at + size] * times for _, n, times, at, size in chunks))


class Agent:
    """`data` stands for the job's paths, and `flaw` names what goes wrong with saving them.

    Revision 1 is the first release's agent. An `eager` one reports every ten seconds at least,
    which keeps tests short.
    """

    def __init__(
        self,
        world,
        env,
        rental,
        data=b"state",
        flaw=None,
        *,
        member=None,
        volumes=None,
        revision=4,
        eager=True,
    ):
        self.world, self.rental, self.data, self.flaw = world, rental, data, flaw
        self.member = (member or env.get("LEASEGUARD_MEMBER")) if revision > 1 else None
        self.volumes, self.revision, self.eager = volumes, revision, eager
        self.env = env
        self.headers = {"authorization": f"Bearer {env['LEASEGUARD_POD_TOKEN']}"}
        self.alive, self.orders, self.restores = True, None, []
        self.has_gpu, self.starts, self.untold_empty = False, 0, None
        self.restored_before = None
        self._lives = itertools.count()
        self.restart()

    def restart(self):
        self.boot, self.phase, self.booted = f"boot-{next(_boots)}", "booting", time.time()
        self.snapshot = self.restore = self.empty_at_start = None
        self.exit_code = self.quiet_since = None
        self._has_run = False
        self._life = life = next(self._lives)
        self.world.timeline.after(0, lambda: self._live(life))

    def exits(self, code):
        """The command ends. Unless the agent stays, the provider starts the container again."""
        self.exit_code = code
        self.report()
        if code or not (self.revision > 2 and self.orders["stays"]):
            self.restart()

    def rests(self, since=0):
        """The container has been quiet for this many seconds."""
        self.has_gpu, self.quiet_since = True, time.time() - since

    def works(self):
        self.has_gpu, self.quiet_since = True, None
        self.report()

    def start_unrestored(self, data):
        """A boot on a wiped disk, which does not reach the guard before its workload starts."""
        self.restart()
        self.data, self.phase, self.empty_at_start = data, "running", self.orders["paths"]
        self.untold_empty = self.empty_at_start if self.revision > 3 else None

    def restart_with_restore_untold(self):
        """The restore that is due is done, and the container restarts before it can say so."""
        self.orders = self.report().json()
        self._restore(order := self.orders["restore"])
        self.restart()
        self.restored_before = {"id": order["id"], "state": "restored", "written": order["paths"]}

    def report(self, **changes):
        body = {
            "protocol": 1,
            **self._sender(),
            "uptime_seconds": int(time.time() - self.booted),
            "phase": self.phase,
            "snapshot": self.snapshot,
            "restore": self.restore,
        }
        if self.revision > 1:
            empty = self.untold_empty or self.empty_at_start
            body |= {"revision": 2, "volumes": self.volumes, "empty_at_start": empty}
        if self.revision > 2:
            quiet = int(time.time() - (self.quiet_since or time.time())) if self.has_gpu else None
            body |= {"revision": self.revision, "exit_code": self.exit_code, "quiet_seconds": quiet}
        if self.restored_before:
            body["restored_before"] = self.restored_before
        return self.world.api.post("/v1/agent/report", json=body | changes, headers=self.headers)

    def sign(self, attempt, data, number=1):
        body = self._sender() | {"number": number, "size": len(data), "sha256": digest(data)}
        path = f"/v1/agent/snapshots/{attempt}/parts"
        return self.world.api.post(path, json=body, headers=self.headers)

    def sign_pack(self, attempt, data):
        body = self._sender() | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
        path = f"/v1/agent/snapshots/{attempt}/packs"
        return self.world.api.post(path, json=body, headers=self.headers)

    def _sender(self):
        named = {"member": self.member} if self.member else {}
        return {"rental": self.rental, "boot": self.boot, **named}

    def _live(self, life):
        providers = self.world.provider_of(self.rental)
        if not (self.alive and life == self._life and providers.is_billing(self.rental)):
            return
        answer, before = self.report(), (self.phase, self.snapshot, self.restore)
        if answer.is_success and life == self._life:
            self.orders = answer.json()
            self.untold_empty = None if self.phase == "running" else self.untold_empty
            self._obey(self.orders)
        changed = before != (self.phase, self.snapshot, self.restore)
        pause = self.orders["interval_seconds"] if answer.is_success and self.orders else 10
        pause = min(pause, 10) if self.eager else pause
        self.world.timeline.after(0.1 if changed else pause, lambda: self._live(life))

    def _obey(self, orders):
        has_started = self.phase == "running" or self.empty_at_start is not None
        is_restored = self.restore and self.restore["state"] == "restored"
        wanted = orders["snapshot"]
        is_new = wanted and wanted["id"] != (self.snapshot or {}).get("id")
        assert not (wanted and wanted["live"] and self.revision < 4)
        if orders["restore"] and not (
            has_started or is_restored or self._restore(orders["restore"])
        ):
            if is_new:
                self.snapshot = {"id": wanted["id"], "state": "failed", "error": "a restore is due"}
            return
        self.phase = "held" if orders["hold"] else "running"
        if self.phase == "running" and not has_started:
            self.empty_at_start = [] if self.data else orders["paths"]
        is_done = self.revision > 2 and (orders["exited"] or self.exit_code == 0)
        if self.phase == "running" and not (is_done or self._has_run):
            self.starts, self._has_run = self.starts + 1, True
        if is_new:
            boot, result = self.boot, self._upload(wanted)
            if boot == self.boot:
                self.snapshot = {"id": wanted["id"]} | result

    def _restore(self, order):
        self.restores.append(order["mode"])
        if self.flaw == "restore":
            self.restore = {"id": order["id"], "state": "failed", "error": "no space left"}
            return False
        if (archive := self._download(order)) is None:
            return False
        is_repeated = self.restored_before and self.restored_before["id"] == order["id"]
        writes = (order["mode"] == "replace" and not is_repeated) or not self.data
        if writes:
            self.data = archive
        self.restore = {"id": order["id"], "state": "restored"}
        if self.revision > 1:
            self.restore["written"] = order["paths"] if writes else []
        return True

    def _download(self, order):
        """Returns None if the guard gives no URLs, and the restore is then tried again."""
        content = loopback.get(order["manifest_url"]).content
        assert hashlib.sha256(content).hexdigest() == order["manifest_sha256"]
        if (manifest := json.loads(content))["format"] == 1:
            archive = loopback.get(order["url"]).content
            assert manifest["parts"] == [{"size": len(archive), "sha256": digest(archive)}]
            return unzipped(archive)
        assert self.revision > 3
        names = [each["name"] for each in (manifest["index"], *manifest["packs"])]
        signed = self.world.api.post("/v1/agent/packs", json={"names": names}, headers=self.headers)
        if not signed.is_success:
            return None
        fetched = (loopback.get(url).raise_for_status().content for url in signed.json()["urls"])
        return data_in(manifest, dict(zip(names, fetched, strict=True)))

    def _put(self, signed, data):
        if signed.is_success:
            url, headers = signed.json()["url"], signed.json()["headers"]
            loopback.put(url, content=data, headers=headers).raise_for_status()
        return signed.is_success

    def _send_whole(self, order, data):
        if not self._put(self.sign(order["id"], data), data):
            return None
        claimed = b"other" if self.flaw == "corrupt" else data
        return {
            "parts": 2 if self.flaw == "partial" else 1,
            "bytes": len(data),
            "checksum": f"{digest(hashlib.sha256(claimed).digest())}-1",
        }

    def _send_packs(self, order, data):
        """Each line is a chunk and a pack of its own, and the parent's packs are used again."""
        listed = loopback.get(order["parent"]["manifest_url"]) if order["parent"] else None
        earlier = listed.json()["packs"] if listed and listed.is_success else []
        known = {pack["name"][-64:]: pack["name"] for pack in earlier}

        def store(content, sends=True):
            sha256 = hashlib.sha256(content).hexdigest()
            if sha256 not in known:
                if sends and not self._put(self.sign_pack(order["id"], content), content):
                    return None
                known[sha256] = f"{order['id']}/{sha256}"
            return known[sha256]

        names, records, size = [], b"", 0
        for chunk in data.splitlines(keepends=True) + [b"unsent"] * (self.flaw == "partial"):
            packed, chunk_id = gzip.compress(chunk, mtime=0), hashlib.sha256(chunk).digest()[:20]
            records += RECORD.pack(chunk_id, len(names), 1, 0, len(packed))
            names.append(store(packed, sends=chunk != b"unsent"))
            size += len(packed)
        index = json.dumps(names).encode() + b"\n" + records + b"?" * (self.flaw == "corrupt")
        return {"index": name, "bytes": size} if all(names) and (name := store(index)) else None

    def _upload(self, order):
        if self.flaw == "fails":
            return {"state": "failed", "error": "out of memory"}
        send = self._send_packs if self.revision > 3 else self._send_whole
        if (sent := send(order, self.data or b"an archive of empty folders")) is None:
            return {"state": "failed", "error": "no URL"}
        is_empty = self.flaw == "empty" or not self.data
        result = sent | {
            "state": "uploading" if self.flaw == "hangs" else "uploaded",
            "bytes": sent["bytes"] + (self.flaw == "short"),
            "files": 0 if is_empty else 1,
        }
        if self.revision > 1:
            killed = (
                "the workload was killed while it was writing" if self.flaw == "killed" else None
            )
            result |= {
                "paths": order["paths"],
                "empty": order["paths"] * is_empty,
                "unclean": killed,
            }
        return result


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
