"""Storing a pass's findings."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from leaseguard.alerts.rules import findings
from leaseguard.model.errors import Conflict
from leaseguard.model.finding import Digest, Finding, FindingKind, Pass
from leaseguard.model.record import Record
from leaseguard.model.times import utcnow
from leaseguard.runtime.guard import Guard, logger
from leaseguard.runtime.parallel import chunks


def report(
    guard: Guard,
    account: str,
    judged_by: Pass,
    true_now: Iterable[Finding],
    *,
    undecided: Callable[[Finding], bool],
    overtaken: Callable[[Finding], bool] = lambda _: False,
    unless_replaced: Sequence[Record] = (),
) -> None:
    """Makes this pass's stored findings match what is true now."""
    stored = guard.table.under(Finding, account)
    put, delete = findings.compare(judged_by, stored, true_now, utcnow(), undecided, overtaken)
    # A conflict means that an overlapping pass has written first. The next pass compares again.
    for batch in chunks(put):
        with suppress(Conflict):
            guard.table.commit(batch, unchanged=unless_replaced)
    for batch in chunks(delete):
        with suppress(Conflict):
            guard.table.commit(delete=batch, unchanged=unless_replaced)
    if put or delete:
        logger.info(
            "findings", account=account, judged_by=judged_by, put=len(put), resolved=len(delete)
        )


def note_notices_sent(guard: Guard, account: str, kind: FindingKind) -> list[Finding]:
    """Returns the stored findings of this kind, as they were before this call."""
    digest = guard.table.get(Digest, account, kind)
    stored = guard.table.under(Finding, account, kind)
    for finding in (each for each in stored if each.will_close and each.told_at is None):
        with suppress(Conflict):
            _note_notice_sent(guard, finding, digest)
    return list(stored)


def _note_notice_sent(guard: Guard, finding: Finding, digest: Digest | None) -> None:
    """Starts a notice's period from when it was sent, not from when it was written."""
    if digest and digest.sent_at and finding.noticed_at and digest.sent_at >= finding.noticed_at:
        guard.table.save(finding.replace(told_at=digest.delivered_at or digest.sent_at))
