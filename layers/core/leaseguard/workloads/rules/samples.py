"""Which rentals to sample within the budget of calls, and what the samples add up to."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from math import ceil
from typing import NamedTuple

from leaseguard.model.times import EPOCH, MINUTE, SECOND
from leaseguard.model.workload import (
    NO_FAILURES,
    TELL_UNUSED_AFTER,
    Failures,
    Quiet,
    Sample,
    Suspect,
    Telemetry,
)
from leaseguard.workloads.rules import failures

CALLS_A_MINUTE = 10  # The owner's own programs share the provider's quota.
MOST_FOLLOWED = 7  # The other calls are left for the rounds.
ROUND_MINUTES, SLOW_ROUND_MINUTES = 10, 60

QUIET_GPU_UNDER = 5
# The provider's figure for the CPU may be its host's, so only an extreme one counts either way.
BUSY_CPU_FROM, IDLE_CPU_UP_TO = 50, 1
LONGEST_GAP = 5 * MINUTE
LEAST_SHARE = 0.9
STALE_AFTER = 25 * MINUTE  # This spans two rounds.

_YOUNG = 10 * MINUTE
_BOOTING = 3 * MINUTE
_SLACK_SAMPLES = 3  # Passes come anywhere in their minute.


class Candidate(NamedTuple):
    """A running rental, with what its owner wants to know of it."""

    id: str
    run: Decimal | None
    began_at: datetime
    rate_usd: Decimal
    up_since: datetime | None  # None means that no sample has shown a container in this run.
    has_agent: bool  # Its agent counts its failures.
    tells_unused: bool  # Only samples can show that it is unused, and somebody would be told.
    ends_unused: bool
    ends_crashing: bool

    @property
    def is_routine(self) -> bool:
        """Returns whether samples could add only that its container restarts."""
        return not (self.tells_unused or self.ends_crashing)


class Choice(NamedTuple):
    ids: list[str]
    telemetry: Telemetry  # This has been charged for the calls.
    calls_left: int = 0


def choose(
    candidates: Sequence[Candidate], last: Telemetry, now: datetime, *, is_extra: bool
) -> Choice:
    """Follows suspects each minute, and visits the other rentals in rounds, the costliest first.

    A look between two passes samples only the rentals whose next failure matters at once.
    """
    paid_until = max(last.paid_until or EPOCH, now - MINUTE)
    # Two passes can be seconds apart, so a pass may borrow from the next minute.
    earned = (now + MINUTE * (not is_extra) - paid_until) / MINUTE * CALLS_A_MINUTE
    spare = CALLS_A_MINUTE if last.spare_calls is None else last.spare_calls
    budget = max(min(CALLS_A_MINUTE, int(earned), spare), 0)

    ranked = sorted(candidates, key=lambda c: (c.has_agent and c.is_routine, -c.rate_usd, c.id))
    if is_extra:
        ids = [each.id for each in ranked if needs_fast_looks(each, last, now)][:budget]
    else:
        ids, last = _for_a_pass(ranked, last, budget, now)
    return _add_calls(Choice([], last.replace(paid_until=paid_until), budget), ids)


def with_newcomers(choice: Choice, new: Sequence[Candidate]) -> Choice:
    ids = [each.id for each in new if each.id not in choice.ids]
    return _add_calls(choice, ids[: choice.calls_left])


def _add_calls(choice: Choice, ids: list[str]) -> Choice:
    paid_until = (choice.telemetry.paid_until or EPOCH) + len(ids) * MINUTE / CALLS_A_MINUTE
    telemetry = choice.telemetry.replace(paid_until=paid_until)
    return Choice(choice.ids + ids, telemetry, choice.calls_left - len(ids))


def needs_fast_looks(candidate: Candidate, last: Telemetry, now: datetime) -> bool:
    """Returns whether the next failure must be seen at once: it may page, or count to a limit."""
    suspect = _suspect(candidate, last) or Suspect(run=candidate.run)
    if candidate.has_agent:
        return False
    if not candidate.ends_crashing:
        return failures.is_one_short(suspect.failures, now)
    is_booting = candidate.up_since is None and now - candidate.began_at < _BOOTING
    return is_booting or failures.is_recent(suspect.failures, now)


def _for_a_pass(
    ranked: Sequence[Candidate], last: Telemetry, budget: int, now: datetime
) -> tuple[list[str], Telemetry]:
    needs = {each.id: need for each in ranked if (need := _need(each, last, now))}
    wanted = sorted(needs, key=needs.__getitem__)
    followed = [id_ for id_ in wanted if needs[id_] < _NEW][:MOST_FOLLOWED]

    others = [each for each in ranked if each.id not in followed]
    visited = others[: (CALLS_A_MINUTE - len(followed)) * ROUND_MINUTES]
    ids, cursors = followed[:budget], dict(last.cursors)
    for minutes in (ROUND_MINUTES, SLOW_ROUND_MINUTES):
        round_ = sorted(each.id for each in visited if _round_minutes(each) == minutes)
        start = bisect_right(round_, cursors.pop(str(minutes), ""))
        turn = round_[start:] + round_[:start]
        ids += turn[: min(ceil(len(turn) / minutes), budget - len(ids))]
        if turn:
            cursors[str(minutes)] = ids[-1] if ids and ids[-1] in turn else turn[-1]

    covered = {*followed, *(each.id for each in visited)}
    ids += [id_ for id_ in wanted if id_ in covered and id_ not in ids][: budget - len(ids)]
    suspects = {
        id_: each.replace(is_waiting=needs.get(id_, _NEW) < _NEW and id_ not in followed)
        for id_, each in last.suspects.items()
        if id_ in covered
    }
    return ids, last.replace(
        cursors=cursors,
        covered=frozenset(covered) if len(covered) < len(ranked) else None,
        suspects=suspects,
    )


# These are the reasons to sample a rental each minute, with the most pressing first. A count that
# is under way keeps its place, or none would ever be completed.
_FAILING, _COUNTING, _QUIET, _NEW = 1, 2, 3, 4


def _need(candidate: Candidate, last: Telemetry, now: datetime) -> int | None:
    suspect = _suspect(candidate, last) or Suspect(run=candidate.run)
    if not candidate.has_agent and failures.is_recent(suspect.failures, now):
        return _FAILING
    if suspect.is_waiting:
        return _QUIET
    if suspect.quiet and (candidate.ends_unused or not suspect.quiet.is_proven):
        return _QUIET if suspect.quiet.samples == 1 else _COUNTING
    if candidate.has_agent:
        return None
    if candidate.up_since is None:
        return _NEW if suspect.absences < 2 * ROUND_MINUTES and not suspect.is_unknown else None
    return _NEW if _is_young(suspect, now) else None


def _round_minutes(candidate: Candidate) -> int:
    return SLOW_ROUND_MINUTES if candidate.is_routine else ROUND_MINUTES


def add(
    choice: Choice,
    candidates: Sequence[Candidate],
    samples: Mapping[str, Sample],
    now: datetime,
    *,
    is_extra: bool,
) -> Telemetry:
    """Returns the telemetry with these samples. A chosen rental with no sample is unknown."""
    last, suspects, chosen = choice.telemetry, {}, set(choice.ids)
    for each in (each for each in candidates if each.id in chosen or each.id in last.suspects):
        suspect = _expire(_suspect(each, last) or Suspect(run=each.run), each, now)
        if each.id in chosen:
            sample = samples.get(each.id)
            if sample is None or sample.run != each.run:
                sample = Sample(each.run, now, is_up=None)
            suspect = _add_one(suspect, each, sample, counts=not is_extra)
        is_odd = suspect.is_unknown or suspect.absences or suspect.quiet or suspect.failures.times
        if is_odd or _is_young(suspect, now):
            suspects[each.id] = suspect
    sampled_at = now if samples and not is_extra else last.sampled_at
    return last.replace(suspects=suspects, sampled_at=sampled_at)


def is_quiet(sample: Sample) -> bool | None:
    """Returns None if the sample cannot tell."""
    if not sample.is_up or sample.gpu_percent is None:
        return None
    return sample.gpu_percent < QUIET_GPU_UNDER and (sample.cpu_percent or 0) < BUSY_CPU_FROM


def is_idle(sample: Sample) -> bool | None:
    """Returns whether the sample shows so little that a rental may be stopped on its word."""
    if is_quiet(sample) and sample.cpu_percent is not None:
        return 0 <= sample.cpu_percent <= IDLE_CPU_UP_TO
    return None if is_quiet(sample) else is_quiet(sample)


def lasted(quiet: Quiet | None) -> timedelta:
    """Returns how long the quiet has lasted, or nothing if too many of its samples are missing."""
    if quiet is None or quiet.samples < LEAST_SHARE * ((quiet.last_at - quiet.since) / MINUTE):
        return timedelta(0)
    return quiet.last_at - quiet.since


def _add_one(suspect: Suspect, candidate: Candidate, sample: Sample, *, counts: bool) -> Suspect:
    if not sample.is_up:
        absences = suspect.absences + (sample.is_up is False)
        has_never_run = candidate.up_since is None and sample.is_up is False
        return suspect.replace(absences=absences, is_unknown=not has_never_run)

    if _has_restarted(suspect, candidate, sample):
        restarted = failures.add(suspect.failures, sample.up_since)
        suspect = suspect.replace(failures=restarted, quiet=None, idle=None)
    if sample.uptime is not None:
        suspect = suspect.replace(up_since=sample.up_since, up_at=sample.at)
    is_unread = candidate.tells_unused and sample.has_gpu and is_quiet(sample) is None
    suspect = suspect.replace(absences=0, is_unknown=is_unread)
    if not candidate.tells_unused:
        return suspect

    quiet = _count(suspect.quiet, is_quiet(sample), sample.at, counts)
    if quiet and lasted(quiet) >= TELL_UNUSED_AFTER:
        quiet = quiet.replace(is_proven=True)
    idle = _count(suspect.idle, is_idle(sample), sample.at, counts)
    is_waiting = suspect.is_waiting and is_quiet(sample) is not False
    return suspect.replace(
        quiet=quiet, idle=idle if candidate.ends_unused else None, is_waiting=is_waiting
    )


def _count(quiet: Quiet | None, verdict: bool | None, at: datetime, counts: bool) -> Quiet | None:
    if not verdict:
        return quiet if verdict is None else None
    if quiet is None:
        return Quiet(since=at, last_at=at)
    return quiet.replace(last_at=at, samples=quiet.samples + counts)


def _has_restarted(suspect: Suspect, candidate: Candidate, sample: Sample) -> bool:
    """Returns whether the container began after one was seen up. An uptime may be a little old."""
    if sample.uptime is None:
        return False
    if suspect.up_at:
        return (
            sample.up_since > suspect.up_at - SECOND
            and sample.up_since > (suspect.up_since or EPOCH) + 5 * SECOND
        )
    first = candidate.up_since
    is_recent = sample.uptime < failures.LOOP_ENDS_AFTER
    return is_recent and first is not None and sample.up_since > first + 2 * MINUTE


def _expire(suspect: Suspect, candidate: Candidate, now: datetime) -> Suspect:
    quiet = _unless_broken(suspect.quiet, now) if candidate.tells_unused else None
    streak: Failures = suspect.failures if failures.streak(suspect.failures, now) else NO_FAILURES
    idle = _unless_broken(suspect.idle, now) if quiet else None
    is_unknown = suspect.is_unknown or bool(candidate.tells_unused and suspect.quiet and not quiet)
    return suspect.replace(quiet=quiet, idle=idle, failures=streak, is_unknown=is_unknown)


def _unless_broken(quiet: Quiet | None, now: datetime) -> Quiet | None:
    """Ends a count that has a long gap, or too many short ones. Rounds keep a proven one true."""
    if quiet is None or quiet.is_proven:
        return quiet if quiet and now - quiet.last_at <= STALE_AFTER else None
    is_sparse = quiet.samples + _SLACK_SAMPLES < LEAST_SHARE * ((now - quiet.since) / MINUTE)
    return None if now - quiet.last_at > LONGEST_GAP or is_sparse else quiet


def _is_young(suspect: Suspect, now: datetime) -> bool:
    return suspect.up_since is not None and now - suspect.up_since < _YOUNG


def _suspect(candidate: Candidate, last: Telemetry) -> Suspect | None:
    suspect = last.suspects.get(candidate.id)
    return suspect if suspect and suspect.run == candidate.run else None
