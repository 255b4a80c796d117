"""What is checked before running rentals are put under a job's limits."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from leaseguard.model.errors import BadInput, Refused
from leaseguard_cli.terminal import Prose, confirm, err, show
from leaseguard_client import Client

T = TypeVar("T")


def check_ids(guard: Client, account: str, ids: Iterable[str]) -> None:
    """The API takes any id, since it may be new. A name given as an id would guard nothing."""
    if not (ids := set(ids)):
        return
    seen = [each for each in guard.status(account).rentals if each.kind]
    for given in sorted(ids - {each.id for each in seen}):
        if meant := [each.id for each in seen if given in (each.name, f"{account}/{each.id}")]:
            raise BadInput(f"{given} is not a rental's id; give {' or '.join(meant)}")
        unseen = f"The last pass saw no {given} on {account}. Unless it is new, check the id."
        show(Prose(unseen, "yellow"), to=err)


def asking_first(call: Callable[[bool], T], yes: bool) -> T:
    """Calls without `discard`. If the guard requires it, shows why and asks the user."""
    try:
        return call(False)
    except Refused as refusal:
        field, _, why = str(refusal).partition(": ")
        if field != "discard":
            raise
    # The last sentence is dropped, since it tells a program how to agree.
    sentences = re.split(r"(?<=\.) (?=[A-Z])", why)[:-1]
    confirm(sentences[0][0].upper() + sentences[0][1:], sentences[1:], yes)
    return call(True)
