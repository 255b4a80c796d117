"""An estimate of a job's cost, and the history that it rests on."""

import hashlib
import json
import math
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from leaseguard.model.money import NOT_A_LIST, UsdLimit
from leaseguard.model.record import Key, Record
from leaseguard.model.values import AccountName, Name, Note, Value

MOST_SIGNATURE_BYTES = 8192
Positive = Annotated[Decimal, Field(ge=Decimal("1e-12"), le=10**12), NOT_A_LIST]
Seconds = Annotated[Decimal, Field(ge=0, le=10**6), NOT_A_LIST]


def _check_work(work: dict[str, Decimal]) -> dict[str, Decimal]:
    if not Decimal("1e-6") <= math.prod(work.values()) <= 10**15:
        raise ValueError("the factors must multiply to between 1e-6 and 1e15; use other units")
    return work


Work = Annotated[
    dict[Name, Positive], Field(min_length=1, max_length=8), AfterValidator(_check_work)
]


def _canonical(value: JsonValue) -> JsonValue:
    """Turns whole floats into ints, since languages differ on whether 128 is written 128.0."""
    if isinstance(value, dict):
        return {key: _canonical(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_canonical(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_signature(value: JsonValue) -> JsonValue:
    if len(json.dumps(value, allow_nan=False)) > MOST_SIGNATURE_BYTES:
        raise ValueError(f"is over {MOST_SIGNATURE_BYTES} bytes; keep only what changes the speed")
    return _canonical(value)


class QuoteRequest(Value):
    """The body of `POST /v1/quotes`."""

    account: AccountName
    tenant: Name | None = None
    work: Work
    signature: Annotated[JsonValue, AfterValidator(_check_signature)]
    gpu: Note
    gpu_count: Annotated[int, Field(ge=1, le=64)] = 1  # Each pod has this many GPUs.
    cloud: Literal["secure", "community"] = "secure"
    pods: Annotated[int, Field(ge=1, le=1000)] = 1
    # This is the rate of one pod, and replaces the catalogue's price.
    rate_usd_per_hour: UsdLimit | None = None
    fallback_seconds_per_unit: Positive | None = None
    startup_seconds: Seconds | None = None  # This is the time from a pod's start to its first work.

    @property
    def baseline_id(self) -> str:
        """Returns an id that covers the factors' names too, since other factors are other units."""
        parts = [self.signature, self.gpu, self.gpu_count, sorted(self.work)]
        canonical = json.dumps(parts, sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(canonical.encode()).hexdigest()[:32]


class Estimate(Value):
    baseline: str
    work: dict[str, Decimal]
    pods: int
    rate_usd_per_hour: Decimal
    seconds_per_unit: Decimal
    startup_seconds: Decimal
    based_on_jobs: int
    # This job raised the estimate: it ran for longer than history said, and was cut short.
    raised_by: str | None = None

    @property
    def units(self) -> Decimal:
        return Decimal(math.prod(self.work.values()))

    @property
    def seconds(self) -> Decimal:
        """Returns the time that each pod takes, before the buffer is added."""
        return self.startup_seconds + self.units * self.seconds_per_unit / self.pods

    @property
    def base_usd(self) -> Decimal:
        return self.seconds * self.pods * self.rate_usd_per_hour / 3600


class Quote(Record, key=Key("quote", ("id",))):
    id: str
    asked: QuoteRequest
    estimate: Estimate
    expires_at: datetime
    job: str | None = None  # This job confirmed the quote.


class Sample(Value):
    """One finished, successful job."""

    job: str
    units_per_pod: Decimal
    seconds_per_pod: Decimal
    startup_seconds: Decimal | None
    estimated_usd: Decimal  # This estimate is without the buffer.
    actual_usd: Decimal


class Baseline(Record, key=Key("baseline", sort=("id",))):
    id: str
    signature: JsonValue
    gpu: str
    samples: tuple[Sample, ...] = ()
    cut_short: Sample | None = None  # A limit ended this job, and no job has succeeded since.
