"""A notice as each chat takes it: within its size, with its link, and with no mention.

A notice holds other people's text, such as the names of pods, and that must stay text.
"""

import html
import re
from collections.abc import Callable

from leaseguard.model import links
from leaseguard.model.chat import Chat, Post
from leaseguard.model.config import Alerts
from leaseguard.model.finding import Notice

_CUT = "… The rest is on the page."
_COMMAND = r"`((?:leaseguard|akash|curl|sam) [^`\n]+)`"
_NO_PREVIEWS = 4  # This is Discord's flag SUPPRESS_EMBEDS.


def of(chat: Chat, notice: Notice, settings: Alerts) -> Post:
    text, link = _split(notice.body)
    if chat == "ntfy":
        # A body of 4,096 bytes becomes an attachment.
        body = _fit(text, lambda part: len(part.encode()) < 4096)
        headers = {"title": notice.subject, "priority": "high" if notice.urgent else "default"}
        return Post(body, headers | ({"click": link} if link else {}))
    if chat == "discord":
        top = f"**{_for_discord(notice.subject)}**\n" + (f"<{link}>\n" if link else "")
        body = _fit(text, lambda part: _units(top + _for_discord(part)) <= 2000)
        content = top + _for_discord(body)
        return Post({"content": content, "allowed_mentions": {"parse": []}, "flags": _NO_PREVIEWS})
    if chat == "telegram" and settings.telegram:
        top = f"<b>{_escape(notice.subject)}</b>\n" + (f"{_escape(link)}\n" if link else "")
        body = _fit(text, lambda part: _units(top + part) <= 4096)  # The tags do not count.
        return Post(
            {
                "chat_id": settings.telegram.chat,
                "text": top + _for_telegram(body),
                "parse_mode": "HTML",
                "link_preview_options": {"is_disabled": True},
            }
        )
    # Escaping makes a pod named <!channel> plain text, which pings nobody.
    body = _fit(notice.body, lambda part: len(_escape(part)) <= 38_000)
    if link and body.endswith(_CUT):
        body += f"\n{links.OPEN}{link}"
    return Post({"text": _escape(f"*{notice.subject}*\n{body}"), "unfurl_links": False})


def _split(body: str) -> tuple[str, str | None]:
    """Returns the text without its links, and the last link, which covers the whole notice.

    No name can forge such a line, since none holds a line break.
    """
    line = rf"\n+{links.OPEN}(https?://\S+)$"
    found = re.findall(line, body, flags=re.M)
    return re.sub(line, "", body, flags=re.M), found[-1] if found else None


def _fit(text: str, fits: Callable[[str], bool]) -> str:
    """Cuts after a whole sentence where it can, since half a command may do something else."""
    if fits(text):
        return text
    low, high = 0, len(text)
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fits(text[:middle] + "\n" + _CUT) else (low, middle - 1)
    head = text[:low]
    # A remedy's warning follows its command, so advice is kept whole or not at all.
    if (end := head.rfind("\n")) < 0:
        end = head.rfind(". ") + 1
    return f"{head[: end or None].rstrip()}\n{_CUT}"


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _escape(text: str) -> str:
    return html.escape(text, quote=False)


def _for_discord(text: str) -> str:
    return re.sub(rf"{_COMMAND}|[\\*_~|`<>\[\]#@]", lambda m: m[0] if m[1] else f"\\{m[0]}", text)


def _for_telegram(text: str) -> str:
    """Telegram has no switch for mentions, but it finds none in code."""
    return re.sub(rf"{_COMMAND}|@\w+", lambda m: f"<code>{m[1] or m[0]}</code>", _escape(text))
