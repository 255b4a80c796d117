"""What the status page asks before a deed, and what it says after one."""

from leaseguard.budgets.rules import stakes
from leaseguard.model.errors import BadInput
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.overview import Deed, Outcome, Question
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.runtime.guard import Guard
from leaseguard.status import queries, why
from leaseguard.status.rules import documents, losses, outcomes, titles

_MOST_LINES = 20
_ACCEPTED = (
    "Its files are saved as they are, even if they look wiped. A restore then starts from them, "
    "and its older snapshots are deleted in their turn."
)


def before_closing(guard: Guard, record: RentalRecord, discard: bool) -> Question:
    rental = documents.rental_status(record, guard.reading(record.account), utcnow())
    job, state = why.job_of(guard, record), record.seen and record.seen.state
    status = queries.job_statuses(guard, [job])[0] if job else None
    # The stored state says what is at stake, also while the provider cannot be read.
    lost = losses.of_closing([rental.replace(state=state)], discard, status, utcnow())
    running = ["It is running now, and no snapshot is taken first."] * (state == "billing")
    return Question(
        title=f"Close {titles.of_rental(rental.kind, rental.name, rental.id)}?",
        lines=[*running, *lost] if record.is_open else ["It has ended already."],
        basis=f"{state} {record.seen and record.seen.started} {record.job}",
    )


def before_changing(
    guard: Guard, job: Job, do: Deed, to: str | None, *, discard: bool, accept: bool
) -> Question:
    basis = " ".join([job.state, *(f"{each.id} {each.state}" for each in job.open_rentals)])
    if do == "snapshot":
        return Question(title=f"Accept the files of job {job.id}?", lines=[_ACCEPTED])
    if do in ("pause", "move"):
        lines = [stakes.of_unused(job).fate, "If the snapshot fails, it keeps running."]
        lines = [_ACCEPTED] * accept + lines if job.billing else ["It is not running now."]
        return Question(
            title=f"Move job {job.id} to {to}?" if to else f"Pause job {job.id}?",
            lines=lines,
            basis=basis,
        )
    if do != "finish":
        raise BadInput(f"do: nothing is asked before {do}; carry it out")
    reading, now = guard.reading(job.account), utcnow()
    records = guard.table.get_many(RentalRecord, [(job.account, r.id) for r in job.open_rentals])
    rentals = [
        documents.rental_status(each, reading, now).replace(state=each.seen and each.seen.state)
        for each in records
    ]
    status = queries.job_statuses(guard, [job])[0]
    running = ["It is running now, and no snapshot is taken first."] * bool(job.billing)
    lost = losses.of_finish(status, rentals, job.traits, discard, now)
    lines = ["It cannot be resumed afterwards.", *running, *lost]
    return Question(title=f"End job {job.id} for good?", lines=lines, basis=basis)


def before_holding(guard: Guard, on: bool) -> Question:
    if on:
        cost = (
            "The guard then closes, funds and launches nothing, in any account. No limit is kept, "
        )
        cost += "and an escrow that runs dry erases its deployment."
        return Question(title="Put the guard on hold?", lines=[cost])
    now = utcnow()
    due = [
        each
        for each in queries.findings_of(guard)
        if each.will_close
        or each.kind == "close_failing"
        or (each.kind == "near_limit" and each.runs_out_at and each.runs_out_at <= now)
    ]
    return _before_letting_go("Lift the hold?", due)


def before_releasing(guard: Guard, account: str) -> Question:
    due = [f for f in queries.findings_of(guard, account) if f.kind in losses.BEHIND_THE_BRAKE]
    return _before_letting_go(f"Release the brake of {account}?", due)


def outcome(
    guard: Guard,
    subject: Job | RentalRecord,
    do: Deed,
    *,
    discard: bool,
    to: str | None,
    earlier: str | None,
) -> Outcome:
    if subject.closing and (hindrance := _hindrance(guard, subject)):
        return Outcome(state="failed", message=f"{hindrance} The guard keeps trying.")
    if isinstance(subject, Job):
        return outcomes.of_job(queries.job_statuses(guard, [subject])[0], do, to, earlier)
    rental = documents.rental_status(subject, guard.reading(subject.account), utcnow())
    return outcomes.of_close(rental, discard)


def _hindrance(guard: Guard, subject: Job | RentalRecord) -> str | None:
    """The guard never gives up on a close, so only its finding shows that one has failed."""
    if guard.is_held():
        return "The hold is on, so the close waits until it is lifted."
    name = f"job:{subject.id}" if isinstance(subject, Job) else subject.id
    failing = guard.table.get(Finding, subject.account, "close_failing", name)
    return failing.summary if failing else None


def _before_letting_go(title: str, due: list[Finding]) -> Question:
    lines = ["The guard then ends whatever is due, where it is set to."]
    lines += [each.without_figures(utcnow()) for each in due[:_MOST_LINES]]
    lines += [f"And {len(due) - _MOST_LINES:,} more."] * (len(due) > _MOST_LINES)
    return Question(title=title, lines=lines, basis=str(len(due)))
