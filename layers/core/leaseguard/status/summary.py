"""Announcing the summary. It then reaches people as any other alert does."""

from contextlib import suppress

from leaseguard.alerts.channels import load_tally
from leaseguard.model.errors import Conflict
from leaseguard.model.finding import Finding
from leaseguard.model.spend import Day
from leaseguard.model.summary import Tally
from leaseguard.model.times import DAY, utcnow
from leaseguard.runtime.guard import Guard
from leaseguard.status import reports
from leaseguard.status.rules import summaries

# Asking the table in only these minutes of each hour keeps a quiet minute cheap.
_MINUTES = (0, 1, 20, 21)


def announce_if_due(guard: Guard) -> None:
    now = utcnow()
    if now.minute not in _MINUTES:
        return
    every, accounts = guard.config.alerts.summary, guard.config.accounts
    days, tally = (
        summaries.last_period("weekly" if every == "off" else every, now),
        load_tally(guard),
    )
    if tally.reported_until and tally.reported_until > days[-1]:
        return

    after = Tally(reported_until=days[-1] + DAY, revision=tally.revision)
    if tally.reported_until is None:  # The stack is new, so that period was before its time.
        after = tally.replace(reported_until=after.reported_until)
    elif every != "off" and accounts:
        spend = reports.spend_by_day(guard, accounts, days, Day)
        rentals = reports.spend_by_rental(guard, spend)
        findings = [each for name in accounts for each in guard.table.under(Finding, name)]
        after = after.with_unsaved(
            summaries.compose(every, days, spend, rentals, findings, tally, now)
        )
    with suppress(Conflict):  # Another run has done this, or the next one will.
        guard.table.save(after)
