"""The status page. A stack serves its views one by one, and a saved file holds them all."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from leaseguard.api.page.rendering import render
from leaseguard.model.documents import Status
from leaseguard.model.overview import Overview, Profile, Spending
from leaseguard.model.times import FRESH_FOR
from leaseguard.model.token import Token
from leaseguard.status.rules.page import headline, rows, troubles
from leaseguard.status.rules.page.rows import Row


def shell() -> str:
    """Returns the page with no figures, which fetches its views once it has a token."""
    return render("page", viewer=None, overview=None)


def first_view(overview: Overview, viewer: Token, *, is_instead: bool = False) -> str:
    verdict = headline.judge(overview)
    shown = {"overview": overview, "verdict": verdict, "is_instead": is_instead}
    return _view("now", viewer, overview.status.at, verdict.good_until, **shown)


def kind_view(overview: Overview, account: str | None, kind: str, viewer: Token) -> str:
    at = overview.status.at
    alike = (t for t in overview.troubles if t.kind == kind and account in (None, t.account))
    group = next(iter(troubles.grouped(alike, at)), None)
    if group is None:  # It may have been fixed, or it may have happened.
        return first_view(overview, viewer, is_instead=True)
    return _view("kind", viewer, at, headline.judge(overview).good_until, group=group)


def subject_view(profile: Profile, viewer: Token) -> str:
    at, read_at = profile.story.at, profile.read_at
    is_read = read_at is not None and at - read_at <= FRESH_FOR
    until = read_at + FRESH_FOR if read_at and is_read else None
    return _view("subject", viewer, at, until, profile=profile, is_read=is_read)


def spend_view(spending: Spending, viewer: Token) -> str:
    return _view("spend", viewer, spending.at, None, spending=spending)


def find_view(accounts: Sequence[str], now: datetime, viewer: Token) -> str:
    return _view("find", viewer, now, None, accounts=accounts, lists={})


def list_page(name: str, found: Sequence[Row], cursor: str | None, viewer: Token) -> str:
    return render("list", viewer=viewer, name=name, found=found, cursor=cursor)


def saved(
    overview: Overview,
    lists: Mapping[str, tuple[Sequence[Row], str | None]],
    spending: Spending | None = None,
) -> str:
    """Returns one file that needs no stack, with no button that would call one."""
    verdict = headline.judge(overview)
    return render(
        "page",
        viewer=None,
        at=overview.status.at,
        good_until=verdict.good_until,
        overview=overview,
        verdict=verdict,
        accounts=[account.name for account in overview.status.accounts],
        lists=lists,
        spending=spending,
    )


def of_one_look(status: Status) -> str:
    """Returns the page of `check`, with every row."""
    found = troubles.ranked(troubles.of_status(status), status.at)
    lists = {
        "findings": ([*map(rows.of_trouble, found)], None),
        "rentals": ([*map(rows.of_rental, status.rentals)], None),
    }
    return saved(Overview(status, found), lists)


def _view(name: str, viewer: Token, at: datetime, until: datetime | None, **context: object) -> str:
    until = until or at + FRESH_FOR
    return render("view", view=name, viewer=viewer, at=at, good_until=until, **context)
