"""What a job and a rental have in common: a history of events, and a workflow that acts on it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from pydantic import JsonValue

from leaseguard.model.activity import Activity, Closing
from leaseguard.model.event import Alert, Event
from leaseguard.model.record import Record
from leaseguard.model.remedy import Remedy
from leaseguard.model.values import say_labels

_SET_BY_STATES = frozenset(("state", "activity", "generation"))


class About(NamedTuple):
    noun: str  # The types of the subject's events begin with this noun.
    account: str
    job: str | None
    rental: str | None = None
    labels: Mapping[str, str] = {}


class Subject(Record):
    activity: Activity | None = None
    generation: int = 0  # Only the workflow of this generation may act.

    def about(self) -> About:
        raise NotImplementedError

    def allows(self, activity: Activity | None) -> bool:
        raise NotImplementedError

    @property
    def closing(self) -> Closing | None:
        return self.activity if isinstance(self.activity, Closing) else None

    def check(self) -> None:
        if not self.allows(self.activity):
            raise TypeError(f"{self.about()} cannot have the activity {self.activity!r}")

    def replace(self, **changes: Any) -> Self:
        if not _SET_BY_STATES.isdisjoint(changes):
            raise TypeError("only jobs/rules/states.py sets a state, an activity or a generation")
        return super().replace(**changes)

    def with_event(
        self,
        what: str,
        now: datetime,
        message: str,
        *,
        alert: Alert = "none",
        remedies: Sequence[Remedy] = (),
        **evidence: JsonValue,
    ) -> Self:
        noun, account, job, rental, labels = self.about()
        return self.with_unsaved(
            Event(
                type=f"{noun}.{what}",
                at=now,
                account=account,
                job=job,
                rental=rental,
                message=message if alert == "none" else message + say_labels(labels),
                alert=alert,
                evidence=evidence,
            ).advising(remedies)
        )
