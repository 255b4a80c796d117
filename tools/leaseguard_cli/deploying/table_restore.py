"""`stack restore`: put back what the table has lost, from its point-in-time backups."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Annotated

import typer

from leaseguard.admin import recovery
from leaseguard.model.errors import BadInput
from leaseguard.model.job import Job
from leaseguard.model.times import parse_duration, say_time, utcnow
from leaseguard.model.token import Token
from leaseguard.model.values import say_some
from leaseguard.services import aws
from leaseguard.store.table import Table
from leaseguard_cli.deploying.stack import DEFAULT, find_stack
from leaseguard_cli.exits import Exit
from leaseguard_cli.options import StackName, Yes
from leaseguard_cli.terminal import confirm, err, show


def restore(
    time: Annotated[
        str,
        typer.Argument(
            help="Just before the damage, such as 2027-01-12T09:30Z, or 2h for two hours ago.",
            show_default=False,
        ),
    ],
    stack: StackName = DEFAULT,
    yes: Yes = False,
) -> None:
    """Put back each record that was lost or damaged since a point in time."""
    at, guard = _parse_time(time), find_stack(stack).guard
    table = guard.environment["TABLE"]
    _check_backups(table, at)
    confirm(
        f"This puts back what table {table} has lost since {say_time(at)}. What is whole stays.",
        ["The hold goes on, so the guard keeps no limit until you lift it. This can take hours."],
        yes,
    )

    recovery.hold(guard)
    with err.status("AWS is copying the table"), _copy_of(table, at) as copy:
        outcome = recovery.put_back(guard, copy, at)
    show(*_say(outcome))
    raise typer.Exit(Exit.TROUBLE if outcome.too_early else Exit.WELL)


def _parse_time(text: str) -> datetime:
    with suppress(ValueError):
        return (utcnow() - parse_duration(text)).replace(microsecond=0)
    with suppress(ValueError):
        if (at := datetime.fromisoformat(text.strip().replace(" UTC", "Z"))).tzinfo:
            return at.astimezone(UTC)
    raise BadInput("give a time with its zone, such as 2027-01-12T09:30Z, or an age, such as 2h")


def _check_backups(table: str, at: datetime) -> None:
    answer = aws.client("dynamodb").describe_continuous_backups(TableName=table)
    backups = answer["ContinuousBackupsDescription"]["PointInTimeRecoveryDescription"]
    if backups["PointInTimeRecoveryStatus"] != "ENABLED":
        raise BadInput(f"table {table} has no point-in-time backups, so it cannot be restored")
    first, last = (backups[f"{end}RestorableDateTime"] for end in ("Earliest", "Latest"))
    if not first <= at <= last:
        span = " to ".join(say_time(each.astimezone(UTC)) for each in (first, last))
        raise BadInput(f"AWS has backups from {span}; give a time between them")


@contextmanager
def _copy_of(table: str, at: datetime) -> Iterator[Table]:
    """After an interruption the copy stays, so a second try with the same time need not wait."""
    dynamodb, name = aws.client("dynamodb"), f"copy-{at:%Y%m%dT%H%M%S}-of-{table}"[:255]
    errors = dynamodb.exceptions
    with suppress(errors.TableAlreadyExistsException, errors.TableInUseException):
        dynamodb.restore_table_to_point_in_time(
            SourceTableName=table,
            TargetTableName=name,
            RestoreDateTime=at,
            GlobalSecondaryIndexOverride=[],
        )
    patience = {"Delay": 20, "MaxAttempts": 4320}
    dynamodb.get_waiter("table_exists").wait(TableName=name, WaiterConfig=patience)
    yield Table(dynamodb, name)
    dynamodb.delete_table(TableName=name)


def _say(outcome: recovery.Outcome) -> Iterator[str]:
    yield f"Records put back: {len(outcome.put_back):,}."
    if jobs := [each.id for each in outcome.put_back if isinstance(each, Job)]:
        yield f"These jobs are as they were at that time: {say_some(jobs)}."
    if tokens := [f"{t.id} ({t.name})" for t in outcome.put_back if isinstance(t, Token)]:
        yield f"These tokens work again: {', '.join(tokens)}."
    if outcome.with_both:
        yield (
            f"These were registered again and have saved new work: {say_some(outcome.with_both)}. "
            "`leaseguard snapshots list` now shows their old snapshots too. Download the one that "
            "you need, or name it in a resume, before newer ones push it out."
        )
    for job, at in outcome.too_early.items():
        yield (
            f"Job {job} was not put back, since it was still changing at {at:%Y-%m-%dT%H:%M:%SZ}. "
            "Run this again with a later time."
        )
    yield (
        "The hold is on. Wait two minutes, check `leaseguard status` and `leaseguard jobs`, "
        "and then run `leaseguard hold off`."
    )
