"""What a person's call does to a rental, a finding, the brake or the hold."""

from datetime import datetime, timedelta

from leaseguard.budgets.rules import stakes
from leaseguard.jobs.rules import binding, states
from leaseguard.model import advice
from leaseguard.model.activity import CloseCause
from leaseguard.model.controls import Brake, CloseOrder, Hold, HoldRequest
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.event import Event
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import DAY, say_time
from leaseguard.rentals.rules.drift import Drift

LONGEST_SNOOZE = 30 * DAY


def protect(record: RentalRecord, note: str | None, by: str, now: datetime) -> RentalRecord:
    if record.protected == note:
        return record
    if note is None:
        message = f"{record} is no longer protected."
        return record.replace(protected=None).with_event("unprotected", now, message, by=by)
    if record.closing:
        raise Refused(f"{record.id} is being closed, and that cannot be taken back")
    protected = states.end(record).replace(protected=note)
    return protected.with_event("protected", now, f"{record} is protected: {note}", by=by)


def caveat(record: RentalRecord, job: Job | None, now: datetime) -> str | None:
    """Returns a warning that the job's limits still apply, since protection stops only rules."""
    stake = stakes.at_limit(job, now) if job and job.state != "finished" else None
    if job is None or stake is None:
        return None
    lift = advice.run("amend", job.id, "--cap none --runtime none")
    release = advice.run("release", job.id, "--rental", record.id)
    both = f"To take it out of the job, run `{release.command}`."
    if job.terms.tenant is None:
        both += f" To lift the job's limits, run `{lift.command}`."
    return f"The limits of job {job.id} still apply to it. {stake.say(now)} {both}"


def rests_on_a_read(record: RentalRecord, order: CloseOrder) -> bool:
    """Returns whether the close needs a fresh read, since the rental may have started since."""
    if not record.is_open or order.write_off or record.activity:
        return False
    state = record.seen.state if record.seen else "waiting"
    return state == "stopped" if order.discard else state in ("waiting", "idle")


def check_still_stopped(before: RentalRecord, now: RentalRecord) -> None:
    """Whoever erases a stopped disk has not agreed to end the work that has since begun on it."""
    if before.seen and now.seen and (before.seen.state, now.seen.state) == ("stopped", "billing"):
        raise Refused(f"{now.id} has just been started, so nothing was done; see who is using it")


def unread(rental_id: str, error: Exception) -> Refused:
    return Refused(
        f"discard: {rental_id} cannot be read ({error}), and may hold files by now. "
        'Try again, or send {"discard": true}'
    )


def close(record: RentalRecord, drift: Drift, order: CloseOrder, by: str) -> RentalRecord:
    seen, job, current = record.seen, drift.known.job_of(record.id), record.closing
    discard = order.discard
    if not record.is_open or (current and current.discard >= discard):
        return record
    if order.write_off:
        return _write_off(record, by, drift.now)
    if not drift.account.can_write:
        raise Refused(f"account {record.account} is only watched; close it at the provider")
    if seen is None or record.doubt:
        raise Refused(f"the state of {record.id} is unknown; see the `unreadable` finding")
    if drift.is_protected(record):
        raise Refused(f"{record.id} is protected; take its protection away first")
    if job and (job.state == "resuming" or job.origin) and seen.state in ("billing", "stopped"):
        raise Refused(f"{record.id} belongs to job {job.id}, which is resuming; wait, or finish it")
    if record.id in drift.mounted:
        noun = drift.account.traits.rental_noun
        raise Refused(f"volume {record.id} is mounted; close its {noun} first, with discard")
    seen = stakes.as_heard(seen, job)
    if stakes.close_takes_discard(seen, job) and not discard:
        stake = stakes.of_one(seen, "discard", job).say(drift.now)
        raise Refused(f'discard: {stake} To go on, send {{"discard": true}}')
    # A close for a finish keeps that cause, so that the rental is still counted to its job.
    cause: CloseCause = "finish" if current and current.cause == "finish" else "asked"
    return binding.close(record, cause, f"{by} asked for it", drift.now, discard=discard)


def _write_off(record: RentalRecord, by: str, now: datetime) -> RentalRecord:
    if record.doubt != "other_identity":
        raise Refused(f"write_off: {record.id} is not hidden by a change of key or owner; close it")
    if record.written_off:
        return record
    message = f"{record} is written off as ended, at the request of {by}."
    return record.replace(written_off=True).with_event("written_off", now, message, by=by)


def snooze(finding: Finding, duration: timedelta, by: str, now: datetime) -> Finding:
    if duration > LONGEST_SNOOZE:
        raise BadInput("for: give 30d at most")
    if finding.kind == "hold":
        raise Refused("the hold cannot be snoozed, since no limit is kept while it is on; lift it")
    until = now + duration
    return finding.replace(snoozed_until=until).with_unsaved(
        Event(
            type="finding.snoozed",
            at=now,
            account=finding.account,
            job=finding.job,
            rental=finding.rental,
            message=f"Finding {finding.id} is snoozed until {say_time(until)}.",
            evidence={"finding": finding.id, "kind": finding.kind, "by": by},
        )
    )


def release(brake: Brake, by: str, now: datetime) -> Brake:
    if brake.since is None:
        return brake
    message = f"The brake of {brake.account} was released by {by}."
    return brake.replace(since=None, reason="", released_at=now, recent_closes=()).with_unsaved(
        Event(
            type="brake.released",
            at=now,
            account=brake.account,
            message=message,
            evidence={"by": by},
        )
    )


def switch(hold: Hold, asked: HoldRequest, by: str, now: datetime) -> Hold:
    if hold.on == asked.on:
        return hold
    word, note = "on" if asked.on else "off", asked.note or ""
    return hold.replace(since=now if asked.on else None, note=note).with_unsaved(
        Event(
            type=f"hold.{word}",
            at=now,
            message=f"The hold was switched {word} by {by}.",
            evidence={"by": by, "note": note},
        )
    )
