"""Findings about money that buys no work, and about runs that nobody seems to be watching."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from leaseguard.budgets.rules import job_advice, limits, stakes
from leaseguard.model import advice, workload
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO, say_usd
from leaseguard.model.remedy import Remedy
from leaseguard.model.rental import Rental, RentalRecord, rate_usd_per_hour
from leaseguard.model.times import HOUR, MINUTE, say_time, seconds
from leaseguard.model.values import say_some
from leaseguard.rentals.rules import costs
from leaseguard.rentals.rules.drift import Drift
from leaseguard.workloads.rules import verdicts
from leaseguard.workloads.rules.verdicts import Verdict

TELL_EXITED_AFTER = 5 * MINUTE

Judged = tuple[RentalRecord, Verdict]


def findings(drift: Drift) -> Iterator[Finding]:
    known, now = drift.known, drift.now
    for job in known.jobs.values():
        if _may_have_news(job, drift):
            judged = verdicts.of_rentals(job, known.telemetry, now).items()
            own = [(known.rentals[id_], each) for id_, each in judged if id_ in known.rentals]
            yield from _of_group(drift, job, own) if len(own) == len(job.billing) else ()

    clusters: dict[str, list[Judged]] = defaultdict(list)
    for record in known.rentals.values():
        seen = record.seen
        if not (seen and seen.is_instance and seen.state == "billing") or record.doubt:
            continue
        if finding := _long_running(drift, record, seen):
            yield finding
        if record.job not in known.jobs and (seen.cluster or record.id in known.telemetry.suspects):
            verdict = verdicts.of_record(record, known.telemetry, now)
            clusters[seen.cluster or record.id].append((record, verdict))
    for members in clusters.values():
        yield from _of_group(drift, None, members)


def tells_unused(drift: Drift, record: RentalRecord) -> bool:
    """Returns False for a rental that waits by design."""
    job = drift.known.job_of(record.id)
    if job and job.terms.unused_after:
        return True
    return not (drift.is_protected(record) or (job and (job.kind == "service" or _is_kept(job))))


def idle_since(job: Job, drift: Drift) -> datetime | None:
    """Returns since when all of the job's rentals have been idle beyond doubt, or None."""
    judged = verdicts.of_rentals(job, drift.known.telemetry, drift.now).values()
    return _latest([verdict.idle_since for verdict in judged])


def _may_have_news(job: Job, drift: Drift) -> bool:
    suspects = drift.known.telemetry.suspects
    return bool(job.agents) or (bool(suspects) and any(r.id in suspects for r in job.rentals))


def _is_kept(job: Job) -> bool:
    return job.policy is not None and job.policy.terms.keeps


def _of_group(drift: Drift, job: Job | None, judged: Sequence[Judged]) -> Iterator[Finding]:
    """Judges rentals that work together: a job's, a cluster's, or one alone."""
    judged = [(record, verdict) for record, verdict in judged if record.seen]
    for record, verdict in judged:
        if verdict.state == "crashing":
            yield _crash_loop(drift, job, record, verdict)
        elif verdict.state == "starting" and (verdict.is_absent or not drift.has_stack):
            yield from filter(None, [_never_started(drift, job, record)])
        elif job and verdict.state == "exited" and not job.collection:
            yield from filter(None, [_exited(drift, job, record, verdict.since or drift.now)])

    at_work = [(record, verdict) for record, verdict in judged if verdict.state != "exited"]
    if job and job.terms.unused_after and not at_work:
        at_work = [(record, verdict._replace(since=None)) for record, verdict in judged]
    if at_work and tells_unused(drift, at_work[0][0]) and not (job and job.collection):
        yield from filter(None, [_unused(drift, job, at_work)])


def _never_started(drift: Drift, job: Job | None, record: RentalRecord) -> Finding | None:
    seen, title = record.seen, drift.account.traits.title
    began = drift.clock.time_at((seen and seen.started) or ZERO)
    if drift.now - began < drift.account.never_started_after:
        return None
    return drift.finding(
        "never_started",
        record,
        f"has billed since {say_time(began)}, and {title} shows no container on it.",
        [
            advice.offer(f"Look at its log at {title}: a wrong image name is the usual cause."),
            *_end(drift, job, record, "To stop paying for it"),
            _look(record),
        ],
        quiet=job is not None and job.state == "resuming",  # The failed resume is told instead.
        **_waste(drift, [record], began),
    )


def _crash_loop(drift: Drift, job: Job | None, record: RentalRecord, verdict: Verdict) -> Finding:
    code, since = verdict.failures.exit_code, verdict.failures.times[0]
    how = "its container restarts" if code is None else f"its command exits with {code}"
    is_ended = job is not None and job.terms.max_crashes is not None
    return drift.finding(
        "crash_loop",
        record,
        f"has been failing since {say_time(since)}: {how} again and again.",
        [
            advice.offer(f"Find the cause in its log at {drift.account.traits.title}."),
            *_end(drift, job, record, "To stop paying for it"),
            _look(record),
        ],
        stake=stakes.at_limit(job, drift.now) if job and is_ended else None,
        urgent=True,
        # The alert for the job's end says all that this one would.
        quiet=bool(
            job and record.id in verdicts.crashed_out(job, drift.now) and limits.is_hard(job)
        ),
        **_waste(drift, [record], since),
    )


