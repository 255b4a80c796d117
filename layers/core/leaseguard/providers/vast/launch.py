"""What a job may say of the instance that the guard is to rent for it."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import Field, JsonValue, StrictBool, ValidationError, model_validator

from leaseguard.model.errors import BadInput, explain
from leaseguard.model.money import UsdLimit, UsdOrZero
from leaseguard.model.values import Value

# The guard sets these itself, since its bounds and its search for a lost launch rest on them.
_SET_BY_GUARD = {
    "create": {"client_id", "image", "disk", "env", "price", "cancel_unavail", "target_state"},
    "search": {"type", "order", "limit", "allocated_storage", "gpu_name", "num_gpus"},
}


class VastLaunch(Value):
    image: Annotated[str, Field(min_length=1)]
    gpu: Annotated[str, Field(min_length=1)]
    gpu_count: Annotated[int, Field(ge=1, le=64)] = 1
    disk_gb: Annotated[int, Field(ge=1, le=100_000)]
    max_usd_per_hour: UsdLimit
    max_usd_per_gb: UsdOrZero = Decimal("0.04")
    # A contract's end is announced a day ahead, so a shorter one would be left at once.
    min_days: Annotated[int, Field(ge=2, le=365)] = 3
    interruptible: StrictBool = False
    env: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(default_factory=dict)
    search: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    create: dict[str, JsonValue] = Field(default_factory=dict)

    @classmethod
    def of(cls, spec: JsonValue) -> Self:
        try:
            return cls.model_validate(spec)
        except ValidationError as error:
            raise BadInput(f"launch: vast: {explain(error)}") from None

    @model_validator(mode="after")
    def _leaves_the_bounds_alone(self) -> Self:
        for field, names in _SET_BY_GUARD.items():
            if taken := names & getattr(self, field).keys():
                raise ValueError(f"{field}.{min(taken)}: is set by the guard; remove it")
        return self
