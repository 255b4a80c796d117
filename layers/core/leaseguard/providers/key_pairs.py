"""What all providers share whose accounts have one key that reads and another that writes."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import ClassVar, Literal, Protocol, Self, TypeVar

from pydantic import model_validator

from leaseguard.model import advice
from leaseguard.model.account import Reading
from leaseguard.model.config import Endpoint, SecretRef
from leaseguard.model.errors import RemoteError
from leaseguard.model.provider import Account, Power
from leaseguard.model.remedy import Remedy
from leaseguard.model.verdict import Verdict, off


class Keyed(Protocol):
    @property
    def fingerprint(self) -> str: ...


C = TypeVar("C", bound=Keyed)


class KeyPairAccount(Account):
    secrets: ClassVar[dict[str, Literal["read", "write"]]] = {"key": "read", "write_key": "write"}

    endpoint: Endpoint
    key: SecretRef
    write_key: SecretRef | None = None

    def same_as(self) -> Hashable:
        return self.endpoint, self.key

    def lacks(self, power: Power) -> str | None:
        return None if self.write_key else "write_key"

    @property
    def write_endpoints(self) -> tuple[str, ...]:
        return (self.endpoint,)

    def only_watched(self) -> Self:
        return self.replace(write_key=None, orphans="report")

    def reading_with_write_key(self) -> Self | None:
        return self.replace(key=self.write_key) if self.write_key else None

    def renew_key(self) -> Remedy:
        console = f"{self.traits.title}'s console"
        return advice.offer(f"Make a new write_key in {console}, and run `leaseguard config push`.")

    @model_validator(mode="after")
    def _can_do_what_it_asks(self) -> Self:
        if self.orphans == "close" and not self.can_write:
            raise ValueError('orphans: "close" needs a way to close; add write_key')
        return self


def verdicts(
    name: str,
    reader: C,
    writer: C | None,
    *,
    of_reader: Callable[[str, C], Verdict],
    of_writer: Callable[[str, C], Verdict],
    of_both: Callable[[str, C, C], Verdict],
) -> Iterator[Verdict]:
    read = of_reader(f"{name} key", reader)
    yield read
    if writer is None:
        yield off(f"{name} write_key", "There is none, so the account is only watched.")
        return

    write = of_writer(f"{name} write_key", writer)
    yield write
    if "failed" not in (read.result, write.result):
        yield of_both(f"{name} keys", reader, writer)


def compared(
    last: Reading, title: str, reader: C, writer: C, are_of_one: Callable[[C, C], bool | None]
) -> Reading:
    """Raises if the keys are of two accounts. A pair that has been proved is not asked again."""
    if last.identity != writer.fingerprint:
        last = last.replace(identity=writer.fingerprint, same_account_as=None)

    is_same = None
    with suppress(RemoteError):  # Another finding reports a failing read key.
        if last.same_account_as != reader.fingerprint:
            is_same = are_of_one(reader, writer)
    if is_same is False:
        raise RemoteError(f"it is of another {title} account than the read key", lasting=True)
    return last.replace(same_account_as=reader.fingerprint) if is_same else last
