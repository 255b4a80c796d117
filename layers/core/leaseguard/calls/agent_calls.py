"""What a pod is given at launch, and the calls that its agent may make for its own job."""

import hmac
from contextlib import suppress
from datetime import datetime
from functools import cache
from urllib.parse import quote

from leaseguard.alerts import reporting
from leaseguard.budgets.rules import limits
from leaseguard.jobs.rules import agents, naming
from leaseguard.jobs.rules.moving import origins
from leaseguard.jobs.rules.saving import images, restores, saves
from leaseguard.jobs.storage import change_job
from leaseguard.model.account import Known
from leaseguard.model.agent import (
    REVISION,
    Orders,
    PackNames,
    PackRequest,
    PackUrls,
    ParentOrder,
    PartRequest,
    PartUrl,
    Report,
    RestoreOrder,
)
from leaseguard.model.errors import Conflict, NotReady, Refused, RemoteError
from leaseguard.model.job import MARKER, Job
from leaseguard.model.money import format_usd
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import SECOND, WALL_CLOCK, Clock, utcnow
from leaseguard.model.token import POD_PREFIX, PodToken, token_hash
from leaseguard.rentals import recording
from leaseguard.rentals.rules import work_findings
from leaseguard.rentals.rules.drift import Drift
from leaseguard.runtime.guard import Guard
from leaseguard.services.snapshot_store import MANIFEST
from leaseguard.snapshots import joining
from leaseguard.snapshots.rules import archives
from leaseguard.workloads.rules import failures

_READ_SECONDS = 2  # A booting agent waits 5 s for its orders.
_JUST_BOOTED_SECONDS = 2
_JOIN_SECONDS = 3  # Any agent gives a call up after 10 s.


