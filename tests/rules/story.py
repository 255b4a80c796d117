"""A job, its rentals and its agents, moved along by the rules in the order the actions use."""

import itertools
from datetime import UTC, datetime
from decimal import Decimal

from leaseguard.budgets.rules import limit_findings
from leaseguard.jobs.rules import (
    admission,
    agents,
    closes,
    lifecycle,
    naming,
    requests,
    resume_requests,
    resumes,
    states,
    terms,
    timers,
)
from leaseguard.jobs.rules.saving import hook_restores, saves, snapshots, state_findings
from leaseguard.model.agent import Report
from leaseguard.model.job_requests import Amendment, Finish, Naming, Registration
from leaseguard.model.launch import ResumeRequest
from leaseguard.model.rental import Meter, Rental, RentalRecord
from leaseguard.model.snapshot import MAIN, Archive
from leaseguard.model.times import MINUTE, SECOND, WALL_CLOCK, Clock
from leaseguard.runtime.config_file import build_config

START = datetime(2027, 1, 12, 9, tzinfo=UTC)
CHAIN = Clock(tick=Decimal(28_400_000), at=START, seconds_per_tick=Decimal(6))
RATE = 36  # This is a cent a second, so a cap of $36 lasts an hour.
PATHS = {"paths": ["/data"]}
HOOK = {"hook": "backup"}
LAUNCH = {"runpod": {"image": "app", "gpu": {}}}
CONFIG = build_config(
    {
        "accounts": {
            "render": {"provider": "runpod", "key": "env:READ", "write_key": "env:WRITE"},
            "agents": {
                "provider": "akash",
                "owner": "akash1euhsf5uk8x3xq702axqxj0x9eug6cn3z86vxu0",
                "endpoints": ["http://127.0.0.1:9"],
                "signer": "kms",
            },
        },
        "hooks": {"backup": {"url": "http://127.0.0.1:9", "secret": "env:HOOK"}},
    }
)


def service(account="render", **asked):
    registration = Registration(**{"account": account, "kind": "service"} | asked)
    return Story(admission.admit("app", registration, CONFIG, None, None, START), START)


def batch(cap_usd=1000, **asked):
    return service(kind="batch", cap_usd=cap_usd, **asked)


def with_pods(*ids, named=False, disk=False, **asked):
    """Returns a running service with snapshot paths, followed by the agent of each pod."""
    story = service(**{"snapshot": PATHS} | asked)
    heard = []
    for id_ in ids:
        story.starts(id_, has_disk=disk)
        heard.append(story.agent(id_, id_ if named else None).runs())
    return story, *heard


def with_services(*names, volumes=1, **asked):
    """Does as `with_pods` does for one lease, given each service's persistent volume count."""
    story = service("agents", **{"snapshot": PATHS} | asked)
    story.starts("1", containers=len(names), persistent_volumes=volumes * len(names))
    return story, *[story.agent("1", name, volumes=volumes).runs() for name in names]


def rental(id_, kind, **fields):
    """Builds a rental with the facts that the providers report for its kind."""
    facts = {"is_instance": "pod", "is_storage": "volume", "holds_deposit": "deployment"}
    can_stop = kind == "pod" and bool(fields.get("has_disk")) and not fields.get("cluster")
    return Rental(
        id=id_, kind=kind, can_stop=can_stop, **{f: kind == k for f, k in facts.items()}, **fields
    )


