"""When the pod ends, and how: facts in, decisions out. Times are seconds since the epoch."""

from dataclasses import dataclass
from typing import Optional

from leaseguard_pod.protocol import DeadlineOrder, Ending
from leaseguard_pod.settings import Limits


@dataclass(frozen=True)
class Pod:
    """What RunPod last said about this pod."""

    started_at: Optional[float]
    usd_per_hour: Optional[float]
    has_volume_disk: Optional[bool]  # None: RunPod did not say.
    volume_path: Optional[str]
    locked: bool = False
    in_cluster: bool = False


@dataclass(frozen=True)
class Word:
    """The guard's last word on the deadline."""

    heard_at: float
    deadline: Optional[float]
    ending: Ending

    @classmethod
    def of(cls, order: DeadlineOrder, now: float) -> "Word":
        return cls(now, None if order.in_seconds is None else now + order.in_seconds, order.ending)


@dataclass(frozen=True)
class FirstBoot:
    at: float


@dataclass(frozen=True)
class Facts:
    limits: Limits
    this_boot: float
    first_boot: float
    pod: Optional[Pod] = None
    word: Optional[Word] = None
    is_read_in_this_boot: bool = False


def deadline_of(facts: Facts) -> Optional[float]:
    word = _standing_word(facts)
    if word:
        return word.deadline
    allowances = []
    if facts.limits.runtime_seconds is not None:
        allowances.append(facts.limits.runtime_seconds)
    if facts.limits.budget_usd is not None and facts.pod and facts.pod.usd_per_hour:
        allowances.append(facts.limits.budget_usd / facts.pod.usd_per_hour * 3600)
    return _start(facts) + min(allowances) if allowances else None


def ending_of(facts: Facts) -> Ending:
    """Terminating erases a volume disk, so it takes somebody's word that there is none.

    What an earlier boot learned does not count, since the pod may have been edited in between.
    """
    if facts.pod and facts.pod.has_volume_disk:
        return "stop"
    word = _standing_word(facts)
    if word and (word.ending == "stop" or word.heard_at >= facts.this_boot):
        return word.ending
    is_diskless = facts.pod is not None and facts.pod.has_volume_disk is False
    return "terminate" if is_diskless and facts.is_read_in_this_boot else "stop"


def obstacle_of(facts: Facts) -> Optional[str]:
    """What about the pod may defeat its deadline. With no deadline, nothing does."""
    if facts.pod is None or deadline_of(facts) is None:
        return None
    if facts.pod.in_cluster:
        return "this pod ends only with its whole cluster, so the agent cannot keep its deadline"
    if facts.pod.locked:
        return "this pod is locked, and RunPod may not let the agent lift that at its deadline"
    return None


def _start(facts: Facts) -> float:
    return facts.pod.started_at if facts.pod and facts.pod.started_at else facts.first_boot


def _standing_word(facts: Facts) -> Optional[Word]:
    """A word from before the pod was stopped and resumed is void.

    One heard in this boot stands, however far this host's clock is behind RunPod's.
    """
    void_before = min(facts.pod.started_at or 0, facts.this_boot) if facts.pod else 0
    return facts.word if facts.word and facts.word.heard_at >= void_before else None
