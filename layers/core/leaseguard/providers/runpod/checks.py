"""What the doctor checks of a RunPod account's keys."""

from collections.abc import Callable, Iterator

from leaseguard.model.errors import RemoteError
from leaseguard.model.times import HOUR, utcnow
from leaseguard.model.verdict import Verdict, failed, ok, sentence, warning
from leaseguard.providers import key_pairs
from leaseguard.providers.remote import Rejected
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.keys import are_of_one_account, try_delete
from leaseguard.providers.runpod.reader import RunPod

_FIX = (
    "Fix the key in RunPod's console, or run `leaseguard config push` with a new one. In a team, "
    "have an Admin make it: no other role both manages pods and sees billing."
)


def keys(name: str, reader: Client, writer: Client | None) -> Iterator[Verdict]:
    return key_pairs.verdicts(
        name, reader, writer, of_reader=_read_key, of_writer=_write_key, of_both=_same_account
    )


def _read_key(subject: str, client: Client) -> Verdict:
    runpod, now = RunPod(client), utcnow()
    if errors := _errors(runpod.look, runpod.funds, lambda: runpod.bill(now - HOUR, now)):
        return failed(subject, errors, _FIX)
    if errors := _errors(lambda: runpod.prices("secure")):
        return warning(subject, f"Quotes get no prices. {errors}", _FIX)
    if not _errors(lambda: try_delete(client, "/pods")):
        fix = "Every pass uses this key, so make one that only reads, and push the config."
        return warning(subject, "It can also create and delete pods.", fix)
    return ok(subject, "It reads pods, volumes, billing, limits and prices.")


def _write_key(subject: str, client: Client) -> Verdict:
    if errors := _errors(lambda: try_delete(client, "/pods")):
        return failed(subject, f"It cannot stop a pod. {errors}", _FIX)
    if errors := _errors(
        lambda: try_delete(client, "/network-volumes"), lambda: try_delete(client, "/clusters")
    ):
        return warning(
            subject, f"It can close pods, but not every volume or cluster. {errors}", _FIX
        )
    return ok(subject, "It may close pods, volumes and clusters.")


def _same_account(subject: str, reader: Client, writer: Client) -> Verdict:
    try:
        is_same = are_of_one_account(reader, writer)
    except RemoteError as error:
        return warning(subject, f"They cannot be compared. {sentence(error)}", _FIX)

    if is_same:
        return ok(subject, "They are of one account.")
    if is_same is False:
        return failed(
            subject,
            "They are of two accounts, so no close would work.",
            "Make both keys in one RunPod account or team, and run `leaseguard config push`.",
        )
    fix = "Give both the scope account:read, or run `leaseguard doctor` again once there is a pod."
    return warning(subject, "With no pod, nothing shows that both are of one account.", fix)


def _errors(*calls: Callable[[], object]) -> str:
    found = []
    for call in calls:
        try:
            call()
        except RemoteError as error:
            found.append(sentence(error))
            if not (isinstance(error, Rejected) and error.status == 403):
                break  # Unless only a scope is missing, the next call would fail too.
    return " ".join(dict.fromkeys(found))
