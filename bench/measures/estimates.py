"""Estimates compared with the costs of synthetic jobs. No real render was measured."""

import random
from dataclasses import dataclass
from decimal import Decimal
from statistics import median

from bench.report import Row
from leaseguard.budgets.rules import estimates
from leaseguard.model.quote import Baseline, QuoteRequest, Sample
from leaseguard.providers.runpod.account import RunPodAccount

USD_AN_HOUR = Decimal(3)
LEARNING, JUDGED = 5, 1  # These count the jobs of each signature.

# Each of the generator's pairs is the median and the sigma of a log-normal.
SECONDS_A_FRAME = (20, 1.0)  # This differs by signature.
BOOT_SECONDS = (120, 0.5)  # This differs by signature, as images do.
BOOT_NOISE = (1, 0.4)
WORK_SECONDS = (1800, 0.8)
SPEED_NOISE = (1, 0.12)  # Speed varies with the host and the scene.
# This share of jobs gets a slow host, with a slowdown in this uniform range.
OUTLIERS, OUTLIER_SLOWDOWN = 0.05, (1.5, 3)


@dataclass(frozen=True)
class Run:
    frames: int
    boot: float
    seconds: float
    healthy: bool


def measure(quick):
    signatures, chance = 300 if quick else 100_000, random.Random(1)
    histories = [list(synthetic_runs(chance)) for _ in range(signatures)]
    plain_error, plain_hits = score(map(by_mean, histories))
    for reported, words in ((True, "reported"), (False, "not reported")):
        error, hits = score(by_guard(runs, reported) for runs in histories)
        yield Row(
            f"Estimate of the sixth job: {signatures:,} synthetic signatures, start-up {words}",
            f"Median error {error:.2%}; {hits:.2%} of healthy jobs hit their cap",
            f"Mean time a frame: {plain_error:.2%}; {plain_hits:.2%}",
            "At most 10%; at most 1%",
            error <= 0.1 and hits <= 0.01,
        )


def synthetic_runs(chance):
    def draw(shape):
        return shape[0] * chance.lognormvariate(0, shape[1])

    a_frame, usual_boot = draw(SECONDS_A_FRAME), draw(BOOT_SECONDS)
    for _ in range(LEARNING + JUDGED):
        frames, boot = max(round(draw(WORK_SECONDS) / a_frame), 1), usual_boot * draw(BOOT_NOISE)
        healthy = chance.random() >= OUTLIERS
        pace = draw(SPEED_NOISE) * (1 if healthy else chance.uniform(*OUTLIER_SLOWDOWN))
        yield Run(frames, boot, boot + frames * a_frame * pace, healthy)


def by_guard(runs, reported):
    """Returns the last run, its estimate in seconds, and whether its default cap stopped it."""
    *finished, judged = runs
    samples = [
        Sample(
            job=str(number),
            units_per_pod=run.frames,
            seconds_per_pod=round(Decimal(run.seconds), 3),
            startup_seconds=round(run.boot) if reported else None,
            estimated_usd=0,
            actual_usd=0,
        )
        for number, run in enumerate(finished)
    ]
    asked = QuoteRequest(account="render", work={"frames": judged.frames}, signature=None, gpu="g")
    learned = Baseline(id="bench", signature=None, gpu="g", samples=tuple(samples))
    quoted = estimates.estimate(asked, learned, USD_AN_HOUR)
    cap_seconds = float(estimates.default_cap_usd(quoted) / USD_AN_HOUR) * 3600
    return judged, float(quoted.seconds), is_stopped(judged, cap_seconds)


def by_mean(runs):
    """Works like `by_guard`, but estimates from total time over total frames.

    It uses the same two buffers.
    """
    *finished, judged = runs
    seconds = judged.frames * sum(r.seconds for r in finished) / sum(r.frames for r in finished)
    return judged, seconds, is_stopped(judged, seconds * float(estimates.BUFFER**2))


def is_stopped(run, cap_seconds):
    return run.seconds > cap_seconds - RunPodAccount.traits.close_lead.total_seconds()


def score(judged):
    judged = list(judged)
    healthy = [stopped for run, _, stopped in judged if run.healthy]
    errors = [abs(seconds - run.seconds) / run.seconds for run, seconds, _ in judged]
    return median(errors), sum(healthy) / len(healthy)
