"""python -m tests.e2e.agent_seeds [--first N] [--seeds N]: the real agent under seeded mishaps.

A seed fixes the files, the calls, the mishaps and their delays. It runs on the wall clock, so a
replay may strike at another point.
"""

import argparse
import random
import shlex
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from leaseguard.model.documents import JobStatus
from leaseguard_local.containers import container, on_runpod
from leaseguard_local.simulators.server import Fault
from tests.agent.helpers import until
from tests.e2e import checkpoints
from tests.e2e.live import live_stack
from tests.e2e.network import Line
from tests.e2e.test_agent import LAUNCH

STEPS, AT_ONCE = 6, 3
MISHAPS = ("kill", "restart", "wipe", "silence")


class Run:
    """One job. Each start of its workload must find exactly the files that it is owed."""

    def __init__(self, live, line, folder, seed):
        self.live, self.line, self.outside, self.job = live, line, folder, f"seed-{seed}"
        self.chance, self.counts, self.trace = random.Random(seed), Counter(), []
        self.disk, self.data = folder / "disk", folder / "disk" / "data"
        self.container, self.pod, self.agent = ExitStack(), None, None
        self.on_disk = checkpoints.digest(self.data)
        self.saved, self.snapshot = set(), None  # The newest snapshot holds one of these versions.
        self.owed, self.lately, self.lines_read = {self.on_disk}, set(), 0

    def play(self):
        method = {"paths": [str(self.data)], "timeout": "60s"}
        env = self.live.register(self.job, snapshot=method, launch=LAUNCH)
        self.boot(self.live.runpod.create_pod(env=env))
        self.live.reconcile()
        self.work()
        self.call("snapshot")
        self.settle()
        for _ in range(STEPS):
            self.work()
            self.lately = {self.on_disk}
            if call := self.chance.choice(("snapshot", "pause", "pause", None)):
                self.call(call)
            self.strike()
            if self.settle().state == "paused":
                self.resume()
        self.work()
        self.live.call("POST", f"/jobs/{self.job}/finish", {"discard": True})

    def work(self):
        (draft := self.outside / "draft").write_text(str(self.chance.random()))
        self.read_journal()
        draft.rename(self.outside / "order")
        until(lambda: "wrote" in self.read_journal())

    def call(self, order):
        self.tell(order)
        self.live.call("POST", f"/jobs/{self.job}/{order}")

    def resume(self):
        self.tell("paused")
        assert self.live.runpod.status(self.pod) is None, "its pod bills on"
        self.kill()
        shutil.rmtree(self.disk)
        self.owed = {self.on_disk}  # A pause loses nothing.
        self.call("resume")
        self.boot(until(self.find_pod))
        self.strike()
        assert self.settle().state == "running"

    def strike(self):
        if self.chance.random() < 0.3:
            return
        time.sleep(self.chance.uniform(0, self.chance.choice((1, 5))))
        mishap, seconds = self.chance.choice(MISHAPS), self.chance.uniform(1, 8)
        is_silent = mishap == "silence" or self.chance.random() < 0.3
        self.tell(mishap)
        if is_silent:
            self.tell("silent guard")
            self.line.faults.append(Fault("", drop=True, after_effect=self.chance.random() < 0.5))
        if mishap == "restart":
            self.agent.terminate()
            self.agent.wait(60)
        if mishap != "silence":
            self.kill()
            if mishap == "wipe":
                shutil.rmtree(self.disk)
                self.owed |= self.saved | self.lately
                self.lately |= self.saved
            if self.live.runpod.is_billing(self.pod):
                self.boot(self.pod)
        time.sleep(seconds * is_silent)
        self.line.faults.clear()

    def settle(self):
        def settled():
            job = JobStatus.model_validate(self.live.job(self.job))
            return job.is_settled and job

        job = until(settled, 240)
        self.read_journal()
        if job.snapshot != self.snapshot:
            self.tell("verified")
            self.snapshot, self.saved = job.snapshot, self.lately or {self.on_disk}
        return job

    def read_journal(self):
        journal = self.outside / "journal"
        lines = journal.read_text().split("\n")[self.lines_read : -1] if journal.exists() else []
        self.lines_read += len(lines)
        for what, version in map(str.split, lines):
            self.trace.append(f"{what} {version}")
            if what == "found":
                self.counts["starts checked"] += 1
                assert version in self.owed, f"it found {version}, and is owed {self.owed}"
            self.on_disk, self.owed = version, {version}
        return [line.split()[0] for line in lines]

    def boot(self, pod):
        env = on_runpod(self.live.runpod, pod) | {"LEASEGUARD_API": self.line.url}
        words = [sys.executable, checkpoints.__file__, str(self.data), str(self.outside)]
        starting = container(env, self.disk, f"exec {shlex.join(words)}")
        self.pod, self.agent = pod, self.container.enter_context(starting)

    def kill(self):
        """Ends the container at once, with all its processes."""
        self.container.close()
        self.read_journal()

    def find_pod(self):
        runpod = self.live.runpod
        own = (pod for pod in runpod.pod_ids() if runpod.env_of(pod)["LEASEGUARD_JOB"] == self.job)
        return next(own, None)

    def tell(self, what):
        self.counts[what] += 1
        self.trace.append(what)


@contextmanager
def new_run(live, seed):
    with Line(live.stack.api) as line, tempfile.TemporaryDirectory() as folder:
        run = Run(live, line, Path(folder), seed)
        with run.container:
            yield run


def run_seeds(live, seeds):
    """Returns what was reached, and a report on each seed that failed."""

    def run_one(seed):
        with new_run(live, seed) as run:
            try:
                run.play()
            except AssertionError as error:
                log = (run.disk / "log").read_text() if run.disk.exists() else ""
                return run.counts, f"seed {seed}: {error}\n{', '.join(run.trace)}\n{log}"
        return run.counts, None

    with ThreadPoolExecutor(AT_ONCE) as pool:
        counts, reports = zip(*pool.map(run_one, seeds), strict=True)
    return sum(counts, Counter()), [*filter(None, reports)]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.e2e.agent_seeds", description=__doc__)
    parser.add_argument("--seeds", type=int, default=30, help="how many to run")
    parser.add_argument("--first", type=int, default=0)
    asked = parser.parse_args()
    with live_stack() as live:
        live.runpod.spend_limit = 10**6
        counts, reports = run_seeds(live, range(asked.first, asked.first + asked.seeds))
    print(*reports, *(f"{name:20}{count:6}" for name, count in sorted(counts.items())), sep="\n")
    print(f"{asked.seeds} seeds; {len(reports)} failed")
    return int(bool(reports))


if __name__ == "__main__":
    sys.exit(main())
