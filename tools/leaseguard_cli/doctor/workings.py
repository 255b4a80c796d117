"""Whether the stack itself is at work."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from leaseguard.alerts import guard_health
from leaseguard.alerts.rules import health
from leaseguard.model.errors import RemoteError
from leaseguard.model.record import Cursor, FeedEntry, Outbox
from leaseguard.model.spend import SPEND_FRESH_FOR, Day
from leaseguard.model.times import FRESH_FOR, say_span, utcnow
from leaseguard.model.verdict import Verdict, failed, ok, sentence, warning
from leaseguard.runtime.guard import Guard
from leaseguard.services import aws
from leaseguard_cli.deploying.stack import Stack
from leaseguard_client import Client, Denied

# This covers the passes, the API, and some tens of jobs that reach a limit together.
_LEAST_CONCURRENCY = 50


def config(guard: Guard) -> Iterator[Verdict]:
    if finding := health.unwatched(guard.config, utcnow()):
        yield failed("config", finding.summary, finding.action)
    else:
        yield ok("config", f"It watches {', '.join(guard.config.accounts)}.")


def hold(guard: Guard) -> Iterator[Verdict]:
    finding = health.hold_finding(guard.hold(), utcnow())
    yield failed("hold", finding.summary, finding.action) if finding else ok("hold", "It is off.")


def memory(guard: Guard) -> Iterator[Verdict]:
    if finding := guard_health.memory_finding(guard, guard_health.load_readings(guard)):
        yield failed("memory", finding.summary, finding.action)
    else:
        yield ok("memory", "It is enough for the rentals that were last seen.")


def api(stack: Stack) -> Iterator[Verdict]:
    """To refuse a false token, the API must run and read the table."""
    try:
        Client(stack.guard.environment["API_URL"], "none").hold()
    except Denied:
        yield ok("API", f"It answers at {stack.guard.environment['API_URL']}")
    except RemoteError as error:
        yield failed("API", sentence(error), _read_the_log(stack))


def passes(stack: Stack) -> Iterator[Verdict]:
    guard = stack.guard
    for pass_name in guard_health.EACH_MINUTE if guard.config.accounts else ():
        readings = [guard.reading(name, pass_name) for name in guard.config.accounts]
        verdict = _fresh(stack, pass_name, [reading.tried_at for reading in readings], FRESH_FOR)
        # Lambda may fail to reach a provider that this machine can reach.
        errors = [f"It cannot read {r.account}: {r.error}." for r in readings if r.error]
        fix = "Fix what fails for that account above, or give it other endpoints."
        if any(each.is_too_large for each in readings):
            fix = "Do as the check of memory says."
        yield failed(pass_name, " ".join(errors), fix) if errors and not verdict.fix else verdict
    if guard.config.accounts:
        notes = [guard.notes.read(f"spend/{name}.json") for name in guard.config.accounts]
        sampled = [Day.model_validate_json(note[0]).sampled_at if note else None for note in notes]
        yield _fresh(stack, "watch_spend", sampled, SPEND_FRESH_FOR)
    yield _notify(stack)


def alarms(stack: Stack) -> Iterator[Verdict]:
    """The alarms show failures that leave no trace in the table."""
    names = list(_resources(stack, "AWS::CloudWatch::Alarm").values())
    pages = aws.client("cloudwatch").get_paginator("describe_alarms").paginate(AlarmNames=names)
    ringing = [a for page in pages for a in page["MetricAlarms"] if a["StateValue"] == "ALARM"]
    for alarm in ringing:
        what = alarm.get("AlarmDescription", alarm["AlarmName"])
        yield failed("alarm", what.replace(" Run `leaseguard doctor`.", ""), _read_the_log(stack))
    if not ringing:
        yield ok("alarms", f"None of the {len(names)} is ringing.")


def concurrency() -> Iterator[Verdict]:
    limits = aws.client("lambda").get_account_settings()["AccountLimit"]
    free = limits["UnreservedConcurrentExecutions"]
    if free >= _LEAST_CONCURRENCY:
        yield ok("Lambda quota", f"{free} functions can run at once.")
        return
    yield warning(
        "Lambda quota",
        f"Only {free} functions can run at once, so jobs that reach a limit together stop late.",
        "Ask for more, which is free: `aws service-quotas request-service-quota-increase "
        "--service-code lambda --quota-code L-B99A9384 --desired-value 1000`",
    )


def _fresh(stack: Stack, name: str, runs: list[datetime | None], within: timedelta) -> Verdict:
    times = [at for at in runs if at]
    age = utcnow() - min(times) if len(times) == len(runs) else None
    if age is not None and age <= within:
        return ok(name, f"It ran {say_span(age)} ago.")
    detail = f"It last ran {say_span(age)} ago." if age else "It has not run on this config yet."
    if stack.parameters.get("Schedules") == "DISABLED":
        return failed(name, detail, "Run `sam deploy --guided` again; set Schedules to ENABLED.")
    if age is None:
        return failed(name, detail, f"Wait 5 minutes after a push. {_read_the_log(stack)}")
    return failed(name, detail, _read_the_log(stack))


def _notify(stack: Stack) -> Verdict:
    """Judges `notify` by its backlog, since it leaves no trace when there is nothing to send."""
    table = stack.guard.table
    waiting = {"alerts": [box.events[0].at for box in table.under(Outbox, limit=1)]}
    for channel, name in (("people", "alerts"), ("webhook", "the webhook")):
        cursor = table.get(Cursor, channel) or Cursor(name=channel)
        entries = table.under(FeedEntry, after=cursor.number, limit=1)
        waiting.setdefault(name, []).extend(entry.event.at for entry in entries)
    for name, times in waiting.items():
        if times and (age := utcnow() - min(times)) > FRESH_FOR:
            detail = f"Events have waited {say_span(age)} for {name}."
            return failed("notify", detail, f"Fix what fails above. {_read_the_log(stack)}")
    return ok("notify", "No event is overdue.")


def _read_the_log(stack: Stack) -> str:
    group = _resources(stack, "AWS::Logs::LogGroup")["Logs"]
    return f"The log tells more: `aws logs tail {group} --since 30m`"


def _resources(stack: Stack, kind: str) -> dict[str, str]:
    paginator = aws.client("cloudformation").get_paginator("list_stack_resources")
    return {
        each["LogicalResourceId"]: each["PhysicalResourceId"]
        for page in paginator.paginate(StackName=stack.name)
        for each in page["StackResourceSummaries"]
        if each["ResourceType"] == kind
    }
