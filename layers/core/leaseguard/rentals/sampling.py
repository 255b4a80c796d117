"""Reading the provider's telemetry, one rental at a time and within a budget of calls."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from leaseguard.budgets.rules import limits
from leaseguard.jobs.storage import change_job
from leaseguard.model.account import Known, Reading
from leaseguard.model.errors import RemoteError
from leaseguard.model.job import FEW_RENTALS, Job
from leaseguard.model.money import ZERO
from leaseguard.model.rental import RentalRecord, View
from leaseguard.model.times import utcnow
from leaseguard.model.workload import NO_TELEMETRY, Sample, Suspect, Telemetry
from leaseguard.providers.protocol import Provider
from leaseguard.rentals import recording
from leaseguard.rentals.rules import work_findings
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard
from leaseguard.workloads.rules import samples, verdicts
from leaseguard.workloads.rules.samples import Candidate

_MOST_NEW = 3  # The pass waits for these calls, so they must be few.


class Sampling:
    """One look's samples. They are taken beside the list, so that they delay no limit."""

    def __init__(self, drift: Drift, *, is_extra: bool) -> None:
        self._drift, self._known, self._is_extra = drift, drift.known, is_extra
        self._candidates = list(candidates(drift))
        last = drift.known.telemetry
        if sum(len(job.billing) for job in drift.known.jobs.values() if job.is_busy) > FEW_RENTALS:
            last = last.replace(spare_calls=0)  # Many closes are near, and need the whole quota.
        self._choice = samples.choose(self._candidates, last, drift.now, is_extra=is_extra)
        self._samples: dict[str, Sample] = {}

    @contextmanager
    def meanwhile(self, guard: Guard, last: Reading) -> Iterator[None]:
        records = [self._known.rentals[id_] for id_ in self._choice.ids]
        if not records:
            yield
            return
        provider = guard.provider(last, recording.BRIEF_SECONDS * 2)
        with ThreadPoolExecutor(1) as pool:
            taken = pool.submit(take, provider, records)
            yield
        self._samples = taken.result()

    def add_newcomers(self, guard: Guard, last: Reading, view: View) -> None:
        """Samples new runs at once, so that their first failure can be told from their boot."""
        known, old = self._known, {(each.id, each.run) for each in self._candidates}
        running = (
            each
            for each in view.rentals.values()
            if each.is_instance and each.state == "billing" and not each.is_undated
        )
        shown = islice((each for each in running if (each.id, each.started) not in old), _MOST_NEW)
        blank = RentalRecord(account=known.account, id="", known_since=utcnow())
        records = {each.id: blank.replace(id=each.id, seen=each) for each in shown}
        new = list(candidates(replace(self._drift, known=Known(known.account, rentals=records))))
        before, self._choice = self._choice, samples.with_newcomers(self._choice, new)
        if chosen := self._choice.ids[len(before.ids) :]:
            others = (each for each in self._candidates if each.id not in chosen)
            self._candidates = [*others, *(each for each in new if each.id in chosen)]
            provider = guard.provider(last, recording.BRIEF_SECONDS)
            self._samples |= take(provider, [records[id_] for id_ in chosen])

    def add_to(self, view: View) -> View:
        return replace(view, samples=self._samples | view.samples)

    def outcome(self, spare_calls: int | None) -> Telemetry:
        after = samples.add(
            self._choice, self._candidates, self._samples, utcnow(), is_extra=self._is_extra
        )
        return after.replace(spare_calls=spare_calls) if self._candidates else NO_TELEMETRY


def take(provider: Provider, records: list[RentalRecord]) -> dict[str, Sample]:
    with suppress(RemoteError):  # A rental with no sample is unknown.
        return provider.find(records).samples
    return {}


def candidates(drift: Drift) -> Iterator[Candidate]:
    if not drift.account.traits.has_telemetry:
        return
    known = drift.known
    heard = {
        id_: own for job in known.jobs.values() for id_, own in verdicts.witnesses(job).items()
    }
    for record in known.rentals.values():
        seen, job = record.seen, known.job_of(record.id)
        if not (seen and seen.is_instance and seen.state == "billing") or record.doubt:
            continue
        agents = heard.get(record.id, ())
        is_measured = bool(agents) and all(a.work.is_measured or a.work.exited_at for a in agents)
        yield Candidate(
            id=record.id,
            run=seen.started,
            began_at=drift.clock.time_at(seen.started or ZERO),
            rate_usd=seen.meter.rate_usd or ZERO,
            up_since=record.up_since,
            has_agent=bool(agents),
            tells_unused=not is_measured and work_findings.tells_unused(drift, record),
            ends_unused=bool(job and job.terms.unused_after and limits.can_end_unused(job)),
            ends_crashing=bool(job and job.terms.max_crashes and not agents),
        )


def needs_fast_looks(drift: Drift) -> bool:
    known = drift.known
    has_failed = any(suspect.failures.times for suspect in known.telemetry.suspects.values())
    if not (has_failed or any(job.terms.max_crashes for job in known.jobs.values())):
        return False
    return any(samples.needs_fast_looks(c, known.telemetry, drift.now) for c in candidates(drift))


def count_failures(guard: Guard, drift: Drift) -> None:
    """Gives the failures that samples have shown to each job that they can end."""
    known = drift.known
    for rental_id, suspect in known.telemetry.suspects.items():
        job = known.job_of(rental_id)
        if job and job.terms.max_crashes and suspect.failures.times:
            decide = partial(_with_failures, rental_id, suspect)
            if decide(job) != job:
                known.jobs[job.id] = change_job(guard, job.id, decide)


def _with_failures(rental_id: str, suspect: Suspect, job: Job, *_: object) -> Job:
    rentals = (
        each.replace(failures=suspect.failures)
        if (each.id, each.started) == (rental_id, suspect.run)
        else each
        for each in job.rentals
    )
    return job.replace(rentals=tuple(rentals))
