"""The page's templates, and the style and script that its content policy allows."""

import base64
import functools
import hashlib
import re
from datetime import datetime
from importlib.resources import files
from typing import TYPE_CHECKING

from leaseguard.alerts.rules import recaps
from leaseguard.api.page import buttons, figures
from leaseguard.model import advice, links
from leaseguard.model.money import say_usd
from leaseguard.model.times import SECOND, format_duration, say_span, say_time
from leaseguard.model.token import includes
from leaseguard.model.values import say_count
from leaseguard.model.words import STATE_WORDS
from leaseguard.status.rules.page import rows

if TYPE_CHECKING:
    from jinja2 import Environment

_SCRIPTS = ("clock", "find", "session", "views", "actions", "main")
# Only the guard's own commands are set apart, so that any other backtick stays as it was typed.
_SET_APART = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d)(?::\d\d)? UTC|`((?:leaseguard|sam) [^`]+)`")


def render(template: str, **context: object) -> str:
    return _environment().get_template(f"{template}.html.jinja").render(context)


@functools.cache
def security_policy() -> str:
    """Returns a policy that allows only the page's style and script, and calls to its stack."""
    return (
        f"default-src 'none'; style-src {_hash(_read('page.css'))}; script-src {_hash(_script())}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )


@functools.cache
def _environment() -> "Environment":
    # The imports are late, so that no other route pays for them.
    from jinja2 import Environment, PackageLoader, StrictUndefined
    from markupsafe import Markup, escape

    def set_apart(found: re.Match[str]) -> str:
        if found[2]:
            return f"<code>{found[2]}</code>"
        return f'<time datetime="{found[1].replace(" ", "T")}Z">{found[0]}</time>'

    environment = Environment(
        loader=PackageLoader(__package__, "views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "usd": lambda usd: "unknown" if usd is None else say_usd(usd),
        "span": lambda seconds: say_span(seconds * SECOND),
        "duration": format_duration,
        "time": say_time,
        "iso": lambda at: datetime.isoformat(at, timespec="seconds"),
        "percent": lambda share: f"{min(max(share, 0), 1):.1%}",
        "prose": lambda text: Markup(_SET_APART.sub(set_apart, str(escape(text)))),
    }
    environment.globals |= {
        "policy": security_policy(),
        "style": Markup(_read("page.css")),
        "script": Markup(_script()),
        "advice": advice,
        "count": say_count,
        "figures": figures,
        "includes": includes,
        "links": links,
        "offers": buttons.offers,
        "rows": rows,
        "state_words": STATE_WORDS,
        "told": recaps.TOLD,
    }
    return environment


def _script() -> str:
    return "\n".join(['"use strict";', *(_read(f"script/{name}.js") for name in _SCRIPTS)])


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
