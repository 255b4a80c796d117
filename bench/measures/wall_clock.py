"""What jobs that are due together have cost when they are stopped, on the real local stack."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from bench.harness import local, renders
from bench.harness.cloud import PROVIDER_SECONDS
from bench.report import Row
from leaseguard_local.simulators.runpod import RunPodSimulator

PASSES = [("render", "poll_escrow"), ("render", "reconcile_leases"), ("render", "tick_budgets")]
TICK_AFTER_CAP = 30  # This is the middle of a ticker's minute.
PATIENCE = 240
LONGEST_GAP = 120  # A schedule may fire at the start of one minute and the end of the next.


def measure(quick):
    for jobs, notice in [(3, 30)] if quick else [(20, 45), (100, 90)]:
        ours, plain, gap = race(jobs, notice, 1 if quick else TICK_AFTER_CAP)
        yield Row(
            f"Cost at stop on the local stack: {jobs} jobs due together, 10 Lambdas at once",
            f"{ours}; at most {gap:.0f} s between passes",
            f"60 s ticker: {plain}",
            "None over the cap; all end; the passes keep running",
            ours.holds and gap <= LONGEST_GAP,
        )


def race(jobs, notice, tick_after_cap):
    """Runs the guard and the ticker at the same time, each on its own account."""
    with local.running(schedules=True) as here, RunPodSimulator() as other:
        for number in range(jobs):
            here.call("PUT", f"/jobs/render-{number}", renders.JOB)
        cap_at = time.time() + notice
        pods, twins = (renders.launch(each, [cap_at] * jobs) for each in (here.runpod, other))
        for each in (here.runpod, other):
            slow_down(each)
        ticker = renders.Ticker(other, twins, ThreadPoolExecutor)
        tick = threading.Timer(cap_at + tick_after_cap - time.time(), ticker.tick)
        tick.daemon = True
        tick.start()

        guard, start = here.stack.guard, time.time()
        seen = {each: {start} for each in PASSES}
        here.stack.invoke("ReconcileLeases")
        while time.time() < cap_at + PATIENCE and (
            tick.is_alive() or any(map(here.runpod.is_billing, pods))
        ):
            time.sleep(1)
            for each, times in seen.items():
                if read_at := guard.reading(*each).read_at:
                    times.add(max(read_at.timestamp(), start))
        moments = [sorted({*times, time.time()}) for times in seen.values()]
        gap = max(b - a for times in moments for a, b in itertools.pairwise(times))
        return renders.Outcome.of(here.runpod, pods), renders.Outcome.of(other, twins), gap


def slow_down(simulator):
    chance, serve = random.Random(1), simulator.serve

    def serve_late(request):
        time.sleep(chance.uniform(*PROVIDER_SECONDS))
        return serve(request)

    simulator.serve = serve_late
