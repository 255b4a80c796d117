"""The pure rules for when and how the pod ends. Times are seconds since the epoch."""

from dataclasses import dataclass
from typing import Optional

from leaseguard_pod.protocol import DeadlineOrder, Ending


@dataclass(frozen=True)
class Limits:
    runtime_seconds: Optional[float] = None
    budget_usd: Optional[float] = None


@dataclass(frozen=True)
class Pod:
    """What the provider last said about this pod."""

    started_at: Optional[float]
    usd_per_hour: Optional[float]
    has_volume_disk: Optional[bool]  # This is None if the provider did not say.
    volume_path: Optional[str]
    locked: bool = False
    in_cluster: bool = False


@dataclass(frozen=True)
class DeadlineAnswer:
    """The guard's last answer about the deadline."""

    STORED_AS = "Word"  # State files of the first release use this name.

    heard_at: float
    deadline: Optional[float]
    ending: Ending

    @classmethod
    def of(cls, order: DeadlineOrder, now: float) -> "DeadlineAnswer":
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
    answer: Optional[DeadlineAnswer] = None
    is_read_in_this_boot: bool = False


def deadline_of(facts: Facts) -> Optional[float]:
    answer = _standing_answer(facts)
    if answer:
        return answer.deadline
    allowances = []
    if facts.limits.runtime_seconds is not None:
        allowances.append(facts.limits.runtime_seconds)
    if facts.limits.budget_usd is not None and facts.pod and facts.pod.usd_per_hour:
        allowances.append(facts.limits.budget_usd / facts.pod.usd_per_hour * 3600)
    return _start(facts) + min(allowances) if allowances else None


def ending_of(facts: Facts) -> Ending:
    """Terminating erases a volume disk, so the guard or the provider must say that there is none.

    What an earlier boot learned does not count, since the pod may have been edited in between.
    """
    if facts.pod and facts.pod.has_volume_disk:
        return "stop"
    answer = _standing_answer(facts)
    if answer and (answer.ending == "stop" or answer.heard_at >= facts.this_boot):
        return answer.ending
    is_diskless = facts.pod is not None and facts.pod.has_volume_disk is False
    return "terminate" if is_diskless and facts.is_read_in_this_boot else "stop"


def obstacle_of(facts: Facts) -> Optional[str]:
    """Returns what may defeat the pod's deadline. A pod with no deadline has no obstacle."""
    if facts.pod is None or deadline_of(facts) is None:
        return None
    if facts.pod.in_cluster:
        return "this pod ends only with its whole cluster, so the agent cannot keep its deadline"
    if facts.pod.locked:
        return (
            "this pod is locked, and its provider may not let the agent lift that at its deadline"
        )
    return None


def _start(facts: Facts) -> float:
    return facts.pod.started_at if facts.pod and facts.pod.started_at else facts.first_boot


def _standing_answer(facts: Facts) -> Optional[DeadlineAnswer]:
    """An answer from before the pod was stopped and resumed is void.

    An answer from this boot stands, however far this host's clock is behind the provider's.
    """
    void_before = min(facts.pod.started_at or 0, facts.this_boot) if facts.pod else 0
    return facts.answer if facts.answer and facts.answer.heard_at >= void_before else None
