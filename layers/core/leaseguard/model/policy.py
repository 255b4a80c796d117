"""Limits for rentals that nobody registers."""

import re
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from leaseguard.model.money import UsdLimit
from leaseguard.model.times import Duration
from leaseguard.model.values import AccountName, Labels, Note, PolicyName, Value
from leaseguard.model.words import Act
from leaseguard.model.workload import UnusedAfter

MOST_POLICIES = 50


def _check_pattern(pattern: str) -> str:
    if not (pattern := pattern.strip()):
        raise ValueError('a pattern is empty; use "*" to match every name')
    if re.search(r"^\^|\$$|\\|[|,{}%]|\.[*+]", re.sub(r"\[[^]]+\]", "", pattern)):
        raise ValueError(
            f"{pattern} is no pattern of names: * stands for any text and ? for one character. "
            'Give several as a list, such as ["ana-*", "bo-*"]'
        )
    if pattern.count("[") != pattern.count("]"):
        raise ValueError(f"{pattern} has a bracket without its partner; add it, or use ? for it")
    return pattern


Patterns = Annotated[
    tuple[Annotated[Note, AfterValidator(_check_pattern)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    Field(min_length=1, max_length=20),
]


class PolicyLimits(Value):
    name: PolicyName
    cap_usd: UsdLimit | None = None
    max_runtime: Duration | None = None
    unused_after: UnusedAfter | None = None
    act: Act = "tell"
    labels: Labels = Field(default_factory=dict)


class Policy(PolicyLimits):
    """A `[[policies]]` table of the config."""

    account: AccountName
    match: Patterns = ("*",)

    def matches(self, name: str) -> bool:
        return any(is_match(name, pattern) for pattern in self.match)


def is_match(name: str, pattern: str) -> bool:
    return fnmatchcase(name.lower(), pattern.lower())


class PolicyTerms(PolicyLimits):
    """What a policy gives one rental, once the rental's name has had its say."""

    keeps: bool = False  # The name says that the rental is meant to stay.


class UnderPolicy(Value):
    """The part of a job that a policy has registered. Such a job lasts for one run."""

    terms: PolicyTerms
    # The job is due to be ended, and waits for the brake, for a read, or for somebody to hear it.
    waits_for: Literal["brake", "read", "audience"] | None = None
    braked_at: datetime | None = None
    has_told: bool = False  # An event says what the policy would have done.

    @property
    def may_act(self) -> bool:
        return self.terms.act != "tell" and self.waits_for is None
