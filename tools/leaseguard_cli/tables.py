"""The public documents, for a person to read at a glance."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from rich.console import Group, RenderableType
from rich.text import Text

from leaseguard.model.documents import (
    AccountStatus,
    ChangedJob,
    FindingStatus,
    JobStatus,
    LineStatus,
    PolicyStatus,
    PublicEvent,
    RentalStatus,
    Status,
    Story,
)
from leaseguard.model.money import say_usd
from leaseguard.model.times import DAY, HOUR, MINUTE, format_duration, say_span, say_time, utcnow
from leaseguard.model.values import say_some
from leaseguard.status.rules.doubts import doubts
from leaseguard_cli.terminal import Prose, Table
from leaseguard_cli.wording import for_people

_HEALTH = {"ok": "green", "at_risk": "yellow", "down": "red", "unknown": "yellow"}
_MOST_OUTLOOKS = 50
_ALERT = {"none": "", "normal": "yellow", "urgent": "bold red"}


def status(document: Status) -> RenderableType:
    parts = [_accounts(document.accounts)]
    for has_escrow in (True, False):
        if alike := [each for each in document.rentals if each.holds_deposit == has_escrow]:
            parts.append(_rentals(alike, document.findings))
    if left_out := [each.id for each in document.rentals if each.sampled is False]:
        said = (
            f"The budget of calls leaves {say_some(left_out)} unsampled, so their use is unknown."
        )
        parts.append(Prose(f"{said}\n", "yellow"))
    if document.findings:
        parts.append(findings(document.findings))
    # The status page has the same doubts, so the two never disagree.
    if unsure := " ".join(doubts(document)):
        parts.append(Prose("\n" * bool(document.findings) + unsure, "yellow"))
    elif not document.findings:
        parts.append(Text("No findings.", "green"))
    return Group(*parts)


def policies(found: Iterable[PolicyStatus]) -> Iterator[RenderableType]:
    for policy in found:
        yield Prose(
            f'\nPolicy {policy.name} on {policy.account}, with act = "{policy.act}"', "bold"
        )
        ranked = sorted(policy.rentals, key=lambda each: (each.at is None, each.at or utcnow()))
        yield from (Prose(each.message, indent=2) for each in ranked[:_MOST_OUTLOOKS])
        if more := len(ranked[_MOST_OUTLOOKS:]):
            yield Prose(f"And {more:,} more, which --json lists.", indent=2)
        yield from (Prose(warning, "yellow", indent=2) for warning in policy.warnings)


def findings(found: Iterable[FindingStatus]) -> RenderableType:
    parts: list[RenderableType] = []
    for finding in sorted(found, key=lambda each: (not each.urgent, each.id)):
        notes = ["urgent"] if finding.urgent else []
        if finding.snoozed_until and finding.snoozed_until > utcnow():
            notes.append(f"snoozed until {say_time(finding.snoozed_until)}")
        parts += [
            Prose(finding.id + (f" ({', '.join(notes)})" if notes else ""), _colour(finding)),
            Prose(finding.message, indent=2),
            Prose(finding.action, "cyan", indent=2),
            Prose(""),
        ]
    return Group(*parts[:-1])


def jobs(found: Iterable[JobStatus]) -> RenderableType:
    rows = Table(["Job", "State", "Health", "Workload"], ["Spent", "Cap", "Limit in"])
    for each in found:
        due = each.pauses_at or each.stops_at
        rows.add_row(
            each.id,
            each.state,
            "" if each.state == "finished" else Text(each.health, _HEALTH[each.health]),
            each.workload if each.health in ("ok", "at_risk") else "",
            dollars(each.spent_usd),
            say_usd(each.cap_usd) if each.cap_usd else "",
            say_span(due - utcnow()) if due else "",
        )
    return rows


def job(job: JobStatus) -> RenderableType:
    facts: dict[str, object] = {
        "State": job.state + (f": {for_people(job.reason)}" if job.reason else ""),
        "Health": f"{job.health}, read {when(job.observed_at) or 'never'}",
        "Workload": job.health != "down" and job.workload,
        "Policy": job.policy,
        "Tenant": job.tenant,
        "Spent": f"{dollars(job.spent_usd)}, and now {dollars(job.rate_usd_per_hour)} an hour",
        "Range": _range(job),
        "Estimate": job.estimate_usd and say_usd(job.estimate_usd),
        "Limits": limits(job) + (f" ({job.limit})" if job.limit else ""),
        "Unused": job.unused_after and f"may be, for {format_duration(job.unused_after)}",
        "On exit": job.on_exit != "tell" and job.on_exit,
        "Pauses": when(job.pauses_at),
        "Stops" if job.at_limit == "stop" else "Ends": when(job.stops_at),
        "At stake": job.at_stake and for_people(job.at_stake),
        "Snapshot": "one is being taken" if job.snapshotting else job.snapshot,
        "Survival": survival(job),
        "Members": job.members[1:] and ", ".join(f"{m.name} in {m.rental}" for m in job.members),
        "Labels": ", ".join(f"{name}={text}" for name, text in job.labels.items()),
        "Failure": job.snapshot_error,
        "Agent": job.agent_heard_at and f"heard {when(job.agent_heard_at)}",
        "Attempts": job.attempts > 1 and job.attempts,
        "Rentals": "\n".join(f"{m.id}: {m.state}, {dollars(m.spent_usd)}" for m in job.meters),
    }
    return Group(Prose(f"Job {job.id}, a {job.kind} on {job.account}", "bold"), *_facts(facts))


def story(history: Story) -> RenderableType:
    parts = (
        [_rental(history.rental)] if history.rental else [job(history.job)] if history.job else []
    )
    parts.append(Prose("\nSo far" + (" (the latest)" if history.earlier_events else ""), "bold"))
    parts += [event(each) for each in history.events] or [Prose("No event is numbered yet.")]
    if history.findings:
        parts += [Prose("\nFindings", "bold"), findings(history.findings)]
    parts.append(Prose("\nNext", "bold"))
    for step in history.next:
        what = for_people(step.what)
        parts.append(Prose(f"{when(step.at)}: {what}" if step.at else what, indent=2))
    return Group(*parts)


def event(event: PublicEvent) -> RenderableType:
    stamp = Text(f"{event.at.astimezone(UTC):%m-%d %H:%M:%SZ} ", "dim")
    return Prose(
        f"{event.type}: {event.message}", _ALERT[event.alert], indent=len(stamp), label=stamp
    )


def lines(found: Iterable[LineStatus]) -> RenderableType:
    rows = Table(["Job", "State", "Stopped by"], ["Estimate", "Cap", "Spent"])
    for line in found:
        limits = (say_usd(usd) if usd else "" for usd in (line.estimate_usd, line.cap_usd))
        rows.add_row(line.job, line.state, line.stopped_by, *limits, dollars(line.spent_usd))
    return rows


def limits(job: JobStatus) -> str:
    cap = f"a cap of {say_usd(job.cap_usd)}" if job.cap_usd else "no cap"
    runtime = f" and a runtime of {format_duration(job.max_runtime)}" if job.max_runtime else ""
    crashes = f", and a limit of {job.max_crashes} crashes" if job.max_crashes else ""
    return f"{cap}{runtime}{crashes}"


def survival(job: JobStatus) -> str:
    every, said = job.snapshot_method and job.snapshot_method.every, []
    if every:
        said.append(f"It is saved every {format_duration(every)}.")
    if recover := job.recover:
        where = " or else ".join(recover.accounts) or job.account
        said.append(f"If lost, it is run again on {where} (at most {recover.max_per_day} a day).")
    return " ".join(said)


def cautions(job: ChangedJob) -> list[Prose]:
    """Returns the warnings for whoever sets a limit."""
    texts = filter(None, (job.at_stake, *job.warnings))
    return [Prose(for_people(text), "yellow") for text in texts]


def _range(job: JobStatus) -> str | None:
    if job.spent_min_usd is None:
        return None
    least = say_usd(job.spent_min_usd)
    if job.spent_max_usd is None:
        return f"at least {least}; a rental's price is not known yet"
    most = say_usd(job.spent_max_usd)
    return None if least == most else f"{least} to {most}"


def dollars(amount: Decimal | None) -> str:
    return "?" if amount is None else say_usd(amount)


def _facts(facts: dict[str, object]) -> Iterator[Prose]:
    for name, fact in facts.items():
        if fact:
            yield Prose(str(fact), indent=13, label=Text(f"  {name:11}", "dim"))


def when(at: datetime | None) -> str | None:
    if at is None:
        return None
    ahead = at - utcnow()
    span = say_span(abs(ahead))
    return f"{say_time(at)} ({f'in {span}' if ahead.total_seconds() > 0 else f'{span} ago'})"


def _title(rental: RentalStatus) -> str:
    kind = (rental.kind or "rental").replace("_", " ").capitalize()
    return f"{kind} {rental.account}/{rental.id}" + (f' ("{rental.name}")' if rental.name else "")


def _rental(rental: RentalStatus) -> RenderableType:
    facts: dict[str, object] = {
        "State": (rental.state or "unknown") + (", being closed" if rental.closing else ""),
        "Job": rental.job,
        "Protected": rental.protected,
        "Workload": rental.workload,
        "Age": age(rental.created_at),
        "An hour": dollars(rental.rate_usd_per_hour),
        "So far": _cost(rental),
        "Escrow": rental.remaining,
        "Runway": _runway(rental.runway_seconds, known=True),
    }
    return Group(Prose(_title(rental), "bold"), *_facts(facts))


def _accounts(accounts: list[AccountStatus]) -> RenderableType:
    rows = Table(["Account", "Provider", "Read"], ["An hour", "Balance", "Runway"])
    for account in accounts:
        rows.add_row(
            account.name,
            account.provider,
            Text("yes", "green") if account.readable else Text("NO", "bold red"),
            dollars(account.rate_usd_per_hour),
            dollars(account.balance_usd),
            _runway(account.runway_seconds, account.readable),
        )
    return rows


def _rentals(rentals: list[RentalStatus], found: list[FindingStatus]) -> RenderableType:
    colours = {(f.account, f.rental): _colour(f) for f in sorted(found, key=lambda f: f.urgent)}
    label = "Job" if any(_called(each) == each.job for each in rentals) else "Name"
    escrow = ["Escrow", "Runway"] * any(rental.holds_deposit for rental in rentals)
    rows = Table(["Rental", label, "State"], ["Age", "An hour", "So far", *escrow])
    for rental in sorted(rentals, key=_most_pressing_first):
        known = rental.state is not None
        money = (
            str(rental.remaining or ("" if known else "?")),
            _runway(rental.runway_seconds, known),
        )
        rows.add_row(
            f"{rental.account}/{rental.id}",
            _called(rental),
            rental.workload
            if rental.workload not in (None, "unknown")
            else rental.state or "unknown",
            age(rental.created_at),
            dollars(rental.rate_usd_per_hour),
            _cost(rental),
            *money[: len(escrow)],
            style=colours.get((rental.account, rental.id)),
        )
    return rows


def _called(rental: RentalStatus) -> str:
    """A job whose id only repeats the rental's, as a policy's does, says less than the name."""
    is_telling = rental.job and not (rental.name and rental.id in rental.job)
    return (rental.job if is_telling else rental.name) or ""


def age(created_at: datetime | None) -> str:
    """Returns an age in its largest unit, such as "40m" or "12d", to fit a narrow column."""
    if created_at is None:
        return "?"
    span = max(utcnow() - created_at, timedelta(0))
    unit, sign = (MINUTE, "m") if span < 2 * HOUR else (HOUR, "h") if span < 2 * DAY else (DAY, "d")
    return f"{span // unit}{sign}"


def _cost(rental: RentalStatus) -> str:
    return dollars(rental.cost_usd) + "+" * (
        rental.cost_usd is not None and not rental.cost_is_whole
    )


def _most_pressing_first(rental: RentalStatus) -> tuple[float, Decimal]:
    runway = float("inf") if rental.runway_seconds is None else rental.runway_seconds
    return runway, -(rental.rate_usd_per_hour or Decimal(0))


def _runway(seconds: int | None, known: bool) -> str:
    if seconds is None:
        return "" if known else "?"
    return say_span(timedelta(seconds=seconds)) if seconds else "empty"


def _colour(finding: FindingStatus) -> str:
    return "bold red" if finding.urgent else "yellow"
