"""The status page. Only `/` and `/v1/page` are meant for people's own use; the rest serve it."""

from typing import Literal

from leaseguard.api import page
from leaseguard.api.page.rendering import security_policy
from leaseguard.api.router import Call, Cursor, Html, Route
from leaseguard.model.errors import BadInput
from leaseguard.model.job import Job
from leaseguard.model.overview import Deed, Outcome, Question
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import utcnow
from leaseguard.model.token import Token
from leaseguard.model.values import AccountName, Name
from leaseguard.status import deeds, lists, why
from leaseguard.status.overview import overview
from leaseguard.status.profile import profile
from leaseguard.status.spending import spending

_SAVED_ROWS = 1000  # A saved page must fit one answer, so it has this many rows of each list.
_READ_OF_A_KIND = 50


def open_page(call: Call) -> Html:
    """The status page. It holds no figures: it asks for a token, and fetches them."""
    return _html(page.shell())


def get_page(call: Call) -> Html:
    """The status page with its figures, as one file that can be saved."""
    names: tuple[lists.ListName, ...] = ("findings", "jobs", "rentals")
    found = {str(name): lists.page(call.guard, name, None, _SAVED_ROWS) for name in names}
    return _html(page.saved(overview(call.guard), found, spending(call.guard)))


def get_view(
    call: Call,
    view: Literal["find", "spend"] | None = None,
    job: Name | None = None,
    account: AccountName | None = None,
    rental: Name | None = None,
    kind: Name | None = None,
) -> Html:
    """One view of the status page, for the page's own script."""
    guard, viewer = call.guard, _viewer(call)
    if view == "find":
        return _html(page.find_view(list(guard.config.accounts), utcnow(), viewer))
    if view == "spend":
        return _html(page.spend_view(spending(guard), viewer))
    if job or rental:
        return _html(
            page.subject_view(profile(guard, _subject(call, job, account, rental)), viewer)
        )
    if kind:
        return _html(page.kind_view(overview(guard, _READ_OF_A_KIND), account, kind, viewer))
    return _html(page.first_view(overview(guard), viewer))


def get_rows(call: Call, list_name: lists.ListName, after: Cursor | None = None) -> Html:
    """A page of the rows that the status page searches, for its own script."""
    return _html(
        page.list_page(list_name, *lists.page(call.guard, list_name, after), _viewer(call))
    )


def get_question(
    call: Call,
    do: Deed,
    job: Name | None = None,
    account: AccountName | None = None,
    rental: Name | None = None,
    to: AccountName | None = None,
    discard: bool = False,
    accept: bool = False,
    on: bool = False,
) -> Question:
    """What the status page asks before something that may erase data."""
    if do == "hold":
        return deeds.before_holding(call.guard, on)
    if do == "release-brake" and account:
        return deeds.before_releasing(call.guard, account)
    subject = _subject(call, job, account, rental)
    if isinstance(subject, RentalRecord):
        if do == "unprotect":
            return deeds.before_unprotecting(subject)
        return deeds.before_closing(call.guard, subject, discard)
    if do == "finish":
        return deeds.before_finishing(call.guard, subject, discard)
    return deeds.before_saving(subject, do, to, accept)


def get_outcome(
    call: Call,
    do: Deed,
    job: Name | None = None,
    account: AccountName | None = None,
    rental: Name | None = None,
    to: AccountName | None = None,
    discard: bool = False,
    earlier: Cursor | None = None,
) -> Outcome:
    """Whether what the status page asked for has happened yet."""
    subject = _subject(call, job, account, rental)
    return deeds.outcome(call.guard, subject, do, discard=discard, to=to, earlier=earlier or None)


def _subject(
    call: Call, job: str | None, account: str | None, rental: str | None
) -> Job | RentalRecord:
    if not (name := job or rental):
        raise BadInput("job: give a job or a rental")
    return why.find(call.guard, name, None if job else account, "job" if job else "rental")


def _viewer(call: Call) -> Token:
    assert call.token  # Each route that asks has a scope.
    return call.token


def _html(text: str) -> Html:
    return Html(text, security_policy())


ROUTES = [
    Route("GET", "/", "public", open_page),
    Route("GET", "/v1/page", "read", get_page),
    Route("GET", "/v1/page/view", "read", get_view),
    Route("GET", "/v1/page/rows/{list_name}", "read", get_rows),
    Route("GET", "/v1/page/question", "jobs", get_question),
    Route("GET", "/v1/page/outcome", "read", get_outcome),
]
