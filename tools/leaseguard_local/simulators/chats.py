"""Slack, ntfy, Discord and Telegram, each with its limits, and with what a reader would see."""

import html
import json
import math
import re
import time
from dataclasses import dataclass

from leaseguard_local.simulators.inbox import Inbox
from leaseguard_local.simulators.server import Request, Response


@dataclass(frozen=True)
class Shown:
    text: str
    mentions: tuple[str, ...] = ()
    is_formatted: bool = False  # Something was taken as a masked link, a spoiler or the like.
    has_preview: bool = False
    priority: str = "default"
    opens: str | None = None  # A tap on the notification opens this address.


class _Chat(Inbox):
    # Each pair is a burst, and the seconds after which one more message is allowed.
    _BUCKETS: tuple[tuple[int, float], ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.shown: list[Shown] = []
        self.too_fast = 0
        self._paid_until = [0.0] * len(self._BUCKETS)

    def answer(self, request: Request) -> Response:
        now, buckets = time.time(), list(zip(self._paid_until, self._BUCKETS, strict=True))
        wait = max(paid - now - (burst - 1) * each for paid, (burst, each) in buckets)
        if wait > 0:
            self.too_fast += 1
            return Response(429, {}, {"retry-after": str(math.ceil(wait))})
        self._paid_until = [max(paid, now) + each for paid, (_, each) in buckets]
        if isinstance(shown := self._show(request), Response):
            return shown
        self.shown.append(shown)
        return super().answer(request)

    def _show(self, request: Request) -> Shown | Response:
        raise NotImplementedError


class SlackHook(_Chat):
    """Slack takes one message a second, and allows a short burst of unpublished size."""

    _BUCKETS = ((3, 1),)

    def _show(self, request: Request) -> Shown:
        text = json.loads(request.body)["text"][:40_000]
        return Shown(html.unescape(text), tuple(re.findall(r"<[!@][^>]+>", text)))


class NtfyTopic(_Chat):
    _BUCKETS = ((60, 5), (250, 86400 / 250))

    def _show(self, request: Request) -> Shown:
        given = request.query | {k.removeprefix("x-"): v for k, v in request.headers.items()}
        is_long = len(request.body) >= 4096
        text = "You received a file: attachment.txt" if is_long else request.body.decode()
        return Shown(
            f"{given.get('title', '')}\n{text}",
            is_formatted="markdown" in given,
            priority=given.get("priority", "default"),
            opens=given.get("click"),
        )


class DiscordHook(_Chat):
    _BUCKETS = ((5, 0.4), (30, 2))

    def _show(self, request: Request) -> Shown | Response:
        sent = json.loads(request.body)
        text = sent.get("content", "")
        if not 0 < len(text) <= 2000:
            return Response(400, {"message": "Invalid Form Body", "code": 50035})
        live = re.sub(r"\\.|`[^`]*`", "", text.partition("\n")[2])
        may_ping = sent.get("allowed_mentions", {}).get("parse", ["everyone", "users"])
        return Shown(
            re.sub(r"\\(\W|_)", r"\1", text),
            tuple(re.findall(r"@everyone|@here|<@&?\d+>", text)) if may_ping else (),
            is_formatted=bool(re.search(r"\[.*\]\(|\*|\|\||~~|^#", live, re.M)),
            has_preview=not sent.get("flags", 0) & 4 and bool(re.search(r"(?<!<)https?:", text)),
        )


class TelegramBot(_Chat):
    TOKEN, CHAT = "110201543:secret-bot-key", "-1001234567890"
    _BUCKETS = ((2, 1), (20, 3))

    def _show(self, request: Request) -> Shown | Response:
        if request.path != f"/bot{self.TOKEN}/sendMessage":
            return Response(401, {"ok": False, "description": "Unauthorized"})
        sent = json.loads(request.body)
        text = outside_code = sent["text"]
        if sent.get("parse_mode") == "HTML":
            outside_code = re.sub(r"<code>[^<]*</code>", " ", text)
            if "<" in (text := re.sub(r"<(b|code)>([^<]*)</\1>", r"\2", text)):
                return self._refuse("can't parse entities")
            text = html.unescape(text)
        if str(sent["chat_id"]) != self.CHAT:
            return self._refuse("chat not found")
        if len(text.encode("utf-16-le")) // 2 > 4096:
            return self._refuse("message is too long")
        has_preview = "http" in text and not sent.get("link_preview_options", {}).get("is_disabled")
        return Shown(text, tuple(re.findall(r"\B@\w+", outside_code)), has_preview=has_preview)

    @staticmethod
    def _refuse(why: str) -> Response:
        return Response(400, {"ok": False, "description": f"Bad Request: {why}"})