class Story:
    def __init__(self, job, now):
        self.job, self.now = job, now
        self.clock = CHAIN if job.provider == "akash" else WALL_CLOCK
        self.account = CONFIG.account(job.account)
        self._numbers = itertools.count(1)

    def new_id(self, what):
        return f"{what}-{next(self._numbers):03}"

    def ask(self, rule, *args):
        return rule(self.job, *args, self.clock, self.now)

    def store(self, job):
        self.job = timers.arm(job, self.clock, self.now)

    def do(self, rule, *args):
        self.store(self.ask(rule, *args))

    def wait(self, span):
        self.now += span
        self.store(self.job)

    def told(self, what):
        return [event for event in self.job.unsaved if event.type == f"job.{what}"]

    @property
    def findings(self):
        found = [*self.ask(state_findings.findings, True), self.ask(limit_findings.limit_finding)]
        return {finding.kind: finding for finding in found if finding}

    @property
    def step(self):
        return self.ask(resumes.next_step if self.job.state == "resuming" else timers.next_step)[0]

    @property
    def closing(self):
        return [rental.id for rental in closes.left_to_close(self.job)]

    def shown(
        self,
        id_,
        state="billing",
        age=0 * SECOND,
        usd_per_hour=RATE,
        unseen_for=0 * SECOND,
        is_up=True,
        **fields,
    ):
        """Returns a rental's record from what the job knows of it, overridden by `fields`."""
        line, began = self.job.rental(id_), self.clock.tick_at(self.now - age)
        rate = Decimal(usd_per_hour) * self.clock.seconds_per_tick / 3600
        known = {
            "kind": "deployment" if self.job.provider == "akash" else "pod",
            "created": began,
            "started": began,
            "has_disk": bool(fields.get("persistent_volumes")),
            "meter": Meter(rate=rate if state == "billing" else 0, since=began),
        }
        if line and line.kind:
            lasting = ("has_disk", "containers", "persistent_volumes", "manifest_hash")
            known |= {name: getattr(line, name) for name in lasting}
            is_new_run = state == "billing" and line.state != "billing"
            known |= {} if is_new_run else {"started": line.started}
        seen = rental(id_, state=state, **known | fields)
        record = RentalRecord(account=self.job.account, id=id_, known_since=self.now, seen=seen)
        last_read = self.clock.tick_at(self.now - unseen_for)
        record = record.replace(
            up_since=self.now if is_up and seen.is_instance and state == "billing" else None
        )
        return record.replace(as_of=self.clock.tick_at(self.now), sure_until=last_read)

    def sees(self, *records):
        self.do(lifecycle.observe, records)

    def starts(self, *ids, **fields):
        self.sees(*(self.shown(id_, **fields) for id_ in ids))

    def stops(self, *ids):
        self.sees(*(self.shown(id_, "stopped") for id_ in ids))

    def ends(self, *ids, **fields):
        self.sees(*(self.shown(id_, "ended", **fields) for id_ in ids))

    def names(self, id_, by_hand=False, discard=False, **fields):
        asked = Naming(rentals=[id_], by_hand=by_hand, discard=discard)
        self.store(self.ask(naming.name, [self.shown(id_, **fields)], asked)[0])

    def amend(self, **changes):
        self.store(terms.amend(self.job, Amendment(**changes), CONFIG, self.now))

    def finish(self, discard=False):
        self.do(requests.finish, Finish(discard=discard))

    def resume(self, **asked):
        self.do(
            resume_requests.request, ResumeRequest(**asked), self.new_id("resume"), self.account
        )
        self.launch()

    def collect(self, span=10 * MINUTE):
        self.do(resume_requests.collect, span, self.new_id("resume"), self.account)
        self.launch()

    def launch(self):
        while self.step == "launch":
            self.store(resumes.mark_sent(self.job, self.now))

    def agent(self, rental, member=None, **fields):
        return Agent(self, rental, member, **fields)

    def begin(self, cause=None, accept=False):
        """Begins a snapshot. With no cause, it begins the one that is due."""
        if cause:
            self.wait(SECOND)
            self.do(requests.save_state, cause, accept, self.account)
        assert self.step == "snapshot"
        if self.job.pending_snapshot is None:
            self.do(snapshots.begin, self.new_id("snap"))
        self._open_uploads()
        if pending := self.job.pending_snapshot:
            self.store(states.with_pending(self.job, pending.replace(begun=True)))
        return pending and pending.id

    def verify(self):
        """Verifies each upload as matching what its agent reported."""
        self.do(snapshots.check)
        self._open_uploads()
        pending = self.job.pending_snapshot
        for save in pending.saves if pending else ():
            if save.upload and not (save.archive or save.error):
                said = save.upload.model_dump(exclude={"parts", "index", "unclean", "left_out"})
                archive = Archive(member=save.member, manifest_sha256="proven", **said)
                self.store(saves.verified(self.job, pending.id, archive))
                self.do(snapshots.check)

    def _open_uploads(self):
        for save in snapshots.unasked(self.job):
            pending = self.job.pending_snapshot.with_save(save.replace(upload_id="upload"))
            self.store(states.with_pending(self.job, pending))

    def hook_saves(self, reference="saved"):
        attempt_id = self.job.pending_snapshot.id
        self.store(saves.verified(self.job, attempt_id, Archive(bytes=9, reference=reference)))
        self.do(snapshots.check)
        self.store(snapshots.still_frozen(self.job, attempt_id, MAIN, self.now))

    def hook_answers(self, state, error=None):
        self.store(
            hook_restores.hear(self.job, self.job.snapshots.hook_restore.id, state, error, self.now)
        )
        self.do(resumes.check)

    def save(self, *members):
        """Completes the current snapshot successfully."""
        if self.job.hook:
            self.hook_saves()
        for agent in members:
            agent.uploads()
        self.verify()
        for agent in members:
            agent.reports("held" if self.job.pending_snapshot else "running")

    def snapshot(self, *members, accept=False):
        attempt_id = self.begin("snapshot", accept)
        self.save(*members)
        self.wait(SECOND)
        return attempt_id

    def pause(self, *members):
        attempt_id = self.begin("pause")
        self.save(*members)
        self.close()
        return attempt_id

    def commit_to_close(self):
        self.do(closes.commit_to_close)

    def close(self):
        """The guard commits to close what it may, and the provider closes it."""
        self.commit_to_close()
        self.wait(SECOND)
        for rental in closes.left_to_close(self.job):
            keeps = self.job.closing.keeps_disk(rental.can_stop)
            (self.stops if keeps else self.ends)(rental.id)


