"""What the status page asks before a deed, and what it says after one."""

from collections.abc import Sequence

from leaseguard.budgets.rules import stakes
from leaseguard.jobs.storage import load_job
from leaseguard.model.activity import Closing
from leaseguard.model.documents import RentalStatus
from leaseguard.model.errors import BadInput, RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.job import FEW_RENTALS, Job
from leaseguard.model.overview import Deed, Outcome, Question
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.rentals import recording
from leaseguard.runtime.guard import Guard
from leaseguard.status import queries, why
from leaseguard.status.rules import documents, losses, outcomes
from leaseguard.status.rules.page import titles

_MOST_LINES = 20
_STUCK = "close_failing"
_RUNNING = "It is running now, and no snapshot is taken first."
_ACCEPTED = (
    "Its files are saved as they are, even if they look wiped. A restore then starts from them, "
    "and its older snapshots are deleted in their turn."
)


def before_closing(guard: Guard, record: RentalRecord, discard: bool) -> Question:
    doubt = _read_afresh(guard, record.account, why.job_of(guard, record), [record.id])
    record = guard.table.get(RentalRecord, record.account, record.id) or record
    (rental,), job = _as_stored(guard, [record]), why.job_of(guard, record)
    status = queries.job_statuses(guard, [job])[0] if job else None
    lost = losses.of_closing([rental], discard, status, utcnow())
    lines = [*doubt, *[_RUNNING] * (rental.state == "billing"), *lost, *_wait_for_hold(guard)]
    return Question(
        title=f"Close {titles.of_rental(rental.kind, rental.name, rental.id)}?",
        lines=lines if record.is_open else ["It has ended already."],
        basis=f"{rental.state} {record.seen and record.seen.started} {record.job}",
    )


def before_unprotecting(record: RentalRecord) -> Question:
    rules = "Any rule or policy that you have switched on may then end it, after a notice."
    fate = [stakes.of([record.seen], "close").fate] if record.seen else []
    return Question(title=f"Take the protection off {record.id}?", lines=[rules, *fate])


def before_finishing(guard: Guard, job: Job, discard: bool) -> Question:
    ids = [each.id for each in job.open_rentals]
    doubt = _read_afresh(guard, job.account, job, ids[:FEW_RENTALS])
    job = load_job(guard, job.id)
    records = guard.table.get_many(RentalRecord, [(job.account, id_) for id_ in ids])
    status = queries.job_statuses(guard, [job])[0]
    lost = losses.of_finish(status, _as_stored(guard, records), job.traits, discard, utcnow())
    lines = ["It cannot be resumed afterwards.", *doubt, *[_RUNNING] * bool(job.billing), *lost]
    title = f"End job {job.id} for good?"
    return Question(title=title, lines=[*lines, *_wait_for_hold(guard)], basis=_basis(job))


def before_saving(job: Job, do: Deed, to: str | None, accept: bool) -> Question:
    if do == "snapshot":
        return Question(title=f"Accept the files of job {job.id}?", lines=[_ACCEPTED])
    if do not in ("pause", "move"):
        raise BadInput(f"do: nothing is asked before {do}; carry it out")
    lines = [_ACCEPTED] * accept
    lines += [stakes.of_unused(job).fate, "If the snapshot fails, it keeps running."]
    if not (to or job.has_launch() or all(each.can_stop for each in job.billing)):
        lines.append("It has no launch, so to resume it you must deploy a new rental yourself.")
    return Question(
        title=f"Move job {job.id} to {to}?" if to else f"Pause job {job.id}?",
        lines=lines if job.billing else ["It is not running now."],
        basis=_basis(job),
    )


def before_holding(guard: Guard, on: bool) -> Question:
    if on:
        cost = "The guard then closes, funds and launches nothing, in any account. No limit is "
        cost += "kept, and an escrow that runs dry erases its deployment."
        return Question(title="Put the guard on hold?", lines=[cost])
    now, waiting = utcnow(), list[str]()
    for job in guard.table.indexed(Job, "jobs"):
        if closing := job.closing:
            rentals = (each for each in job.open_rentals if each.id in closing.rentals)
            waiting.append(stakes.of_job(job, rentals, _ending(closing)).say(now))
    for record in guard.table.indexed(RentalRecord, "closing-rentals"):
        if record.closing and record.seen:
            job_of = why.job_of(guard, record)
            waiting.append(stakes.of_one(record.seen, _ending(record.closing), job_of).say(now))
    waiting += (
        each.without_figures(now)
        for each in queries.findings_of(guard)
        if each.will_close or (each.kind == "near_limit" and (each.runs_out_at or now) <= now)
    )
    return _before_letting_go("Lift the hold?", waiting)


def before_releasing(guard: Guard, account: str) -> Question:
    due = [f for f in queries.findings_of(guard, account) if f.kind in losses.BEHIND_THE_BRAKE]
    said = [each.without_figures(utcnow()) for each in due]
    return _before_letting_go(f"Release the brake of {account}?", said)


def outcome(
    guard: Guard,
    subject: Job | RentalRecord,
    do: Deed,
    *,
    discard: bool,
    to: str | None,
    earlier: str | None,
) -> Outcome:
    if subject.closing and guard.is_held():
        return Outcome(state="waiting", message="The close waits until the hold is lifted.")
    # The guard never gives up on a close, so only its finding shows that one has failed.
    name = f"job:{subject.id}" if isinstance(subject, Job) else subject.id
    if subject.closing and (stuck := guard.table.get(Finding, subject.account, _STUCK, name)):
        return Outcome(state="failed", message=f"{stuck.summary} The guard keeps trying.")
    if isinstance(subject, Job):
        return outcomes.of_job(queries.job_statuses(guard, [subject])[0], do, to, earlier)
    rental = documents.rental_status(subject, guard.reading(subject.account), utcnow())
    return outcomes.of_close(rental, discard)


def _read_afresh(guard: Guard, account: str, job: Job | None, ids: list[str]) -> list[str]:
    """Reads the rentals, which may have been started since the last pass, or returns a warning."""
    try:
        if ids:
            recording.refresh(guard, account, job, ids)
    except RemoteError:
        return ["The provider does not answer, so somebody may have started it unseen."]
    return []


def _as_stored(guard: Guard, records: Sequence[RentalRecord]) -> list[RentalStatus]:
    """The last known state says what is at stake, also while the provider cannot be read."""
    reading = guard.reading(records[0].account) if records else None
    return [
        documents.rental_status(each, reading, utcnow()).replace(
            state=each.seen and each.seen.state
        )
        for each in records
        if reading
    ]


def _wait_for_hold(guard: Guard) -> list[str]:
    waits = "The hold is on, so this happens once it is lifted. It cannot be taken back meanwhile."
    return [waits] * guard.is_held()


def _basis(job: Job) -> str:
    return " ".join([job.state, *(f"{each.id} {each.state}" for each in job.open_rentals)])


def _ending(closing: Closing) -> stakes.Ending:
    return "discard" if closing.discard else "close"


def _before_letting_go(title: str, due: list[str]) -> Question:
    lines = ["The guard then ends whatever is due, where it is set to.", *due[:_MOST_LINES]]
    lines += [f"And {len(due) - _MOST_LINES:,} more."] * (len(due) > _MOST_LINES)
    return Question(title=title, lines=lines, basis=str(len(due)))
