"""Cost layer 4: the provider's own figures against the day's thresholds, without the table."""

from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from leaseguard.alerts import audience
from leaseguard.model.account import Reading
from leaseguard.model.errors import Conflict, RemoteError
from leaseguard.model.money import ZERO
from leaseguard.model.rental import Funds, RentalRecord, View
from leaseguard.model.spend import Bill, Day
from leaseguard.model.times import MINUTE, WALL_CLOCK, utcnow
from leaseguard.providers.protocol import Bills, Provider
from leaseguard.runtime.guard import Guard, logger
from leaseguard.spend.rules import daily

# This is longer than a run lives, and shorter than the time between two runs.
_SENDING_TAKES = 4 * MINUTE


def watch_spend(guard: Guard, account: str) -> None:
    """Judges the day's spend from the rates and the bill, or from whichever can be read.

    If the rates cannot be read, the run also fails, so that the alarm goes off.
    """
    body, version = guard.notes.read(_key(account)) or (None, None)
    last = _open(account, body) if body else None
    if last and last.telling_until and utcnow() < last.telling_until:
        return
    provider = guard.provider(Reading(account=account, judged_by="poll_escrow"))
    day, view, funds = daily.today(last, utcnow()), View(WALL_CLOCK, ZERO, "", {}), Funds()
    try:
        view = _look(provider, account, last)
        with suppress(RemoteError):  # `poll_escrow` reports this failure.
            funds = provider.funds()
        day = daily.sample(last, view, funds, utcnow())
    finally:
        try:
            bill = (
                provider.bill(daily.midnight(utcnow()), utcnow())
                if isinstance(provider, Bills)
                else Bill()
            )
            day = daily.with_bill(day, bill, utcnow())
        except RemoteError as error:
            logger.warning("spend is judged without history", account=account, reason=str(error))
        day = _with_people(provider, daily.with_spenders(day, view), view)
        if last and last.day != day.day:
            with suppress(Conflict):  # An earlier run has kept that day for the reports already.
                summary = daily.until_midnight(last, view, utcnow()).summary().model_dump_json()
                guard.notes.write(f"spend/{account}/{last.day}.json", summary, None)
        with suppress(Conflict):  # An overlapping run is doing the same work.
            _store_and_tell(guard, account, day, version, view, funds)


def _with_people(provider: Provider, day: Day, view: View) -> Day:
    if not (runs := daily.to_ask_about(day, view, utcnow())):
        return day
    try:
        people = provider.starters(view.clock.time_at(min(runs.values())))
    except RemoteError as error:
        if not error.lasting:
            return day
        people = {}  # The plan or the key has no audit log.
    return daily.with_starters(day, runs, people)


def _open(account: str, body: bytes) -> Day | None:
    try:
        return Day.model_validate_json(body)
    except ValidationError:  # The day is counted afresh, since the alert must go on working.
        logger.error("the day's spend cannot be opened, and is replaced", account=account)
        return None


def _look(provider: Provider, account: str, last: Day | None) -> View:
    """Returns the view with the escrows closed since the last sample, for their last rent."""
    view = provider.look()
    closed = sorted(last.paid.keys() - view.rentals.keys()) if last else []
    if records := [RentalRecord(account=account, id=id_, known_since=utcnow()) for id_ in closed]:
        with suppress(RemoteError):
            return replace(view, rentals=view.rentals | provider.find(records).rentals)
    return view


def _store_and_tell(
    guard: Guard, account: str, day: Day, version: str | None, view: View, funds: Funds
) -> None:
    thresholds = guard.config.spend_of(account)
    crossed = daily.crossed(day, thresholds)
    by_email = not crossed or audience.has_subscriber(guard, "ALERTS_TOPIC", if_unknown=True)
    if not audience.can_send(guard, by_email):
        crossed = []  # The alerts wait until somebody has subscribed.
    day = day.replace(telling_until=utcnow() + _SENDING_TAKES if crossed else None)
    version = guard.notes.write(_key(account), day.model_dump_json(), version)
    for threshold in crossed:
        notice = daily.notice(account, day, threshold, thresholds, view, funds, guard.api_url)
        guard.tell(notice if by_email else notice.replace(for_chats=True))
        telling_until = None if threshold == crossed[-1] else day.telling_until
        day = day.replace(told=(*day.told, threshold), telling_until=telling_until)
        version = guard.notes.write(_key(account), day.model_dump_json(), version)


def _key(account: str) -> str:
    return f"spend/{account}.json"
