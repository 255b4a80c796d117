"""python -m tests.soak --seeds 1000 [--first N] [--jobs 2], or --seed N to replay one."""

import argparse
import hashlib
import multiprocessing
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.soak.seed import run_seeds

SEEDS_A_STACK = 250  # MiniStack's keys for a role last an hour.
# A run must reach each of these cases, or it proves nothing about that case.
MUST_REACH = (
    "truth: close",
    "closes at a hard limit",
    "steps past a hard cap",
    "ranges over $1 wide",
    "jobs settled",
    "owner: relaunch loop",
    "owner: short pods",
    "fault: guard down",
    "fault: chain halt",
    "fault: dead write key",
    "event job.recounted",
    "fault: telemetry flickers",
    "ends by a policy: policy",
    "ends by a policy: unused",
    "truth: deposit",
    "truth: launch",
    "truth: restore",
    "unsaved work erased",
    "pauses of several members",
    "fault: container wiped disk",
    "fault: container empty start",
    "routine snapshots",
    "market: traffic",
    "market: outbid",
    "instances that start themselves",
    "packs swept",
    "swept during a snapshot",
    "the sweep crashes",
    "event job.recovered",
    "event job.moved",
    "event job.paused",
    "event job.resuming",
    "event job.budget_exceeded",
    "event brake.set",
    *(f"checks of promise {number}" for number in range(1, 10)),
)


def run_all(seeds, jobs):
    if jobs == 1 and len(seeds) <= SEEDS_A_STACK:
        return run_seeds(seeds)
    shares = jobs * -(-len(seeds) // (jobs * SEEDS_A_STACK))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, context, max_tasks_per_child=1) as pool:
        parts = pool.map(run_seeds, [seeds[share::shares] for share in range(shares)])
        return sorted((pair for part in parts for pair in part), key=lambda pair: pair[0])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="how many to run")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--seed", type=int, nargs="+", help="replay these, with their traces")
    parser.add_argument("--digests", action="store_true", help="print a hash of each trace")
    asked, began = parser.parse_args(), time.monotonic()
    if min(asked.seeds, asked.jobs) < 1:
        parser.error("give --seeds and --jobs of 1 or more")
    many = range(asked.first, asked.first + asked.seeds)
    stories = run_all(asked.seed or many, asked.jobs)
    counts = sum((story.counts for _, story in stories), Counter())
    reached = Counter(name for _, story in stories for name in +story.counts)
    if asked.seed is None:
        print(f"{'':34}{'times':>8}{'seeds':>8}")
        print("\n".join(f"{n:34}{counts[n]:8}{reached[n]:8}" for n in sorted(counts)))
    else:
        print("\n".join(line for _, story in stories for line in story.lines))
    for seed, story in stories if asked.digests else ():
        print(f"digest {seed} {hashlib.sha256(str(story.lines).encode()).hexdigest()[:16]}")
    failed = [seed for seed, story in stories if story.violations]
    missed = [name for name in MUST_REACH if not counts[name]] if len(stories) >= 50 else []
    print(
        f"{len(stories)} seeds in {time.monotonic() - began:.0f} s; {len(failed)} failed", *failed
    )
    if missed:
        print("never reached:", ", ".join(missed))
    return 1 if failed or missed else 0


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # A seed replays only if sets keep their order.
        command = [sys.executable, "-m", "tests.soak", *sys.argv[1:]]
        os.execve(sys.executable, command, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
