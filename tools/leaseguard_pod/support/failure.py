"""What goes wrong, in words that are safe to log and to report."""

import logging
from typing import Dict, List

MAX_COMPLAINTS = 5
MAX_TEXT = 300

log = logging.getLogger(__name__)


class Failure(Exception):
    """An error whose message is for the owner, and contains no token, key or URL."""


def describe(error: BaseException) -> str:
    if isinstance(error, Failure):
        return clip(str(error))
    if isinstance(error, OSError) and error.strerror:
        return clip(f"{error.strerror}: {error.filename!r}" if error.filename else error.strerror)
    # Other messages may quote a header or a signed URL.
    return type(error).__name__


def clip(text: str) -> str:
    """A file name that is not UTF-8 must not make a whole report invalid."""
    return text.encode("utf-8", "backslashreplace").decode()[:MAX_TEXT]


class Complaints:
    """What would defeat the agent and is true now, one text for each topic."""

    def __init__(self) -> None:
        self._texts: Dict[str, str] = {}

    def add(self, topic: str, text: str) -> None:
        if self._texts.get(topic) != text:
            log.warning("%s", text)
            self._texts[topic] = text

    def withdraw(self, topic: str) -> None:
        self._texts.pop(topic, None)

    def current(self) -> List[str]:
        return [clip(text) for text in self._texts.copy().values()][:MAX_COMPLAINTS]