def _exited(drift: Drift, job: Job, record: RentalRecord, since: datetime) -> Finding | None:
    if drift.now - since < TELL_EXITED_AFTER:
        return None
    save = []
    is_first = len(verdicts.exited(job, drift.now)) < len(job.billing)
    if is_first and job.paths and job_advice.can_pause(job, drift.account, drift.now):
        note = "That restarts the others. The guard saves all by itself once they are done too."
        save = [advice.offer("To save its output now", advice.on_job("snapshot", job), note=note)]
    return drift.finding(
        "exited",
        record,
        f"still bills, though its command exited with 0 at {say_time(since)}.",
        [*save, *_end(drift, job, record, "Once you have its output"), _look(record)],
        **_waste(drift, [record], since),
    )


def _unused(drift: Drift, job: Job | None, judged: Sequence[Judged]) -> Finding | None:
    since = _latest([verdict.since for _, verdict in judged])
    idle = _latest([verdict.idle_since for _, verdict in judged])
    allowed = job.terms.unused_after if job else None
    if (
        idle
        and allowed
        and drift.now - idle >= min(allowed - workload.NOTICE, workload.TELL_UNUSED_AFTER)
    ):
        since = since or idle
    if since is None:
        return None

    records = [record for record, _ in judged]
    others = f", as on {say_some([each.id for each in records[1:]])}" * (len(records) > 1)
    keep = advice.offer(
        "If it is meant to wait", advice.snooze(f"unused:{records[0].account}:{records[0].id}")
    )
    end = _end(drift, job, records[0], "If nobody needs it", is_whole=len(records) == 1)
    return drift.finding(
        "unused",
        records[0],
        f"is unused: every GPU has been quiet in each reading since {say_time(since)}{others}.",
        [*end, keep] if drift.has_stack else end,
        since=since,
        **_waste(drift, records, since),
    )


def _long_running(drift: Drift, record: RentalRecord, seen: Rental) -> Finding | None:
    tick = drift.clock.tick_at(drift.now)
    spent = seen.meter.spent_at(tick) if seen.meter.rate else ZERO
    spent = (costs.so_far(record, tick) or spent) if seen.began_unseen else spent
    if spent < drift.account.long_running_usd or seen.meter.funded is not None:
        return None
    job = drift.known.job_of(record.id)
    is_limited = job is not None and job.has_limit
    if is_limited or drift.is_claimed(record) or drift.is_orphan(record, seen):
        return None

    doublings = int(spent / drift.account.long_running_usd).bit_length() - 1
    began = drift.clock.time_at((seen.created if seen.began_unseen else seen.started) or ZERO)
    how = "runs, has been rented" if seen.began_unseen else "has run"
    return drift.finding(
        "long_running",
        record,
        f"{how} since {say_time(began)} under no limit, and has cost over "
        f"{say_usd(drift.account.long_running_usd * 2**doublings)}.",
        [
            *drift.close("If it was forgotten", record),
            advice.protect("If it is meant to stay", record),
            advice.offer("A policy in the config can limit such runs."),
        ],
        level=doublings,
        **_waste(drift, [record], began) | {"cost_usd": spent},
    )


def _end(
    drift: Drift, job: Job | None, record: RentalRecord, purpose: str, *, is_whole: bool = True
) -> list[Remedy]:
    """Offers the ending that keeps the most: a pause, or else a stop, or else a close."""
    if job and job.state != "running":
        return []
    if job and job.terms.snapshot_method and job_advice.can_pause(job, drift.account, drift.now):
        verdict = verdicts.of_job(job, drift.known.telemetry, drift.now)
        if verdict in ("unused", "exited"):
            return [advice.offer(purpose, advice.on_job("pause", job))]
    return drift.close(purpose, record) if is_whole or job is None else []


def _look(record: RentalRecord) -> Remedy:
    return advice.offer("To see what the guard will do", advice.why(record))


def _waste(drift: Drift, records: Sequence[RentalRecord], since: datetime) -> dict[str, Any]:
    hourly = rate_usd_per_hour((each.seen for each in records if each.seen), drift.clock)
    hours = seconds(max(drift.now - since, timedelta(0))) / seconds(HOUR)
    return {"usd_per_hour": hourly, "cost_usd": hourly * hours}


def _latest(times: Sequence[datetime | None]) -> datetime | None:
    """Returns the latest of the times, or None unless all are known."""
    return max(filter(None, times)) if times and all(times) else None
