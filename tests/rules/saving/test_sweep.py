"""The sweep never removes what a kept or unfinished snapshot needs, however its steps interleave.

The real sweep and the real verification run here, against a bucket in memory.
"""

import hashlib
import json
import threading
from types import SimpleNamespace

from hypothesis import example, given, settings
from hypothesis import strategies as st

from leaseguard.jobs.rules import states
from leaseguard.model.activity import Saving
from leaseguard.model.errors import Unsound
from leaseguard.model.snapshot import MAIN, PendingSnapshot, Save, Snapshot, Upload
from leaseguard.model.times import MINUTE
from leaseguard.services.snapshot_store import Stored
from leaseguard.snapshots import sweep, verifying
from leaseguard.snapshots.rules import archives, history
from tests.harness.pods import RECORD
from tests.rules.story import START, with_pods


class Crash(BaseException):
    pass


class Sweep:
    """Runs in a thread, and takes one step, which is one call to AWS, each time that it is told."""

    def __init__(self, world):
        self.turn, self.done = threading.Semaphore(0), threading.Semaphore(0)
        self.is_over = self.crashes = False
        calls = {name: self._stepping(getattr(world, name)) for name in world.CALLS}
        aws = SimpleNamespace(**calls)
        guard = SimpleNamespace(snapshot_store=aws, table=aws)
        threading.Thread(target=self._run, args=[guard], daemon=True).start()
        self.done.acquire()

    def step(self, crashes=False):
        if not self.is_over:
            self.crashes = crashes
            self.turn.release()
            self.done.acquire()

    def _stepping(self, call):
        def step(*arguments):
            self.done.release()
            self.turn.acquire()
            if self.crashes:
                raise Crash
            return call(*arguments)

        return step

    def _run(self, guard):
        try:
            sweep.sweep_bucket(guard)
        except Crash:
            pass
        finally:
            self.is_over = True
            self.done.release()


class World:
    CALLS = ("everything", "get_many", "manifest", "remove")

    def __init__(self):
        self.job, self.bucket, self.count = with_pods("a")[0].job, {}, 0
        self.uses, self.verified, self.ever_sent = [], None, []

    # The bucket and the table

    def everything(self):
        return [Stored(self.job.id, key.partition("/")[0], key, START) for key in self.bucket]

    def get_many(self, *_):
        return [self.job]

    def manifest(self, _job, snapshot, _member):
        return self.bucket.get(f"{snapshot}/manifest.json")

    def remove(self, stored):
        self.bucket.pop(stored.key, None)

    def packs(self, _job):
        return {key[:-5]: len(body) for key, body in self.bucket.items() if key.endswith(".pack")}

    def read_pack(self, _job, name, start, end):
        return self.bucket[f"{name}.pack"][start:end]

    def put_manifest(self, _job, snapshot, _member, manifest):
        self.bucket[f"{snapshot}/manifest.json"] = manifest
        return "sha256"

    # A snapshot's steps

    def begin(self):
        self.give_up()
        self.count += 1
        now, save = START + self.count * MINUTE, Save(in_packs=True)
        pending = PendingSnapshot(
            id=f"{now:%Y%m%dT%H%M%SZ}-0",
            runs=(),
            rentals=(),
            started_at=now,
            deadline=now,
            keeps_frozen=False,
            saves=[save.replace(parent=archives.parent_of(self.job, MAIN, None))],
        )
        self.job = states.begin(self.job, Saving(cause="routine", due_at=now, pending=pending))

    def send(self, content):
        """Like the agent, it sends only what its parent lacks."""
        pending, sha256 = self.job.pending_snapshot, hashlib.sha256(content).hexdigest()
        parent = pending.saves[0].parent
        inherited = self.manifest(None, parent.snapshot, MAIN).sizes if parent else ()
        name = next((each for each in inherited if each.endswith(sha256)), None)
        if name is None:
            self.bucket[f"{(name := f'{pending.id}/{sha256}')}.pack"] = content
            self.ever_sent.append(name)
        return name

    def verify(self, stray=None):
        names, pending = [*self.uses, *filter(None, [stray])], self.job.pending_snapshot
        records = b"".join(RECORD.pack(b"", number, 1, 0, 1) for number in range(len(names)))
        index = self.send(json.dumps(names).encode() + b"\n" + records)
        said = Upload(parts=0, bytes=len(names), files=1, checksum="", index=index, paths=["/data"])
        try:
            self.verified = verifying.verify(self, self.job.id, pending.id, pending.saves[0], said)
        except Unsound:
            assert stray, "an honest snapshot has lost a pack"
            self.give_up()

    def keep(self):
        pending = self.job.pending_snapshot
        snapshot = Snapshot(
            id=pending.id,
            created_at=pending.started_at,
            cause="routine",
            rentals=(),
            seconds=1,
            members={MAIN: "a"},
            archives=[self.verified],
        )
        self.job = history.add(self.job, snapshot)
        self.give_up()

    def give_up(self):
        self.job, self.uses, self.verified = states.end(self.job), [], None

    def advance(self, what, number):
        """Takes the next step of a snapshot. A stray agent lists a pack that is not its to use."""
        if self.job.pending_snapshot is None or what == "begin":
            self.begin()
        elif self.verified:
            self.keep()
        elif what == "send" or not self.uses:
            self.uses.append(self.send(b"chunk %d" % (number % 3)))
        else:
            self.verify(self.ever_sent[number % len(self.ever_sent)] if what == "stray" else None)

    def needed(self):
        names = set(self.uses)
        for snapshot in self.job.snapshots.kept:
            names |= self.manifest(None, snapshot.id, MAIN).sizes.keys()
        return names


def whole(number):
    return [(what, number) for what in ("begin", "send", "verify", "verify")]


def sweeping(steps, number=0):
    return [("sweep", number)] * steps


numbers = st.integers(0, 5)
moves = st.one_of(
    st.builds(whole, numbers),
    st.builds(sweeping, st.integers(1, 8), numbers),
    st.lists(
        st.tuples(st.sampled_from(["begin", "send", "verify", "stray", "crash"]), numbers),
        max_size=3,
    ),
)
FOUR = [whole(number) for number in (0, 1, 1, 1)]


@settings(max_examples=60)
@given(st.lists(moves, min_size=8, max_size=30))
# A stalled sweep wakes after another has removed the manifests that it was about to read.
@example([*FOUR, sweeping(2), *[whole(1)] * 3, whole(2), sweeping(30, 1), sweeping(30)])
# An agent lists a pack that a sweep has decided to remove.
@example(
    [*FOUR, sweeping(5), [("begin", 0), ("send", 1), ("stray", 0), ("verify", 0)], sweeping(9)]
)
def test_the_sweep_removes_all_that_is_not_needed_and_nothing_else(history_of_moves):
    world, sweeps = World(), {}
    for what, number in (move for each in history_of_moves for move in each):
        if what in ("sweep", "crash"):
            if number % 2 not in sweeps or sweeps[number % 2].is_over:
                sweeps[number % 2] = Sweep(world)
            sweeps[number % 2].step(crashes=what == "crash")
        else:
            world.advance(what, number)
        assert world.needed() <= world.packs(None).keys()

    for each in sweeps.values():
        each.step(crashes=True)
    world.begin(), world.send(b"never verified"), world.give_up()
    last = Sweep(world)
    while not last.is_over:
        last.step()
    assert world.needed() == world.packs(None).keys()
