"""Something that has happened, as it is stored and told."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, Self

from pydantic import Field, JsonValue

from leaseguard.model import links
from leaseguard.model.remedy import Remedy, say_remedies
from leaseguard.model.values import Value

Alert = Literal["none", "normal", "urgent"]


class Event(Value):
    type: str
    at: datetime
    message: str
    account: str | None = None
    job: str | None = None
    rental: str | None = None
    action: str | None = None  # This gives the remedies in words.
    remedies: tuple[Remedy, ...] = ()
    alert: Alert = "none"
    evidence: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def finding_kind(self) -> str | None:
        return str(self.evidence.get("kind")) if self.type.startswith("finding.") else None

    @property
    def address(self) -> str:
        """Returns the address of the event's subject on the status page."""
        if self.type.startswith("summary."):
            return links.to(view="spend")
        return links.to_subject(self.account, self.job, self.rental, self.finding_kind)

    def advising(self, remedies: Sequence[Remedy]) -> Self:
        return self.replace(remedies=tuple(remedies), action=say_remedies(remedies) or None)
