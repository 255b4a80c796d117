"""Gives each account a Lambda invocation of its own, so that none can take another down."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from leaseguard.runtime.guard import Guard
from leaseguard.runtime.parallel import for_each
from leaseguard.services import functions

Event = Mapping[str, Any] | None
Run = Callable[[Guard, str], object]


def is_handed_on(event: Event) -> bool:
    return bool(event and "for_account" in event)


def run_pass(guard: Guard, event: Event, run: Run) -> None:
    """Hands every account but one to another invocation, and then runs that one here.

    A caller that must wait for the outcome sends `{"together": true}`, and all accounts run here.
    """
    names, event = list(guard.config.accounts), event or {}

    if event.get("together"):
        for_each(names, partial(run, guard), at_once=1)
    elif is_handed_on(event):
        if event["for_account"] in names:  # A push may have removed the account meanwhile.
            run(guard, event["for_account"])
    elif names:
        try:
            for_each(names[1:], lambda name: functions.invoke_again({"for_account": name}))
        finally:
            run(guard, names[0])
