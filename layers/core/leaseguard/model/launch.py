"""How the guard can start a job again, and a resume under way."""

import hashlib
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, StrictBool, model_validator

from leaseguard.model.event import Record
from leaseguard.model.money import UsdLimit
from leaseguard.model.times import HOUR, MINUTE, Duration
from leaseguard.model.values import Name, Value

MOST_LAUNCH_BYTES = 90_000  # RunPod takes 102,400, and pod_env must fit too
COLLECT_FOR = 10 * MINUTE
_POD_ENV_ROOM = 10  # of RunPod's 50 variables


Way = Literal["start", "launch", "owner"]
Rest = Literal["paused", "budget_exceeded", "lost"]


class AkashLaunch(Value):
    sdl: str
    max_usd_per_hour: UsdLimit
    deposit_usd: Annotated[UsdLimit, Field(ge=Decimal("0.5"))] = Decimal(5)


class Launch(Value):
    """Write-only: it may hold secrets, so it is in no record, event or answer."""

    runpod: dict[str, JsonValue] | None = None  # the body of RunPod's POST /pods
    akash: AkashLaunch | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.runpod is None) == (self.akash is None):
            raise ValueError("give either runpod or akash")
        if len(self.model_dump_json()) > MOST_LAUNCH_BYTES:
            raise ValueError(f"is over {MOST_LAUNCH_BYTES} bytes; move data out of it")
        if (pod := self.runpod) is None:
            return self
        if not pod.keys() & {"image", "templateId"} or len(pod.keys() & {"gpu", "cpu"}) != 1:
            raise ValueError("runpod: needs image or templateId, and one of gpu and cpu")
        if "queue" in pod:
            raise ValueError("runpod: remove queue; a resume must know at once if there is stock")
        env = pod.get("env", {})
        if not isinstance(env, dict) or len(env) > 50 - _POD_ENV_ROOM:
            raise ValueError(
                f"runpod: env must be an object of {50 - _POD_ENV_ROOM} entries at most"
            )
        return self


class ResumeRequest(Value):
    """The body of `POST /v1/jobs/{id}/resume`."""

    snapshot: Name | None = None
    discard: StrictBool = False


class Resume(Value):
    id: str
    way: Way
    back_to: Rest
    old: tuple[str, ...]  # rentals from before, which a failure leaves alone
    deadline: datetime
    pods: tuple[str, ...] = ()  # to start
    launches: tuple[str, ...] = ()  # One new rental for each, named after its member if it has one.
    sent: int = 0  # Each call is counted before it is sent, so that none is sent twice.
    sent_at: datetime | None = None
    created: tuple[str, ...] = ()  # Console has answered with these dseqs.
    leased: tuple[str, ...] = ()  # Their providers have the manifest.
    rolls_back: bool = False  # The owner named a snapshot, which replaces whatever is on disk.

    @property
    def calls(self) -> int:
        """One starts all the pods, and each launch is one more."""
        return bool(self.pods) + len(self.launches)


class RuntimeLimit(Record):
    """Console's own limit on a lease that the guard launched. It holds while the guard is down."""

    account: str
    dseq: str
    since: datetime  # The lease began no earlier.
    hours: int | None = None
    is_sure: bool = True  # A first limit is stored before it is sent.

    @property
    def closes_at(self) -> datetime | None:
        return self.since + self.hours * HOUR if self.hours else None


class CollectRequest(Value):
    """The body of `POST /v1/jobs/{id}/collect`."""

    duration: Annotated[Duration, Field(alias="for")] = COLLECT_FOR

    @model_validator(mode="after")
    def _brief(self) -> Self:
        if not MINUTE <= self.duration <= 2 * HOUR:
            raise ValueError("for: give 1m to 2h; to run for longer, resume the job")
        return self


class Collection(Value):
    """Stopped pods that run for a short while, whatever their job's limits say."""

    pods: tuple[str, ...]
    since: datetime
    until: datetime
    back_to: Rest
