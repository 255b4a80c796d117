"""Decimals as the chain stores them: integers scaled by 10^18, so that nothing is rounded."""

from decimal import Decimal
from fractions import Fraction

ONE = 10**18

Amount = int | float | str | Decimal


def scaled(amount: Amount) -> int:
    return int(Fraction(str(amount)) * ONE)


def decimal_text(value: int) -> str:
    whole, fraction = divmod(abs(value), ONE)
    return f"{'-' if value < 0 else ''}{whole}.{fraction:018}"
