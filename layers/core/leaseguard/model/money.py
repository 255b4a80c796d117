"""Amounts of money, each a Decimal with its unit."""

from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from leaseguard.model.values import Value

ZERO = Decimal(0)
MICRO = Decimal("0.000001")
USD = "usd"
UACT = "uact"
UAKT = "uakt"
USDC = "ibc/170C677610AC31DF0904FFE09CD3B5C657492170E7E52372E48756B71E56F2F1"

# AKT is left out on purpose, since a cap cannot be kept in a price that floats.
_DOLLARS_PER_UNIT = {USD: Decimal(1), UACT: MICRO, USDC: MICRO}


def to_usd(amount: Decimal, denom: str) -> Decimal | None:
    price = _DOLLARS_PER_UNIT.get(denom)
    return None if price is None else amount * price


def format_usd(amount: Decimal) -> str:
    """Formats dollars for programs, with two to six decimals and never an exponent."""
    # The format's `z` would drop a zero's sign too, but it runs in pure Python.
    whole, fraction = f"{amount:.6f}".replace("-0.000000", "0.000000").split(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"


def say_usd(amount: Decimal) -> str:
    """Formats dollars for people, in cents, or more finely where cents would show nothing."""
    places = 4 if Decimal("0.00005") < abs(amount) < Decimal("0.01") else 2
    return f"{'-' if round(amount, places) < 0 else ''}${abs(amount):,.{places}f}"


def _not_a_list(value: object) -> object:
    # Decimal() would read [0, [5], 0] as 5, and crash on other lists of three.
    if isinstance(value, list | tuple):
        raise ValueError('give a number, such as "12.50"')
    return value


NOT_A_LIST = BeforeValidator(_not_a_list)
Usd = Annotated[
    Decimal,
    PlainSerializer(format_usd, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["12.50"]}, mode="serialization"),
]
UsdLimit = Annotated[Usd, Field(gt=0, le=10**9, decimal_places=6), NOT_A_LIST]
UsdOrZero = Annotated[Usd, Field(ge=0, le=10**9, decimal_places=6), NOT_A_LIST]


class Money(Value):
    amount: Annotated[Decimal, PlainSerializer(lambda n: f"{n:f}", str, when_used="json")]
    denom: str

    @property
    def usd(self) -> Decimal | None:
        return to_usd(self.amount, self.denom)

    def __str__(self) -> str:
        return f"{self.amount:.0f} {self.denom}" if self.usd is None else say_usd(self.usd)


def round_up(amount: Decimal) -> Decimal:
    """Rounds up to two digits, so that advice does not change from one minute to the next."""
    step = Decimal(10) ** (amount.adjusted() - 1)
    return (amount / step).to_integral_value("ROUND_CEILING") * step


def say_rounded_up(amount: Decimal, denom: str) -> str:
    return str(Money(amount=round_up(amount), denom=denom))
