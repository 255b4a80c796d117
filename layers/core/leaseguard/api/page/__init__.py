"""The status page, which is one self-contained file, whether it is served or saved."""

import base64
import functools
import hashlib
from decimal import Decimal
from importlib.resources import files
from typing import TYPE_CHECKING

from leaseguard.api.page import bars
from leaseguard.model.documents import Status
from leaseguard.model.money import say_usd
from leaseguard.model.overview import Overview
from leaseguard.model.times import say_span, say_time
from leaseguard.status.rules import headline

if TYPE_CHECKING:
    from jinja2 import Template

MOST_ROWS = 50  # Each section shows at most this many rows, and the CLI lists the rest.


def render_standalone(status: Status) -> str:
    """Returns the page for one look at the providers, with no stack."""
    return render(Overview(status))


def render(overview: Overview) -> str:
    status, stack = overview.status, overview.stack
    return _template().render(
        status=status,
        stack=stack,
        verdict=headline.judge(overview),
        findings=sorted(status.findings, key=lambda f: (not f.urgent, bool(f.snoozed_until), f.id)),
        runways=bars.runways(overview),
        caps=bars.caps(stack, status.at) if stack else [],
        charts={name: list(bars.columns(stack, name)) for name in stack.spend} if stack else {},
        rentals=sorted(status.rentals, key=lambda r: (bool(r.state), -(r.rate_usd_per_hour or 0))),
        read_at={account.name: account.read_at for account in status.accounts},
    )


def render_sign_in() -> str:
    """Returns the page with no figures, which fetches them once it is given a token."""
    return _template().render(status=None)


@functools.cache
def security_policy() -> str:
    """Returns a policy that allows only the page's style and script, and calls to its stack."""
    return (
        f"default-src 'none'; style-src {_hash('page.css')}; script-src {_hash('page.js')}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )


@functools.cache
def _template() -> "Template":
    # The import is late, so that no other route pays for it.
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "usd": say_usd,
        "short": _short,
        "span": say_span,
        "time": say_time,
        "percent": lambda share: f"{min(max(share, 0), 1):.1%}",
    }
    constants = {
        "policy": security_policy(),
        "style": _read("page.css"),
        "script": _read("page.js"),
        "most_rows": MOST_ROWS,
        "full_runway": bars.FULL_RUNWAY,
    }
    return environment.from_string(_read("page.html.jinja"), constants)


def _short(usd: Decimal) -> str:
    """Formats dollars in at most four characters, to fit a column on a phone."""
    if usd >= 1000:
        return f"{usd / 1000:.{int(usd < 9950)}f}k"
    return f"{usd:.{int(0 < usd < 10)}f}"


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(name: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(_read(name).encode()).digest()).decode()}'"
