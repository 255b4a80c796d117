"""An orchestrator that acts at random, repeats calls that got no answer, and sometimes dies."""

import hashlib
import time
from contextlib import suppress
from datetime import UTC, datetime

import yaml

from tests.harness.world import HOUR, MINUTE
from tests.soak.actors.market import HOURLY, USD_A_GB
from tests.soak.truth import NEVER, Wish

LAUNCH_SECRET = "planted-in-the-launch"
SNAPSHOT_SECONDS = 40
TENANT_CAP = 14
MOST_RECOVERIES = 2
WIDE = 10  # This many pods are read by a list call instead of one by one.
POD = {"image": "render:1", "gpu": {"id": "NVIDIA GeForce RTX 4090", "count": 1}}
INSTANCE = {"image": "train:1", "gpu": "RTX 4090", "disk_gb": 10, "max_usd_per_hour": HOURLY + 1}


def sdl_of(services):
    names = [name or "app" for name in services]
    sdl = {
        "version": "2.0",
        "services": {name: {"image": "app:1", "env": [f"DB={LAUNCH_SECRET}"]} for name in names},
        "profiles": {
            "placement": {"dcloud": {"pricing": {"app": {"denom": "uact", "amount": 50000}}}}
        },
        "deployment": {name: {"dcloud": {"profile": "app", "count": 1}} for name in names},
    }
    return yaml.safe_dump(sdl)