def pod_env(guard: Guard, job: Job, account: str, seed: str) -> dict[str, str]:
    """Returns the variables for a new pod in the account. They work only while the job is there.

    The token is derived from `seed`, so a repeated call gets the same one and no secret is stored.
    """
    purpose = f"{job.id} {job.created_at.isoformat()} {job.starts.attempts}"
    moved_to = None if account == job.admission.registration.account else account
    purpose += f" {moved_to}" if moved_to else ""
    token = POD_PREFIX + hmac.digest(seed.encode(), purpose.encode(), "sha256").hex()
    with suppress(Conflict):  # A repeated call has stored this hash already.
        guard.table.save(PodToken(hash=token_hash(token), job=job.id, account=moved_to))
    env = {
        MARKER: job.id,
        "LEASEGUARD_API": guard.environment["API_URL"],
        "LEASEGUARD_POD_TOKEN": token,
    }
    env |= guard.config.account(job.account).agent_env()
    # The pod may have no disk to keep, so it ends itself only if the limit may erase it.
    if job.traits.deadline_by == "agent" and job.terms.limit_wins:
        if job.runtime:
            env["LEASEGUARD_RUNTIME_SECONDS"] = str(job.runtime // SECOND)
        if (room := limits.room_usd(job, guard.clock(job.account), utcnow())) is not None:
            env["LEASEGUARD_BUDGET_USD"] = format_usd(room)
    if job.stays_exited:
        env["LEASEGUARD_RUN_ONCE"] = "1"
    if job.paths:
        env["LEASEGUARD_PATHS"] = ":".join(map(quote, job.paths))
    if job.paths and archives.sources(job):
        env["LEASEGUARD_RESTORE"] = "1"
    return env


def report(guard: Guard, job_id: str, token_account: str | None, said: Report) -> Orders:
    """Returns the orders for a report. Agents call all day, so this reads as little as it can."""
    hold, is_unseen, last_clock = cache(guard.hold), False, WALL_CLOCK

    def is_held(job: Job, clock: Clock) -> bool:
        return agents.hold_matters(job, said, clock, utcnow()) and hold().on

    def hear(job: Job, clock: Clock, now: datetime) -> Job:
        nonlocal is_unseen, last_clock
        last_clock = clock
        if said.rental in job.stops.released:
            return job
        if job.state == "finished":
            raise Refused(f"job {job.id} has finished")
        if origins.is_stray(job, said.rental, token_account):
            return job
        is_unseen, held = agents.is_worth_a_read(job, said), is_held(job, clock)
        return agents.hear(job, said, held, clock, now, came_used=_came_used(guard, job, said))

    job = change_job(guard, job_id, hear)
    if said.rental not in job.stops.released and origins.is_stray(job, said.rental, token_account):
        return _orders_for_a_stray(guard, job, said.rental)
    if said.exit_code is not None or said.uptime_seconds < _JUST_BOOTED_SECONDS:
        _tell_crash_loop(guard, job, said)
    if is_unseen:
        job = _read_rental(guard, job, said.rental)
    if said.rental in job.stops.released:
        return agents.STAND_DOWN

    record = None if job.is_billing(said.rental) else _record_of(guard, job, said)
    current = recording.current_job(guard, record, job) if record else None
    is_taken = current is not None and current.state != "finished"
    held = is_held(job, last_clock)
    orders = agents.orders(job, said, held, last_clock, utcnow(), is_taken=is_taken)
    if record and not is_taken and naming.lacked_the_mark(record, job):
        orders = orders.replace(deadline=agents.PUT_OFF)
    return _with_restore(guard, job, said, _with_parent(guard, job, said, orders))


def _orders_for_a_stray(guard: Guard, job: Job, rental_id: str) -> Orders:
    """A rental that was left behind may run, for its files, unless it may have started itself."""
    if (rental := job.rental(rental_id)) is None:
        return agents.STAY_IDLE.replace(deadline=None)
    record = (
        guard.table.get(RentalRecord, str(rental.left_in), rental_id) if rental.may_start else None
    )
    is_unwanted = (
        record and record.job in (None, job.id) and not (record.protected or guard.is_held())
    )
    return agents.STAY_IDLE.replace(deadline=agents.STOP_NOW) if is_unwanted else agents.STAY_IDLE


def _with_parent(guard: Guard, job: Job, said: Report, orders: Orders) -> Orders:
    save = saves.wanted_from(job, said)
    if not (orders.snapshot and save and (parent := save.parent)):
        return orders
    if save.member in job.snapshots.afresh:
        return orders
    url = guard.snapshot_store.download_url(job.id, parent.snapshot, parent.member, MANIFEST)
    signed = ParentOrder(manifest_url=url, manifest_sha256=parent.manifest_sha256)
    return orders.replace(snapshot=orders.snapshot.replace(parent=signed))


def _with_restore(guard: Guard, job: Job, said: Report, orders: Orders) -> Orders:
    if (restore := agents.restore(job, said, utcnow())) is None:
        return orders
    snapshot, archive = restore.source
    place = guard.snapshot_store, job.id, snapshot.id, archive
    if said.revision >= REVISION:
        links = joining.as_stored(*place)
    else:
        # An agent that gets no quick first answer may start its workload, so it is held first.
        is_held = said.phase != "booting" or said.revision > 1
        try:
            links = joining.in_one_piece(*place, _JOIN_SECONDS * is_held)
        except NotReady:
            return orders.replace(hold=True, interval_seconds=0.5)
    order = RestoreOrder(
        id=restore.id,
        paths=restore.paths,
        empty=archive.empty,
        as_shipped=images.as_shipped(job.agents[said.key]),
        mode=restore.mode,
        **links._asdict(),
    )
    return orders.replace(restore=order)


def _tell_crash_loop(guard: Guard, job: Job, said: Report) -> None:
    """Opens the finding at once, since a loop can burn a lot before the next pass."""
    agent, now = job.agents.get(said.key), utcnow()
    is_loop = agent is not None and failures.is_looping(agent.work.failures, now)
    if is_loop and (record := _record_of(guard, job, said)) and record.seen:
        known = Known(job.account, {job.id: job}, {record.id: record})
        drift = Drift(guard.config.account(job.account), known, guard.clock(job.account), now)
        loops = (each for each in work_findings.findings(drift) if each.kind == "crash_loop")
        labelled = known.with_labels(loops)
        reporting.report(guard, job.account, "reconcile_leases", labelled, undecided=lambda _: True)


def _record_of(guard: Guard, job: Job, said: Report) -> RentalRecord | None:
    return guard.table.get(RentalRecord, job.account, said.rental)


def _came_used(guard: Guard, job: Job, said: Report) -> bool:
    """Returns whether a lease that is not yet the job's may hold other work.

    A pod is restored only once a read has shown it, but a lease cannot wait until it is named.
    """
    if job.traits.restarts_under_same_id or said.key in job.agents or job.rental(said.rental):
        return False
    record, reading = _record_of(guard, job, said), guard.reading(job.account)
    return restores.may_hold_other_work(record, reading, utcnow())


def _read_rental(guard: Guard, job: Job, rental_id: str) -> Job:
    """Reads the agent's rental, and binds it only by the job's mark or the owner's naming.

    The agent's report is not enough, since a pod's token can name any id.
    """
    with suppress(RemoteError):
        view, records = recording.read(guard, job.account, job, [rental_id], _READ_SECONDS)
        seen = view.rentals.get(rental_id)
        if seen and records and job.id in (records[0].job, seen.marker):
            return recording.observe(guard, job.account, job.id, [rental_id], view)[0] or job
    return job


def part_url(guard: Guard, job_id: str, snapshot_id: str, asked: PartRequest) -> PartUrl:
    job = change_job(guard, job_id, lambda job, *_: saves.grant(job, snapshot_id, asked))
    if (save := saves.wanted_from(job, asked)) is None:
        raise Refused("this snapshot is no longer wanted")
    return guard.snapshot_store.part_url(job.id, snapshot_id, save, asked)


def pack_url(guard: Guard, job_id: str, snapshot_id: str, asked: PackRequest) -> PartUrl:
    change_job(guard, job_id, lambda job, *_: saves.grant(job, snapshot_id, asked))
    return guard.snapshot_store.pack_url(job_id, snapshot_id, asked)


def pack_download_urls(guard: Guard, job_id: str, asked: PackNames) -> PackUrls:
    """A name has a pack's checksum, so only whoever has a manifest can ask for its packs."""
    store = guard.snapshot_store
    return PackUrls(urls=tuple(store.pack_download_url(job_id, name) for name in asked.names))