class Agent:
    """One boot of an agent. `data` stands for its files, and is sent as their checksum."""

    def __init__(self, story, rental, member, *, released=False, boot=None, age=0 * SECOND, **more):
        self.story, self.booted = story, story.now - age
        self.data = f"files of {member or rental}"
        self.said = {"protocol": 1, "rental": rental, "boot": boot or story.new_id("boot")}
        self.is_released = released
        if not released:
            self.said |= {"member": member, "revision": 2, "volumes": 0} | more
        self.orders = self.restore = self.restored = None

    def reports(self, phase, **news):
        story = self.story
        self.said |= news
        uptime = (story.now - self.booted) // SECOND
        report = Report(**self.said, phase=phase, uptime_seconds=uptime)
        story.do(agents.hear, report, False)
        self.orders = story.ask(agents.orders, report, False)
        self.restore = agents.restore(story.job, report, story.now)
        return self

    def runs(self):
        """It boots, restores if it is told to, and starts its workload."""
        if restore := self.reports("booting").restore:
            self.restored, self.data = restore, restore.source.archive.checksum
            written = {} if self.is_released else {"written": restore.paths}
            self.reports("restoring", restore={"id": restore.id, "state": "restored"} | written)
        return self.reports("running")

    def uploads(self, **result):
        if self.orders is None or self.orders.snapshot is None:
            self.reports("running")
        order = self.orders.snapshot
        sent = {"state": "uploaded", "parts": 1, "bytes": 9, "files": 1, "checksum": self.data}
        paths = {} if self.is_released else {"paths": order.paths}
        self.reports("held", snapshot={"id": order.id} | sent | paths | result)
        self.orders = self.orders.replace(snapshot=None)  # The next snapshot has its own order.
