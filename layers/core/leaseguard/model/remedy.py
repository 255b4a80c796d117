"""What a person can do about a finding or an event."""

from collections.abc import Iterable

from pydantic import ConfigDict, Field, JsonValue

from leaseguard.model.money import Usd
from leaseguard.model.times import Duration
from leaseguard.model.values import Value


class Step(Value):
    """One command, and the same as data for a program."""

    model_config = ConfigDict(extra="ignore")  # A client must read a later stack's answers.

    do: str = Field(description="A command's name, or `by_hand` for a provider's own tool.")
    command: str
    job: str | None = None
    account: str | None = None
    rental: str | None = None
    tenant: str | None = None
    finding: str | None = None
    usd: Usd | None = None
    runtime: Duration | None = None
    discard: bool = False
    accept: bool = False
    new_rentals: bool = False
    on: bool | None = Field(None, description="For `hold`.")
    changes: dict[str, JsonValue] | None = Field(None, description="For `amend`: its body.")


class Remedy(Value):
    """One of the choices. Its steps are taken in order."""

    model_config = ConfigDict(extra="ignore")

    purpose: str = Field(description="With no steps, this is the whole advice.")
    steps: tuple[Step, ...] = ()
    note: str = ""

    def __str__(self) -> str:
        if not self.steps:
            return self.purpose
        commands = ", then ".join(f"`{step.command}`" for step in self.steps)
        return f"{self.purpose}, run {commands}. {self.note}".strip()


def say_remedies(remedies: Iterable[Remedy]) -> str:
    return " ".join(map(str, remedies))
