"""Reading all that the status page shows of one job or rental."""

from leaseguard.jobs.rules.saving import saves
from leaseguard.model.finding import Finding
from leaseguard.model.job import Job
from leaseguard.model.overview import Profile
from leaseguard.model.remedy import Step
from leaseguard.model.rental import RentalRecord
from leaseguard.runtime.guard import Guard
from leaseguard.snapshots.rules import retention
from leaseguard.status import overview, queries, why
from leaseguard.status.rules import documents, next_steps
from leaseguard.status.rules.page import controls, present, troubles

MOST_RENTALS = 30  # A job's other rentals are found by searching for its id.


def profile(guard: Guard, subject: Job | RentalRecord) -> Profile:
    story, reading = why.story_of(guard, subject), guard.reading(subject.account)
    job = why.job_of(guard, subject)
    if isinstance(subject, Job):
        ids = [(subject.account, each.id) for each in subject.open_rentals[:MOST_RENTALS]]
        rentals = [*guard.table.get_many(RentalRecord, ids)]
    else:
        rentals = [subject]
    records = overview.read_records(
        guard, [job] if job else [], rentals, {reading.account: reading}
    )
    around, now = why.findings_around(guard, subject, job), records.now
    own = (each for each in around if why.concerns(subject, each.job, each.rental))
    is_live = bool(subject.open_rentals) if isinstance(subject, Job) else subject.is_open
    shared = _of_the_account(guard, subject.account) if is_live else []
    ticked = (
        {subject.account: guard.reading(subject.account, "tick_budgets").read_at} if is_live else {}
    )
    found = present.all_troubles([*own, *shared], records, guard.hold())
    found = troubles.ranked([*found, *present.unchecked(ticked, now)], now)
    is_advised = any(each.kind in ("lost", "setback") for each in found)

    steps: list[Step] = []
    if account := guard.config.accounts.get(subject.account):
        if job and (job is subject or job.policy):
            steps += controls.of_job(job, account, reading.billing_clock, now)
        if isinstance(subject, RentalRecord):
            steps += controls.of_rental(subject, job, account)
    choices = present.ways_on(job, records) if job and not is_advised else ()
    said = [*map(str, choices), *(str(remedy) for each in found for remedy in each.remedies)]
    if story.job and story.job.at_stake:
        said.append(story.job.at_stake)
    return Profile(
        story=story.replace(next=[next_steps.without(step, said) for step in story.next]),
        read_at=reading.read_at,
        troubles=found,
        choices=choices,
        controls=steps,
        snapshots=[*map(saves.status_of, retention.listed(job, now) if job else ())],
        rentals=[documents.rental_status(each, reading, now) for each in rentals],
    )


def _of_the_account(guard: Guard, account: str) -> list[Finding]:
    """Returns the account's own findings that threaten each of its rentals."""
    found = queries.findings_about(guard, account, None, None)
    return [each for each in found if each.urgent or each.kind in ("low_runway", "cannot_close")]
