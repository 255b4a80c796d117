"""Trying a Vast.ai account's keys with no side effect, for the doctor and for the regular try."""

from collections.abc import Callable, Iterator

from leaseguard.model.errors import RemoteError
from leaseguard.model.times import utcnow
from leaseguard.model.verdict import Verdict, failed, ok, sentence, warning
from leaseguard.providers import key_pairs
from leaseguard.providers.remote import Rejected
from leaseguard.providers.vast import offers, wire
from leaseguard.providers.vast.client import Client
from leaseguard.providers.vast.reader import Vast
from leaseguard.providers.vast.writer import VastWriter

_PUSH = "in Vast.ai's console, and run `leaseguard config push`."
_FIX_READ = f"Make a key with instance_read, user_read, billing_read and misc {_PUSH}"
_FIX_WRITE = f"Make a key with instance_read, instance_write, user_read and misc {_PUSH}"


def keys(name: str, reader: Client, writer: Client | None) -> Iterator[Verdict]:
    return key_pairs.verdicts(
        name, reader, writer, of_reader=_read_key, of_writer=_write_key, of_both=_same_account
    )


def are_of_one_account(one: Client, other: Client) -> bool | None:
    """Returns None if a key may not say whose it is."""
    try:
        return len({each.get(wire.User, "/api/v0/users/current/").id for each in (one, other)}) == 1
    except Rejected as error:
        if error.status not in (401, 403):
            raise
        return None


def _read_key(subject: str, client: Client) -> Verdict:
    vast, now = Vast(client), utcnow()
    if error := _error(vast.look) or _error(vast.funds) or _error(lambda: vast.bill(now, now)):
        return failed(subject, error, _FIX_READ)
    if error := _error(lambda: _search(client)):
        return warning(subject, f"Quotes get no prices. {error}", _FIX_READ)
    if not _error(VastWriter(client).try_key):
        fix = "Every pass uses this key, so make one that only reads, and push the config."
        return warning(subject, "It can also rent and destroy instances.", fix)
    return ok(subject, "It reads instances, volumes, credit, charges and offers.")


def _write_key(subject: str, client: Client) -> Verdict:
    if error := _error(VastWriter(client).try_key):
        return failed(subject, f"It cannot stop an instance. {error}", _FIX_WRITE)
    if error := _error(lambda: _search(client)):
        return warning(subject, f"It can stop instances, but not launch any. {error}", _FIX_WRITE)
    return ok(subject, "It may stop, start, rent and destroy instances.")


def _same_account(subject: str, reader: Client, writer: Client) -> Verdict:
    try:
        is_same = are_of_one_account(reader, writer)
    except RemoteError as error:
        return warning(subject, f"They cannot be compared. {sentence(error)}", _FIX_WRITE)
    if is_same is None:
        return warning(subject, "Nothing shows that both are of one account.", _FIX_WRITE)
    if not is_same:
        detail = "They are of two accounts, so no close would work."
        return failed(subject, detail, f"Make both keys in one account or team {_PUSH}")
    return ok(subject, "They are of one account.")


def _search(client: Client) -> object:
    return offers.search(client, "RTX 4090", 1, limit=1)


def _error(call: Callable[[], object]) -> str:
    try:
        call()
    except RemoteError as error:
        return sentence(error)
    return ""
