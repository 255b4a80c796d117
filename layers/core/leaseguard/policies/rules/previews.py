"""What each policy would do if it were pushed now. It goes by the jobs that it would register."""

from collections.abc import Iterator, Sequence

from leaseguard.budgets.rules import limits, stakes
from leaseguard.jobs.rules import states
from leaseguard.model.documents import PolicyOutlook, PolicyStatus
from leaseguard.model.job import Job
from leaseguard.model.money import say_usd
from leaseguard.model.policy import Policy, PolicyTerms, is_match
from leaseguard.model.rental import Rental, RentalRecord
from leaseguard.model.times import format_duration, say_span
from leaseguard.model.values import say_some
from leaseguard.policies.rules import names, policy_jobs
from leaseguard.rentals.rules.drift import Drift


def of_account(drift: Drift) -> list[PolicyStatus]:
    records = (each for each in drift.known.rentals.values() if each.is_open)
    rentals = [(r, r.seen) for r in records if r.seen and not r.seen.is_storage]
    return [_of_policy(policy, rentals, drift) for policy in drift.known.policies]


def unread(policy: Policy) -> PolicyStatus:
    warning = f"{policy.account} cannot be read, so what this policy would do is unknown."
    return _status(policy, [], [warning])


def _of_policy(
    policy: Policy, rentals: Sequence[tuple[RentalRecord, Rental]], drift: Drift
) -> PolicyStatus:
    own = [(record, seen) for record, seen in rentals if drift.known.policy_for(seen) is policy]
    outlooks = [_outlook(record, seen, policy, drift) for record, seen in own]
    warnings = [f"{s}: {said}." for _, s in own if (said := names.say_mistakes(s.name))]
    warnings += _unmatched(policy, [seen.name for _, seen in rentals], bool(own), drift)
    if not (policy.cap_usd or policy.max_runtime or policy.unused_after or policy.labels):
        warnings.append("It sets no limit and no label, so only limits in a name apply.")
    if policy.unused_after and not drift.account.traits.has_telemetry:
        title = drift.account.traits.title
        warnings.append(f"{title} does not show a GPU's use, so unused_after does nothing.")
    return _status(policy, outlooks, warnings)


def _status(policy: Policy, rentals: list[PolicyOutlook], warnings: list[str]) -> PolicyStatus:
    return PolicyStatus(
        name=policy.name, account=policy.account, act=policy.act, rentals=rentals, warnings=warnings
    )


def _unmatched(policy: Policy, present: list[str], has_some: bool, drift: Drift) -> Iterator[str]:
    if not present:
        yield f"It matches nothing now, since {policy.account} has no rentals."
        return
    shown = sorted({f'"{name}"' for name in present if name})
    hint = f"The names are {say_some(shown, 8)}." if shown else 'No rental has a name; use "*".'
    for pattern in (p for p in policy.match if not any(is_match(n, p) for n in present)):
        is_part = any(is_match(name, f"*{pattern}*") for name in present)
        fix = (
            f'A pattern must match a whole name; try "*{pattern.strip("*")}*".' if is_part else hint
        )
        yield f'The pattern "{pattern}" matches nothing now. {fix}'
    if not has_some and any(map(policy.matches, present)):
        yield "An earlier policy takes all that it matches; the first wins, so move this one up."


def _outlook(record: RentalRecord, seen: Rental, policy: Policy, drift: Drift) -> PolicyOutlook:
    given, job = policy_jobs.terms_for(record, drift), drift.known.job_of(record.id)
    is_stackless = seen.marker is not None and not drift.has_stack
    if given is None or is_stackless:
        why = "is protected" if drift.is_protected(record) else "belongs to a job or the inventory"
        return PolicyOutlook(rental=record.id, at=None, message=f"{seen} {why}, and is left alone.")
    if seen.state != "billing":
        message = f"{seen} is not running. Once it runs, it gets {_say_limits(given)}."
        return PolicyOutlook(rental=record.id, at=None, message=message)

    if job:
        job, record = policy_jobs.follow(job, record, drift)
    if job is None or job.state == "finished":
        job = policy_jobs.register(states.end(record).replace(job=None), given, drift)[0]
    plan = limits.plan(job, drift.clock, drift.now)
    parts = [f"{seen} gets {_say_limits(given)}."]
    if plan:
        parts.append(f"It would reach its {plan.limit} in {say_span(plan.limit_at - drift.now)}.")
    if given.act != policy.act:
        parts.append("It is locked or in a cluster, so the policy only tells of it.")
    parts += _say_fates(job, drift)
    return PolicyOutlook(rental=record.id, at=plan and plan.limit_at, message=" ".join(parts))


def _say_fates(job: Job, drift: Drift) -> Iterator[str]:
    if stake := stakes.at_limit(job, drift.now):
        yield stake.fate
    if unused := stakes.when_unused(job):
        yield unused


def _say_limits(given: PolicyTerms) -> str:
    limits_ = [
        given.cap_usd and f"a cap of {say_usd(given.cap_usd)}",
        given.max_runtime and f"a runtime of {format_duration(given.max_runtime)}",
        given.unused_after and f"{format_duration(given.unused_after)} to stand unused",
    ]
    *first, last = [str(each) for each in limits_ if each] or ["no limit"]
    return f"{', '.join(first)} and {last}" if first else last
