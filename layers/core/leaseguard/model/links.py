"""The addresses of the status page's views. A link only opens the page, and has no authority."""

from urllib.parse import urlencode

OPEN = "Open: "  # In an alert, a link stands on a line of its own, after this.


def to(**query: str | None) -> str:
    """Returns the address of a view, relative to the page."""
    return "?" + urlencode({name: text for name, text in query.items() if text}, safe=":")


def to_subject(
    account: str | None, job: str | None, rental: str | None, kind: str | None = None
) -> str:
    """Returns the address of a job, or else of a rental, or else of the findings of one kind."""
    if job:
        return to(job=job)
    if account and rental:
        return to(account=account, rental=rental)
    return to(account=account, kind=kind) if kind else to()


def whole(api_url: str, relative: str) -> str:
    return f"{api_url.rstrip('/')}/{relative.removesuffix('?')}"


def say(api_url: str, relative: str) -> str:
    return OPEN + whole(api_url, relative)
