"""How the guard can start a job again, and a resume under way."""

import hashlib
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from leaseguard.model.money import UsdLimit
from leaseguard.model.values import Value

MOST_LAUNCH_BYTES = 90_000  # RunPod takes 102,400, and pod_env must fit too
_POD_ENV_ROOM = 10  # of RunPod's 50 variables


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


class Resume(Value):
    id: str
    way: Literal["start", "launch", "owner"]
    back_to: Literal["paused", "budget_exceeded", "lost"]
    old: tuple[str, ...]  # rentals from before, which a failure leaves alone
    deadline: datetime
    pods: tuple[str, ...] = ()  # to start
    sent_at: datetime | None = None  # stored first, so that a launch is never sent twice
    restoring: bool = False  # the hook has been asked
    restored: bool = False
