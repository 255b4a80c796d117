"""What an ending keeps and erases. Every prompt, warning, notice and answer asks here.

"Stopped" is said only where a disk is kept. Any other ending is "deleted" or "closed", and erases.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Protocol, TypeVar

from leaseguard.budgets.rules import limits
from leaseguard.model.job import Job
from leaseguard.model.job_rental import JobRental
from leaseguard.model.rental import Rental
from leaseguard.model.stake import NOTHING_SAVED, Saved, Stake
from leaseguard.model.times import format_duration
from leaseguard.model.values import say_some
from leaseguard.snapshots.rules import archives, members

Ending = Literal[
    "close",  # The guard keeps each disk that it can.
    "discard",  # The guard erases the disks too.
    "no_credit",  # The provider ends everything.
    "past",  # The rental has ended, and its state shows how.
]


Shown = TypeVar("Shown", Rental, JobRental)


class RentalLike(Protocol):
    """A rental, as a provider shows it, as a job meters it, or as the API reports it."""

    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str | None: ...
    @property
    def kind(self) -> str | None: ...
    @property
    def state(self) -> str | None: ...
    @property
    def has_disk(self) -> bool | None: ...
    @property
    def can_stop(self) -> bool: ...
    @property
    def stop_keeps_all(self) -> bool: ...
    @property
    def is_prepaid(self) -> bool: ...
    @property
    def is_storage(self) -> bool: ...
    @property
    def holds_deposit(self) -> bool: ...
    @property
    def has_volume(self) -> bool: ...


class Fate(NamedTuple):
    verb: Literal["stopped", "deleted", "closed", "left stopped", "at risk of deletion"]
    erased: str = ""
    kept: str = ""


def of(rentals: Iterable[RentalLike], ending: Ending, saved: Saved = NOTHING_SAVED) -> Stake:
    alike: dict[tuple[str, Fate], list[str]] = defaultdict(list)
    for rental in rentals:
        alike[(rental.kind or "rental").replace("_", " "), fate(rental, ending)].append(
            label_of(rental)
        )
    sentences = (_say(*kind, labels, ending == "past") for kind, labels in alike.items())
    erases = any(each.erased for _, each in alike)
    return Stake(fate=" ".join(sentences), erases=erases, saved=saved)


def label_of(rental: RentalLike) -> str:
    return f'{rental.id} ("{rental.name}")' if rental.name else rental.id


def fate(rental: RentalLike, ending: Ending) -> Fate:
    if rental.kind is None:
        return Fate("closed", "any files on it")
    if rental.is_storage:
        return Fate("at risk of deletion" if ending == "no_credit" else "deleted", "all its files")
    if rental.state == "waiting" or (rental.state == "idle" and ending != "past"):
        return Fate("closed")
    if rental.holds_deposit:
        storage = ", its persistent storage included" if rental.has_disk else ""
        return Fate("closed", f"all its files{storage}")
    return (
        _fate_of_whole_disk(rental, ending)
        if rental.stop_keeps_all
        else _fate_of_pod(rental, ending)
    )


def as_heard(rental: Shown, job: Job | None) -> Shown:
    """Returns a waiting rental as billing if its agent has reported.

    A node may leave out a lease, but a deployment whose agent has reported surely has one.
    """
    is_heard = job is not None and any(agent.rental == rental.id for agent in job.agents.values())
    return rental.replace(state="billing") if rental.state == "waiting" and is_heard else rental


def when(condition: str, stake: Stake) -> Stake:
    """Puts a condition before the stake of an ending that can still be prevented."""
    return stake.replace(fate=f"{condition}, {_lower(stake.fate)}")


def of_job(job: Job, rentals: Iterable[JobRental], ending: Ending) -> Stake:
    """Returns the stake of these rentals, without network volumes, which a job never closes."""
    own = [as_heard(rental, job) for rental in rentals if not rental.is_storage]
    return of(own, ending, archives.saved(job, {rental.id for rental in own}))


def of_one(rental: RentalLike, ending: Ending, job: Job | None) -> Stake:
    return of([rental], ending, archives.saved(job, [rental.id]))


def of_loss(job: Job) -> Stake:
    """Returns what was lost with the rentals that the job ran on last."""
    last = (each for each in job.rentals if each.id in job.stops.last_running)
    return of_job(job, (each for each in last if each.id not in job.stops.released), "past")


def of_part(saved: Saved) -> Stake:
    """Returns the stake of losing one group of a deployment, which has a lease of its own."""
    fate = "That erased all the files of its services, their persistent storage included."
    return Stake(fate=fate, erases=True, saved=saved)


def at_limit(job: Job, now: datetime, limit: str = "cap") -> Stake | None:
    """Returns the stake of the job's limit, or None if the job has no limit.

    A runtime may end fewer of the job's rentals than a cap does.
    """
    if not job.has_limit:
        return None
    if job.policy and limits.at_limit(job) == "page":
        return Stake(fate=f"At its limit, it keeps running, since {why_spared(job)}.", erases=False)
    due = limits.ended_by(job, limit, now, is_saved=job.terms.snapshot_method is not None)
    rentals = [each for each in due if each.state == "billing"] or job.stopped_pods
    ends = of_job(job, (rental.replace(state="billing") for rental in rentals), "close")
    fate = _lower(ends.fate) if rentals else _fate_of_any(job)
    may_move = job.traits.stop_keeps_all and job.terms.limit_wins and not job.policy
    elsewhere = f" {_ELSEWHERE}" * may_move
    if job.terms.snapshot_method:
        pause = _say_pause(job, fate, now) + elsewhere
        return ends.replace(fate=pause, erases=not job.traits.stop_keeps_all)
    if job.traits.stop_keeps_all:
        return ends.replace(fate=f"At its limit, {fate}{elsewhere}")
    if job.terms.limit_wins:
        later = f" {_LATER_RENTAL}" if limits.at_limit(job) == "stop" and not job.policy else ""
        return ends.replace(fate=f"At its limit, {fate}{later}", erases=True)
    if rentals and limits.at_limit(job) == "stop":
        return ends.replace(fate=f"At its limit, {fate}")
    runs_on = "it keeps running and funded, and you are paged, since ending it would erase it."
    if not rentals and job.traits.can_stop:
        runs_on = f"{_STOPPED_POD}. On any other rental {runs_on}"
    lever = "Give it a snapshot method, or set limit_wins to have it erased there."
    return Stake(fate=f"At its limit, {runs_on} {lever}", erases=False)


def why_spared(job: Job) -> str:
    """Returns why a policy does not end its job."""
    if job.policy and job.policy.terms.act == "tell":
        return f"policy {job.policy.terms.name} only tells of it"
    if job.policy and job.policy.waits_for:
        return _WAITS_FOR[job.policy.waits_for]
    return "it has no disk that a stop would keep, and its policy may not erase it"


def at_exit(job: Job) -> str | None:
    """Returns what `on_exit` keeps and erases, or None if it ends nothing."""
    if job.terms.on_exit not in ("stop", "close"):
        return None
    may_erase = job.terms.on_exit == "close"
    return f"When its agent reports that its command has succeeded, {_fate_if_idle(job, may_erase)}"


def when_crashing(job: Job) -> str | None:
    if job.terms.max_crashes is None:
        return None
    what = "the job" if job.terms.snapshot_method else "that rental alone"
    return f"Once a rental has failed {job.terms.max_crashes} times, {what} is ended as at a limit."


def when_unused(job: Job) -> str | None:
    if job.terms.unused_after is None or not job.may_act:
        return None
    span = format_duration(job.terms.unused_after)
    return f"After {span} unused, and a warning, {_fate_if_idle(job, may_erase=False)}"


def of_unused(job: Job) -> Stake:
    ends = of_job(job, job.billing, "close")
    if job.terms.snapshot_method:
        return ends.replace(fate=f"First {_say_saver(job)}. {ends.fate}", erases=False)
    return ends


def _fate_if_idle(job: Job, may_erase: bool) -> str:
    fate = _lower(of_job(job, job.billing, "close").fate) if job.billing else _fate_of_any(job)
    if job.terms.snapshot_method:
        return f"{_say_saver(job)}. Then {fate} If the snapshot fails, it keeps running."
    can_stop = job.billing and all(rental.can_stop for rental in job.billing)
    if may_erase or can_stop or job.traits.stop_keeps_all:
        return fate
    if job.traits.can_stop and not job.billing:
        return f"{_STOPPED_POD}. Any other rental keeps running, and you are told."
    return "it keeps running, and you are told, since ending it would erase it."


def _say_saver(job: Job) -> str:
    return f"the guard saves {', '.join(job.paths)}" if job.paths else f"hook {job.hook} saves it"


def _fate_of_any(job: Job) -> str:
    """Describes the ending of a job before any read has shown one of its rentals."""
    if job.traits.stop_keeps_all:
        return f"its {job.traits.rental_noun} will be stopped, which keeps all its files."
    if job.traits.can_stop:
        return f"{_STOPPED_POD}. Any other rental will be closed, which erases all its files."
    return f"its {job.traits.rental_noun} will be closed, which erases all its files."


def unsaved(job: Job) -> list[JobRental]:
    """Returns the rentals whose state a finish would lose, so that the finish needs `discard`."""
    return [
        rental
        for rental in job.open_rentals
        if as_heard(rental, job).state in ("billing", "named")
        and not job.is_closing(rental.id)
        and holds_state(rental, job)
    ]


def holds_state(rental: RentalLike, job: Job) -> bool:
    """Returns whether ending the running rental loses something that the job is meant to keep."""
    return job.terms.snapshot_method is not None or (bool(rental.has_disk) and not rental.can_stop)


def close_takes_discard(rental: RentalLike, job: Job | None) -> bool:
    """Returns whether closing just this rental erases storage, or state that a job should save."""
    if rental.state == "stopped":
        return bool(rental.has_disk)
    has_state = holds_state(rental, job) if job else bool(rental.has_disk)
    return rental.state == "billing" and not rental.can_stop and has_state


_WAITS_FOR = {
    "brake": "the brake is on",
    "read": "it cannot be read, and may have been started afresh",
    "audience": "nobody hears the alerts",
}
_STOPPED_POD = "a pod with a volume disk will be stopped, which erases only its container disk"
_ELSEWHERE = "At another provider, its rental may be deleted, which erases all its files."
_LATER_RENTAL = "A later rental with no volume disk would be deleted, which erases all its files."


def _say_pause(job: Job, fate: str, now: datetime) -> str:
    saver = _say_saver(job)
    otherwise = (
        "it is ended unsaved" if job.terms.limit_wins else "it keeps running, and you are paged"
    )
    gap = members.gap(job, now)
    known = f" As things stand it would fail: {gap}." if gap else ""
    return f"At its limit, {saver}. Then {fate} If the snapshot fails, {otherwise}.{known}"


def _fate_of_whole_disk(rental: RentalLike, ending: Ending) -> Fate:
    if ending == "no_credit":
        return Fate("stopped", kept="its files only until they are deleted for the debt")
    if ending == "close" or (ending == "past" and rental.state == "stopped"):
        is_left = ending == "close" and rental.state == "stopped"
        return Fate("left stopped" if is_left else "stopped", kept="all its files")
    prepaid = " and its prepaid discount" if rental.is_prepaid else ""
    volume = "its volume" if rental.has_volume else ""
    return Fate("deleted", f"all its {'other ' if volume else ''}files{prepaid}", volume)


def _fate_of_pod(pod: RentalLike, ending: Ending) -> Fate:
    volume = "its network volume" if pod.has_volume else ""
    disks = " and ".join(filter(None, ["its volume disk" if pod.has_disk else "", volume]))
    stops = {
        "close": pod.can_stop,
        "discard": False,
        "no_credit": pod.has_volume,
        "past": pod.state == "stopped",
    }[ending]
    if stops and pod.state == "stopped" and ending != "past":
        return Fate("left stopped", kept=disks)
    if stops and disks:
        return Fate("stopped", "its container disk", disks)
    if stops:
        return Fate("closed", "all its files")
    disk = ", its volume disk included" if pod.has_disk else ""
    return Fate("deleted", f"all its {'other ' if volume else ''}files{disk}", volume)


def _say(kind: str, fate: Fate, labels: Sequence[str], past: bool) -> str:
    several = len(labels) > 1
    is_to_be = ("were" if several else "was") if past else "will be"
    keeps, erases = ("kept", "erased") if past else ("keeps", "erases")
    effects = [
        f"{verb} {what}" for verb, what in ((keeps, fate.kept), (erases, fate.erased)) if what
    ]
    effect = " and ".join(effects) or f"{erases} nothing"
    if several:
        effect = effect.replace("its ", "their ").replace("on it", "on them")
    subject = f"{kind.capitalize()}{'s' * several} {say_some(labels, 20)}"
    return f"{subject} {is_to_be} {fate.verb}, which {effect}."


def _lower(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]
