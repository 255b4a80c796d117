"""The closed sets of words that records and public documents share.

They stand apart, so that a program which only reads documents loads no record.
"""

from typing import Literal

JobState = Literal[
    "admitted",
    "running",
    "pausing",
    "closing",
    "paused",
    "budget_exceeded",
    "lost",
    "resuming",
    "finished",
]
RESTING: tuple[JobState, ...] = ("paused", "budget_exceeded", "lost")
STATE_WORDS: dict[JobState, str] = {
    "admitted": "waits for its first rental",
    "running": "is running",
    "pausing": "is being paused",
    "closing": "is being closed",
    "paused": "is paused",
    "resuming": "is resuming",
    "budget_exceeded": "has ended at its limit",
    "lost": "is lost",
    "finished": "has finished",
}

AtLimit = Literal["pause", "stop", "erase", "page"]

JobKind = Literal["batch", "service"]
Workload = Literal["starting", "working", "unused", "exited", "crashing", "silent", "unknown"]
OnExit = Literal["tell", "stop", "close", "restart"]
Act = Literal["tell", "stop", "close"]
Scope = Literal["read", "jobs", "admin"]  # Each scope includes those before it.

STACK = "guard"  # This name takes the account's place in whatever concerns the whole stack.
