"""The guard's own health. The template's alarms cover the case that the whole guard is dead."""

from contextlib import suppress

from leaseguard.alerts import audience, reporting
from leaseguard.alerts.rules import health
from leaseguard.alerts.rules.findings import dropped
from leaseguard.model.account import Reading
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.finding import Digest, Finding, Pass
from leaseguard.model.record import Audience, Cursor, FeedEntry
from leaseguard.model.times import FRESH_FOR, SECOND, utcnow
from leaseguard.model.words import STACK
from leaseguard.runtime import parallel
from leaseguard.runtime.guard import Guard, logger
from leaseguard.services import outbound

EACH_MINUTE: tuple[Pass, ...] = ("poll_escrow", "reconcile_leases", "tick_budgets")
_LAG_WORTH_SENDING = 600  # This is in seconds.


def tick_stack(guard: Guard) -> None:
    """Reports the findings that concern no single account."""
    now = utcnow()
    cursors = {cursor.name: cursor for cursor in guard.table.under(Cursor)}
    readings = load_readings(guard)
    findings = [
        health.hold_finding(guard.hold(), now),
        health.unwatched(guard.config, now),
        health.unheard(audience.stored(guard), now),
        memory_finding(guard, readings),
        _left_out(guard, readings),
        health.webhook_down(cursors.get("webhook") or Cursor(name="webhook"), now),
    ]
    reporting.report(
        guard, STACK, "tick_budgets", filter(None, findings), undecided=lambda _: False
    )
    digests = guard.table.under(Digest)
    _forget_dropped_accounts(guard, digests)
    # A metric is billed for each hour in which it is sent.
    if (lag := _lag_seconds(guard, cursors, digests)) >= _LAG_WORTH_SENDING:
        parallel.measure(guard, "ChannelLagSeconds", lag)


def load_readings(guard: Guard) -> list[Reading]:
    return [each for name in guard.config.accounts for each in guard.table.under(Reading, name)]


def _left_out(guard: Guard, readings: list[Reading]) -> Finding | None:
    readings = [each for each in readings if each.judged_by in EACH_MINUTE]
    if health.left_out(readings, None, utcnow()) is None:
        return None
    stored = guard.table.under(Finding, STACK, "unwatched")
    return health.left_out(readings, stored[0].opened_at if stored else None, utcnow())


def memory_finding(guard: Guard, readings: list[Reading]) -> Finding | None:
    rentals = [each.rentals for each in readings if each.judged_by == "reconcile_leases"]
    return health.low_memory(rentals, guard.pass_memory, guard.function_memory, utcnow())


def _forget_dropped_accounts(guard: Guard, digests: list[Digest]) -> None:
    """Deletes the findings of dropped accounts, which no pass would ever resolve."""
    reminding = {digest.account for digest in digests if digest.remind_at}
    for account in reminding - {STACK, *guard.config.accounts}:
        for batch in parallel.chunks(guard.table.under(Finding, account)):
            with suppress(Conflict):
                guard.table.commit(delete=[dropped(finding, utcnow()) for finding in batch])


def _lag_seconds(guard: Guard, cursors: dict[str, Cursor], digests: list[Digest]) -> float:
    """Returns the age of the oldest undelivered event, in the feed or in a digest."""
    slowest = min(cursors[name].number if name in cursors else 0 for name in ("people", "webhook"))
    waiting = [entry.event.at for entry in guard.table.under(FeedEntry, after=slowest, limit=1)]
    waiting += [digest.waiting_since for digest in digests if digest.waiting_since]
    return (utcnow() - min(waiting)) / SECOND if waiting else 0


def send_heartbeat(guard: Guard, listeners: Audience) -> None:
    """Sends the heartbeat only while the three passes run and somebody hears the alerts.

    An outside monitor then notices when either stops.
    """
    if guard.config.alerts.heartbeat is None or not listeners.hears:
        return
    readings = [guard.reading(a, each) for a in guard.config.accounts for each in EACH_MINUTE]
    if all(each.tried_at and utcnow() - each.tried_at <= FRESH_FOR for each in readings):
        try:
            outbound.post(guard.settings.secret(guard.config.alerts.heartbeat))
        except RemoteError as error:
            logger.warning("the heartbeat was not accepted", reason=str(error))
