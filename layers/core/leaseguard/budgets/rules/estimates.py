"""What a job will cost, learned from similar jobs that ran to their end."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from decimal import ROUND_CEILING, Decimal
from math import exp, log, prod
from statistics import fmean, median

from leaseguard.budgets.rules import meters
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.job import Job
from leaseguard.model.job_requests import Finish
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.quote import Baseline, Estimate, QuoteRequest, Sample
from leaseguard.model.times import HOUR, WALL_CLOCK, Clock, say_span, seconds

BUFFER = Decimal("1.2")
QUOTE_LIFE = HOUR
DEFAULT_STARTUP = 180  # With no history, a pod is given this many seconds to pull its image.
SAMPLES_KEPT = 30
_OUTLIER = 1.5  # An outlier is more than this many times slower or faster than the median.
_TOO_FAST = 10
_LONGEST_STARTUP = 900  # A fitted start-up of more seconds than this is noise, and not a boot.
_CENT = Decimal("0.01")


def estimate(asked: QuoteRequest, baseline: Baseline | None, rate: Decimal) -> Estimate:
    samples, cut_short = (baseline.samples, baseline.cut_short) if baseline else ((), None)
    given = None if asked.startup_seconds is None else float(asked.startup_seconds)
    samples = _believable(samples, asked.fallback_seconds_per_unit)
    if samples:
        startup = _startup(samples) if given is None else given
        per_unit = Decimal(_pace(samples, startup))
    elif asked.fallback_seconds_per_unit:
        startup = DEFAULT_STARTUP if given is None else given
        per_unit = asked.fallback_seconds_per_unit
    else:
        raise Refused(
            "fallback_seconds_per_unit: no job with this signature and GPU has finished yet, so "
            "there is nothing to estimate from; say how long one unit of work takes"
        )
    # A job that was cut short needed more time than it got, so it sets a floor and is no sample.
    least = Decimal(_seconds_per_unit(cut_short, startup)) if cut_short else ZERO
    raised_by = cut_short.job if cut_short and least > per_unit else None
    per_unit = max(per_unit, least)

    result = Estimate(
        raised_by=raised_by,
        baseline=asked.baseline_id,
        work=asked.work,
        pods=asked.pods,
        rate_usd_per_hour=rate,
        seconds_per_unit=Decimal(f"{per_unit:.6g}").normalize(),
        startup_seconds=round(startup),
        based_on_jobs=len(samples),
    )
    if result.base_usd > 10**8:
        raise BadInput("work: comes to over $100,000,000; check the factors and their units")
    return result


def _believable(samples: tuple[Sample, ...], fallback: Decimal | None) -> tuple[Sample, ...]:
    """A job that was far faster than expected may have done no work, and would set a tiny cap.

    From three samples on, the median tells such a job from the others.
    """
    if fallback is None or len(samples) >= 3:
        return samples
    least = fallback / _TOO_FAST
    return tuple(each for each in samples if each.seconds_per_pod / each.units_per_pod >= least)


def _pace(samples: Sequence[Sample], startup: float) -> float:
    """Returns the seconds for each unit of work.

    The geometric mean leaves out outliers, so that one slow host moves nothing.
    """
    logs = [log(_seconds_per_unit(sample, startup)) for sample in samples]
    middle = median(logs)
    return exp(fmean([each for each in logs if abs(each - middle) <= log(_OUTLIER)] or [middle]))


def _seconds_per_unit(sample: Sample, startup: float) -> float:
    own = startup if sample.startup_seconds is None else float(sample.startup_seconds)
    total = float(sample.seconds_per_pod)
    return max(total - own, total / 20) / float(sample.units_per_pod)


def _startup(samples: Sequence[Sample]) -> float:
    """Returns the start-up time as jobs reported it, or else as fitted to jobs of different sizes.

    A few noisy jobs fit many start-up times almost equally, and the very best is often an extreme.
    So times from 75 % of the shortest job down to 1 % are averaged, each by its likelihood.
    """
    reported = [each.startup_seconds for each in samples if each.startup_seconds is not None]
    if reported:
        return float(median(reported))
    sizes = [sample.units_per_pod for sample in samples]
    if max(sizes) < 2 * min(sizes):
        return 0
    longest = min(0.75 * float(min(each.seconds_per_pod for each in samples)), _LONGEST_STARTUP)
    times = [longest * 0.75**step for step in range(16)]
    misfits = [_misfit(samples, startup) for startup in times]
    return fmean(times, [(min(misfits) / misfit) ** (len(samples) - 1) for misfit in misfits])


def _misfit(samples: Sequence[Sample], startup: float) -> float:
    """Returns the sum of the relative errors, which is never zero. No outlier counts for much."""
    pace = _pace(samples, startup)
    ratios = (float(s.seconds_per_pod) / (startup + pace * float(s.units_per_pod)) for s in samples)
    return sum(min(abs(log(ratio)), log(_OUTLIER)) for ratio in ratios) + 1e-9


def estimate_usd(quoted: Estimate) -> Decimal:
    return (quoted.base_usd * BUFFER).quantize(_CENT, ROUND_CEILING)


def default_cap_usd(quoted: Estimate) -> Decimal:
    return (estimate_usd(quoted) * BUFFER).quantize(_CENT, ROUND_CEILING)


def duration(quoted: Estimate) -> timedelta:
    return WALL_CLOCK.span_of(quoted.seconds * BUFFER)


def arithmetic(quoted: Estimate) -> list[str]:
    factors = " x ".join(f"{amount:f} {name}" for name, amount in quoted.work.items())
    jobs, rate = quoted.based_on_jobs, say_usd(quoted.rate_usd_per_hour)
    each = say_span(WALL_CLOCK.span_of(quoted.seconds))
    source = {0: "your fallback", 1: "1 finished job"}.get(
        jobs, f"the geometric mean of {jobs} finished jobs, less any {_OUTLIER}x off their median"
    )
    if quoted.raised_by:
        source = f"job {quoted.raised_by}, which a limit ended before it was done"
    return [
        f"{factors} = {quoted.units:f} units",
        f"{quoted.seconds_per_unit:f} s a unit, from {source}",
        f"{quoted.startup_seconds} s to start + {quoted.units:f} x {quoted.seconds_per_unit:f} s "
        f"/ {quoted.pods} pods = {quoted.seconds:.0f} s, or {each}",
        f"{quoted.seconds:.0f} s x {quoted.pods} pods x {rate} an hour "
        f"= {say_usd(quoted.base_usd)}",
        f"plus {BUFFER - 1:.0%} = {say_usd(estimate_usd(quoted))}",
    ]


def sample_of(job: Job, asked: Finish, clock: Clock, now: datetime) -> Sample | None:
    """Returns the job as a sample, or None if its time is no measure of its work.

    That is so for a job that was cut short, paused or retried.
    """
    quoted, ran = (
        job.admission.estimate,
        [rental for rental in job.rentals if rental.started is not None],
    )
    if quoted is None:
        return None
    work = asked.work or quoted.work
    if work.keys() != quoted.work.keys():
        raise BadInput(f"work: give the factors of the job's quote: {', '.join(quoted.work)}")
    in_one_go = (
        job.state in ("running", "lost") and job.starts.runs == 1 and len(ran) == quoted.pods
    )
    was_stopped = job.stops.stopped_by or any(not each.is_live for each in job.snapshots.kept)
    if asked.outcome != "succeeded" or not in_one_go or was_stopped:
        return None
    total = sum((r.earlier_seconds + seconds(now - (r.running_since or now)) for r in ran), ZERO)
    if (each := round(total / quoted.pods, 3)) <= 0:
        return None
    return Sample(
        job=job.id,
        units_per_pod=Decimal(prod(work.values())) / quoted.pods,
        seconds_per_pod=each,
        startup_seconds=asked.startup_seconds,
        estimated_usd=round(quoted.replace(work=work).base_usd, 6),
        actual_usd=round(meters.spent_usd(job, clock, now), 6),
    )


def cut_short(before: Job, job: Job, clock: Clock, now: datetime) -> Sample | None:
    """Returns a sample for a quoted job that a limit has just ended.

    The times of retries are not added up, since each starts over.
    """
    quoted = job.admission.estimate
    if quoted is None or job.state != "budget_exceeded" or before.state == job.state:
        return None
    if job.starts.relaunches or not (
        longest := max((r.earlier_seconds for r in job.rentals), default=0)
    ):
        return None
    return Sample(
        job=job.id,
        units_per_pod=quoted.units / quoted.pods,
        seconds_per_pod=min(longest, round(2 * quoted.seconds)),  # The job may simply have hung.
        startup_seconds=None,
        estimated_usd=round(quoted.base_usd, 6),
        actual_usd=round(meters.spent_usd(job, clock, now), 6),
    )


def learn(baseline: Baseline, sample: Sample) -> Baseline:
    return baseline.replace(samples=(*baseline.samples, sample)[-SAMPLES_KEPT:], cut_short=None)


def learn_floor(baseline: Baseline, sample: Sample) -> Baseline:
    both = filter(None, (sample, baseline.cut_short))
    return baseline.replace(cut_short=max(both, key=lambda s: s.seconds_per_pod / s.units_per_pod))


def median_error(samples: Sequence[Sample]) -> Decimal | None:
    errors = [abs(s.estimated_usd - s.actual_usd) / s.actual_usd for s in samples if s.actual_usd]
    return median(errors) if errors else None
