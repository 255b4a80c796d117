"""How many rentals fit a function's memory. The benchmark `limits` measures these sizes."""

MOST_IN_AN_ACCOUNT = 20_000  # A pass has no time for more, whatever its memory.
MOST_IN_A_VIEW = 40_000  # The API has no time for more when it reads all accounts at once.

_LEAST_MEGABYTES, _FIT_THE_LEAST = 256, 6_000
_MORE_FOR_EACH_256 = 14_000


def rentals_in(megabytes: int) -> int:
    """Returns how many rentals fit, even if each has a job of its own."""
    return _FIT_THE_LEAST + (megabytes - _LEAST_MEGABYTES) * _MORE_FOR_EACH_256 // 256


def megabytes_for(rentals: int, most: int = MOST_IN_AN_ACCOUNT) -> int:
    """Returns the least multiple of 256 that leaves room to grow, or that fits `most`."""
    sizes = range(256, 10_241, 256)
    return next(size for size in sizes if not is_tight(rentals, size) or rentals_in(size) >= most)


def is_tight(rentals: int, megabytes: int) -> bool:
    return is_near(rentals, rentals_in(megabytes))


def is_near(rentals: int, most: int) -> bool:
    return rentals > 0.85 * most


def most_in_an_account(megabytes: int) -> int:
    return min(rentals_in(megabytes), MOST_IN_AN_ACCOUNT)


def say_fix(most: int) -> str:
    """Returns the fix for an account that has more than `most` rentals."""
    if most < MOST_IN_AN_ACCOUNT:
        return "deploy the stack with a higher PassMemory"
    return "spread them over several accounts"