class Owner:
    def __init__(self, world, truth, chance, story):
        self.world, self.truth, self.chance, self.story = world, truth, chance, story
        self.accounts = list(world.settings["accounts"])
        self.answers = []  # These omit the pod_env that they issue.
        self.inventories = {}  # This maps each account to the inventories that the guard may have.
        self.dead_until, self.gives_up_at = 0, NEVER
        self._keeps_inventory = chance.random() < 0.6
        self._dseq, self._webhooks_seen = 1000, set()

    def act(self):
        if time.time() < self.dead_until:
            return
        deeds = {self.register: 5, self.leak: 2, self.mishap: 1, self.die: 0.3, self.tidy: 1}
        if self._unfinished():
            deeds |= {self.retry: 2, self.raise_limit: 2, self.pause: 4, self.finish: 1.5}
            deeds |= {
                self.close_one: 0.7,
                self.churn: 0.8,
                self.resume: 7,
                self.move: 3 * (len(self.accounts) > 1),
                self.mishap: 3,
                self.register: 5 if len(self._unfinished()) < 3 else 0.5,
            }
        self.chance.choices(list(deeds), list(deeds.values()))[0]()

    def call(self, method, path, body=None):
        """Returns the response, or None if refused. Raises TimeoutError if none ever came."""
        for tries in range(3):
            answer = self.world.api.request(method, f"/v1{path}", json=body)
            said = answer.json() if answer.text else {}
            self.answers.append({name: said[name] for name in said if name != "pod_env"})
            if method != "GET":
                shown = {name: value for name, value in (body or {}).items() if name != "launch"}
                self.story.note(f"owner: {method} {path} {shown or ''} -> {answer.status_code}")
            if answer.is_success:
                return said
            if answer.status_code < 500 and not tries:
                return None
            time.sleep(2)
        raise TimeoutError

    def register(self):
        chance, account = self.chance, self.chance.choice(self.accounts)
        kind, tenant = chance.choice(("batch", "service")), chance.random() < 0.5
        method = chance.choice((None, "paths", "paths", "hook"))
        hard = tenant or chance.random() < (0.5 if method else 0.8)
        cap, runtime = chance.choice((2, 4, 6)), chance.choice((300, 600, 14400, 14400))
        name = f"job-{len(self.truth.wishes)}"
        wish = Wish(name, account, kind, hard, method, tenant, [cap] * 2, [runtime] * 2)
        body = {"account": account, "kind": kind, "cap_usd": str(cap), "limit_wins": hard}
        body |= {"max_runtime": f"{runtime}s"} | ({"tenant": "acme"} if tenant else {})
        if method == "paths":
            wish.revision = chance.choice((1, 2, 4, 4, 4, 4))
            if account != "agents":
                wish.pods = chance.choice((1, 1, 2, 3))
            elif chance.random() < 0.5:
                wish.services = ("web", "db")
        elif account == "render" and chance.random() < 0.15:
            wish.pods = WIDE

        if method:
            how = {"paths": ["/data"]} if method == "paths" else {"hook": "backup"}
            body["snapshot"] = how | {"timeout": f"{SNAPSHOT_SECONDS}s"}
            if chance.random() < 0.5:
                body["snapshot"]["every"] = chance.choice(("30s", "1m", "3m"))
        launch = {}
        if "render" in self.accounts and chance.random() < 0.8:
            launch["runpod"] = POD | {"env": {"DB": LAUNCH_SECRET}}
        if "agents" in self.accounts and self.world.console:
            launch["akash"] = {"sdl": sdl_of(wish.services), "max_usd_per_hour": "40"}
        if "spot" in self.accounts and chance.random() < 0.8:
            more = {"env": {"DB": LAUNCH_SECRET}, "interruptible": chance.random() < 0.5}
            launch["vast"] = INSTANCE | more
        body |= {"launch": launch} if launch else {}
        can_launch = {"agents": True, "render": "runpod" in launch, "spot": "vast" in launch}
        able = [each for each in self.accounts if can_launch[each]]
        if able and wish.pods != WIDE and chance.random() < 0.4:
            wish.recovers, accounts = True, chance.sample(able, chance.randint(1, len(able)))
            body["recover"] = {"max_per_day": MOST_RECOVERIES, "accounts": accounts}
        self.truth.wishes[name] = wish
        if answer := self.call("PUT", f"/jobs/{name}", body):
            wish.env, wish.env_for = answer["pod_env"], account
            wish.warned = (
                "erases all" in answer["at_stake"] and "are paged" not in answer["at_stake"]
            )
            self.world.planted.add(wish.env["LEASEGUARD_POD_TOKEN"])
            self._launch(wish)

    def retry(self):
        wish = self.chance.choice(self._unfinished())
        stopped = [r for r in wish.rentals if r.is_open and not r.billing and r.can_stop]
        if stopped and self.chance.random() < 0.5:
            self._start(stopped[0])
            return
        for rented in wish.rentals:
            if rented.billing and self.chance.random() < 0.7:
                self._end(rented)
        # A careless orchestrator launches even when it is told not to.
        if self._attempt(wish) or self.chance.random() < 0.3:
            self._launch(wish)

    def churn(self):
        """For two minutes it replaces a job's rental, after ending it or whenever it is gone."""
        wishes = [w for w in self._unfinished() if w.pods == 1 and w.method != "paths"]
        if not wishes:
            return
        wish, is_loop = self.chance.choice(wishes), self.chance.random() < 0.5
        self.story.tell("owner: relaunch loop" if is_loop else "owner: short pods", wish.id)

        def again():
            self.truth.look()
            if wish.wants("finish") or time.time() > self.gives_up_at:
                return
            billing = [rented for rented in wish.rentals if rented.billing]
            for rented in billing * (not is_loop):
                self._end(rented)
            with suppress(TimeoutError):
                if not billing if is_loop else self._attempt(wish):
                    self._launch(wish)

        at = 0
        while (at := at + (5 if is_loop else self.chance.uniform(8, 50))) < 2 * MINUTE:
            self.world.timeline.after(at, again)

    def act_unseen(self):
        """Ends a rental or restarts a stopped pod, without going through the guard."""
        self.mishap()
        stopped = [r for w in self._unfinished() for r in w.rentals if r.is_open and not r.billing]
        if pods := [rented for rented in stopped if rented.can_stop]:
            self._start(self.chance.choice(pods))

    def stop_recovering(self):
        for wish in (each for each in self._unfinished() if each.recovers):
            self.call("PATCH", f"/jobs/{wish.id}", {"recover": "none"})

    def end_everything(self):
        self.world.vast.settings.stop_ends_waiting = True
        for rented in list(self.truth.rentals.values()):
            self._end(rented)

    def raise_limit(self):
        wish = self.chance.choice(self._unfinished())
        if self.chance.random() < 0.7:
            self._raise(wish, wish.caps, 3, lambda cap: {"cap_usd": str(cap)})
        else:
            self._raise(wish, wish.runtimes, 300, lambda seconds: {"max_runtime": f"{seconds}s"})

    def pause(self):
        able = [w for w in self._unfinished() if w.method and any(r.billing for r in w.rentals)]
        wish = self.chance.choice(able or self._unfinished())
        self._ask(wish, "pause" if self.chance.random() < 0.75 else "snapshot")

    def close_one(self):
        """It sends `discard` only once a refusal has said what that erases."""
        if rentals := [r for wish in self._unfinished() for r in wish.rentals if r.billing]:
            rented = self.chance.choice(rentals)
            path, rented.close_asked = f"/jobs/{rented.wish.id}/rentals/{rented.id}/close", True
            if not self.call("POST", path) and "erases" in self.answers[-1]["detail"]:
                rented.discard_asked = True
                self.call("POST", path, {"discard": True})

    def resume(self):
        idle = [w for w in self._unfinished() if not any(r.billing for r in w.rentals)]
        if not idle:
            return
        wish = self.chance.choice(idle)
        if self.chance.random() < 0.6:
            self._raise(wish, wish.caps, 3, lambda cap: {"cap_usd": str(cap)})
        elsewhere = {"account": self.chance.choice(self.accounts), "discard": True}
        answer = self._ask(wish, "resume", elsewhere if self.chance.random() < 0.3 else None)
        if answer and "owner must" in answer["reason"] and self.chance.random() < 0.8:
            if wish.account == wish.env_for or self._attempt(wish):
                self._launch(wish)
        # The owner changes its mind during the launch.
        elif answer and self.chance.random() < 0.15:
            time.sleep(self.chance.random())
            self.finish(wish)

    def move(self):
        able = [w for w in self._unfinished() if w.method and any(r.billing for r in w.rentals)]
        wish = self.chance.choice(able or self._unfinished())
        others = [each for each in self.accounts if each != wish.account]
        self._ask(wish, "move", {"account": self.chance.choice(others)})

    def obey_webhook(self):
        """Deploys when the guard asks for that, as the Node example does."""
        for call in list(self.world.webhook.calls) if time.time() > self.dead_until else ():
            said, is_new = call["data"]["evidence"], call["id"] not in self._webhooks_seen
            self._webhooks_seen.add(call["id"])
            if is_new and said.get("way") == "owner" and said["cause"] != "asked":
                wish = self.truth.wishes[call["data"]["job"]]
                job = self.call("GET", f"/jobs/{wish.id}")
                if job and job["state"] == "resuming" and self._attempt(wish):
                    self._launch(wish)

    def finish(self, wish=None):
        wish = wish or self.chance.choice(self._unfinished())
        discard = self.chance.random() < 0.5
        self._ask(wish, "finish", {"discard": discard}, also="discard" if discard else None)

    def leak(self):
        """Creates rentals with no job, which are in the inventory, protected or forgotten."""
        account = self.chance.choice(self.accounts)
        for _ in range(self.chance.choice((1, 1, 3))):
            self._rent(account, None, leased=self.chance.random() < 0.75)

    def mishap(self):
        self.truth.look()
        if billing := [rented for rented in self.truth.rentals.values() if rented.billing]:
            rented = self.chance.choice(billing)
            if rented.can_stop or rented.is_reclaimed or self.chance.random() < 0.6:
                self._end(rented)
                return
            self.story.tell("reclaim", rented.id)
            self.world.akash.reclaim(rented.id, HOUR)
            rented.is_reclaimed = True

    def tidy(self):
        account = self.chance.choice(self.accounts)
        self.call("DELETE", f"/accounts/{account}/brake")
        if strays := [r for r in self.truth.rentals.values() if r.is_open and not r.wish]:
            rented = self.chance.choice(strays)
            path = f"/accounts/{rented.account}/rentals/{rented.id}"
            if self.chance.random() < 0.5:
                rented.protected |= bool(self.call("PUT", f"{path}/protection", {"note": "ours"}))
            else:
                rented.close_asked = rented.discard_asked = True
                self.call("POST", f"{path}/close", {"discard": True})

    def die(self):
        self.story.tell("owner: crashes")
        self.dead_until = time.time() + self.chance.uniform(1, 8) * MINUTE

    def send_inventories(self):
        if not self._keeps_inventory or time.time() < self.dead_until:
            return
        for account in self.accounts:
            emptied = self.chance.random() < 0.05
            ours = (r for r in self.truth.rentals.values() if r.account == account and r.billing)
            ours = (r for r in ours if not r.use)
            ids = [r.id for r in ours if not emptied and (r.wish or int(r.id[-3:]) % 3 == 0)]
            held = self.inventories.setdefault(account, [[]])
            held.append(ids)
            body = {"as_of": datetime.now(UTC).isoformat(), "rentals": ids}
            if self.call("PUT", f"/accounts/{account}/inventory", body):
                del held[: held.index(ids)]

    def _unfinished(self):
        return [w for w in self.truth.wishes.values() if w.env and w.finished_at == NEVER]

    def _raise(self, wish, bounds, by, body):
        before = bounds[1]
        wanted = bounds[1] = before + by
        if self.call("PATCH", f"/jobs/{wish.id}", body(wanted)):
            self.story.counts["raises"] += 1
            bounds[0] = wanted
        else:
            bounds[1] = before

    def _ask(self, wish, verb, body=None, also=None):
        calls, refused = [verb, also], False
        wish.calling += calls
        if verb == "finish" and wish.finished_at == NEVER:
            wish.finish_asked_at = time.time()
        try:
            answer = self.call("POST", f"/jobs/{wish.id}/{verb}", body)
            refused = answer is None
            return answer
        finally:
            for call in calls:
                wish.calling.remove(call)
            if not refused:
                wish.asked.update(calls)
            if verb == "finish" and not refused:
                wish.finished_at = time.time()

    def _attempt(self, wish):
        if answer := self.call("POST", f"/jobs/{wish.id}/attempts", {"account": wish.account}):
            wish.env, wish.env_for = answer["pod_env"], wish.account
            self.world.planted.add(wish.env["LEASEGUARD_POD_TOKEN"])
        return answer

    def _launch(self, wish):
        path, way = f"/jobs/{wish.id}", self.chance.choice(("named", "expected", "hash"))
        if wish.account != "agents":
            for _ in range(wish.pods):
                rented = self._rent(wish.account, wish, told=True)
        elif way == "named":
            rented = self._rent("agents", wish)
        else:
            self._dseq += 1
            dseq = str(self._dseq)
            digest = hashlib.sha256(dseq.encode()).digest()
            expect = {"dseq": dseq} if way == "expected" else {"manifest_hash": digest.hex()}
            if not self.call("PATCH", path, {"expect": expect}):
                return
            rented = self._rent("agents", wish, dseq, digest, told=way == "expected")
        if self.chance.random() < 0.1:
            self.die()  # The owner dies before it has stored the id.
        elif way == "named":
            rented.told |= bool(self.call("PATCH", path, {"rentals": [rented.id]}))

    def _rent(self, account, wish, dseq=None, digest=None, *, leased=True, told=False):
        hourly = self.chance.choice((18, 30, 48))
        if account == "spot":
            hourly, volume = hourly // 3 // (wish.pods if wish else 1), 1
            how = {"env": wish and wish.env, "bid": self.chance.random() < 0.6, "per_gb": USD_A_GB}
            id_ = self.world.vast.create(hourly, **how)
        elif account == "render":
            hourly, volume = hourly / (wish.pods if wish else 1), self.chance.choice((0, 10))
            id_ = self.world.runpod.create_pod(cost=hourly, volume=volume, env=wish and wish.env)
        else:
            price = hourly * 1_000_000 // 600 if leased else None
            deposit = self.chance.choice((1, 3, 20)) * 1_000_000
            volume, services = self.chance.choice((0, 1)), wish.services if wish else (None,)
            id_ = self.world.akash.deploy(
                dseq,
                deposit=deposit,
                price=price,
                manifest_hash=digest,
                volumes=(volume,) * len(services),
            )
        self.story.note(f"owner: rents {id_} for {wish.id if wish else 'no job'} at ${hourly}/h")
        return self.truth.add(id_, account, wish, hourly / 3600, told=told, has_disk=bool(volume))

    def _start(self, rented):
        vast, is_instance = self.world.vast, rented.account == "spot"
        if is_instance and not vast.truth(rented.id).offer.is_free:
            return
        self.story.note(f"owner: starts {rented.id} again")
        rented.wish.calling.append("start")
        (vast.start if is_instance else self.world.runpod.start_pod)(rented.id)
        self.truth.look()
        rented.wish.calling.remove("start")

    def _end(self, rented):
        self.truth.look()
        akash, runpod, vast = self.world.akash, self.world.runpod, self.world.vast
        if not (rented.billing or (rented.account == "spot" and rented.is_open)):
            return
        by_provider = akash.owner_close if rented.is_reclaimed else akash.provider_close
        ends = {
            "render": (runpod.terminate_pod, runpod.stop_pod),
            "spot": (vast.destroy, vast.stop if rented.billing else vast.destroy),
            "agents": (akash.owner_close, by_provider),
        }
        end = self.chance.choice(ends[rented.account])
        self.story.note(f"outside the guard: {end.__name__} {rented.id}")
        end(rented.id)
        self.truth.look()
