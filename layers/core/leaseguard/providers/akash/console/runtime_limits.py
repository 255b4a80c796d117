"""Console funds a lease for ever, so its runtime limit stands in for an escrow that runs dry.

Console closes with no snapshot, so only a job with a hard limit gets a runtime limit, and the
runtime limit always comes later.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from math import ceil

from leaseguard.model import advice
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Finding
from leaseguard.model.record import Key, Record
from leaseguard.model.times import HOUR, MINUTE, utcnow
from leaseguard.providers.akash.console.client import Console
from leaseguard.providers.protocol import Access, Endings
from leaseguard.providers.remote import Rejected

_MOST_HOURS = 8760
_STEP_HOURS = 48  # Console caps a first limit, and each rise, at this many hours.
_WARN_AHEAD = 24 * HOUR
_MARGIN = 10 * MINUTE  # A raise at the last moment has this long to reach Console.


class RuntimeLimit(Record, key=Key("runtime-limit", ("account",), ("dseq",))):
    """Console's own limit on a lease that the guard launched, for when the guard is down."""

    account: str
    dseq: str
    since: datetime  # The lease began at this time or later.
    hours: int | None = None
    # This is False while a first limit is stored but not confirmed by Console.
    is_sure: bool = True

    @property
    def closes_at(self) -> datetime | None:
        return self.since + self.hours * HOUR if self.hours else None

    def hours_for(self, ends_at: datetime | None) -> int | None:
        hours = max(ceil((ends_at + _MARGIN - self.since) / HOUR), 1) if ends_at else None
        return hours if hours and hours <= _MOST_HOURS else None

    def is_young(self, now: datetime) -> bool:
        """On an older lease, a first limit would lie in the past, and so close the lease."""
        return now - self.since < (_STEP_HOURS - 1) * HOUR

    def is_near(self, now: datetime) -> bool:
        return self.closes_at is not None and self.closes_at - now < _WARN_AHEAD

    def is_too_early(self, wanted: int | None) -> bool:
        return self.hours is not None and (wanted is None or self.hours < wanted)

    def should_move(self, wanted: int | None, now: datetime) -> bool:
        is_first = self.hours is None and wanted is not None and self.is_young(now)
        return is_first or not self.is_sure or self.is_too_early(wanted)


def keep_in_step(
    access: Access, name: str, console: Callable[[], Console], endings: Endings
) -> list[Finding]:
    stored = {limit.dseq: limit for limit in access.table.under(RuntimeLimit, name)}
    findings = []
    for dseq, ending in endings(stored.keys()).items() if stored else ():
        limit = stored[dseq]
        with suppress(Conflict):  # An overlapping pass is dealing with this limit.
            if ending.is_over:
                access.table.commit(delete=[limit])
            else:
                findings.append(_keep(access, console, limit, limit.hours_for(ending.at)))
    return list(filter(None, findings))


def _keep(
    access: Access, console: Callable[[], Console], limit: RuntimeLimit, wanted: int | None
) -> Finding | None:
    is_near = limit.is_near(utcnow())
    if (is_near or limit.should_move(wanted, utcnow())) and access.is_held():
        return _early_close(limit, "the hold is on") if is_near else None

    try:
        if limit.should_move(wanted, utcnow()):
            _move(access, console(), limit, wanted)
    except RemoteError as error:
        limit = access.table.get(RuntimeLimit, limit.account, limit.dseq) or limit
        if limit.is_near(utcnow()) and limit.is_too_early(wanted):
            return _early_close(limit, str(error))
    return None


def _move(access: Access, console: Console, limit: RuntimeLimit, wanted: int | None) -> None:
    hours = console.runtime_limit(limit.dseq)
    if hours and wanted is None:
        console.set_runtime_limit(limit.dseq, hours := None)
    if hours is None and not limit.is_young(utcnow()):
        wanted = None

    while wanted and (hours or 0) < wanted:
        step = min((hours or 0) + _STEP_HOURS, wanted)
        if hours is None:
            limit = access.table.save(limit.replace(hours=step, is_sure=False))
        try:
            console.set_runtime_limit(limit.dseq, step)
        except Rejected as error:
            if error.status < 500:
                access.table.save(limit.replace(hours=hours, is_sure=True))
            raise
        hours = step
    access.table.save(limit.replace(hours=hours, is_sure=True))


def _early_close(limit: RuntimeLimit, why: str) -> Finding:
    return Finding(
        kind="early_close",
        account=limit.account,
        subject=limit.dseq,
        rental=limit.dseq,
        as_of=utcnow(),
        summary=f"Console will close deployment {limit.dseq} at its own runtime limit, with no "
        f"snapshot. The guard cannot move that limit, because {why}. You can, on its website.",
        runs_out_at=limit.closes_at,
        remedies=(advice.offer("To try Console's key", advice.run("doctor")),),
        urgent=True,
    )
