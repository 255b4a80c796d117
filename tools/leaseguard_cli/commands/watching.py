"""What the guard sees, and what has happened."""

from contextlib import suppress
from typing import Annotated

import typer

from leaseguard.model.documents import SubjectKind
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.words import STACK, JobState
from leaseguard_cli import login, options, tables
from leaseguard_cli.exits import Exit, exit_code
from leaseguard_cli.options import JobId, Json, OnlyAccount
from leaseguard_cli.terminal import Prose, answer, err, print_json, show


def status(json: Json = False) -> None:
    """Show accounts, rentals and findings. It exits as `check` does."""
    document = login.connect().status()
    answer(document, json, tables.status(document))
    raise typer.Exit(exit_code(document))


def findings(account: OnlyAccount = None, json: Json = False) -> None:
    """List what is wrong now, the urgent first, each with what to do."""
    guard = login.connect()
    found, unread, blind = guard.findings(account), [], False
    # A guard whose passes have stopped finds nothing new either.
    with suppress(Refused):  # The stack is too large for one status, and a finding says so.
        accounts = guard.status(None if account == STACK else account).accounts
        unread = [each.name for each in accounts if not each.readable and account != STACK]
        blind = bool(unread) or not accounts
    answer({"findings": found}, json, tables.findings(found) if found or blind else "No findings.")
    if blind:
        which = ", ".join(unread) or "any account"
        show(
            Prose(f"There is no fresh read of {which}. Run `leaseguard doctor`.", "yellow"), to=err
        )
        raise typer.Exit(Exit.UNREADABLE)


def why(
    name: Annotated[
        str,
        typer.Argument(
            metavar="JOB_OR_RENTAL",
            help="A job's id, a rental's id, or ACCOUNT/RENTAL.",
            autocompletion=options.job_ids,
        ),
    ],
    account: Annotated[str | None, typer.Option(metavar="NAME", help="If it is ambiguous.")] = None,
    kind: Annotated[SubjectKind | None, typer.Option(help="If it is ambiguous.")] = None,
    json: Json = False,
) -> None:
    """Show the history of a job or a rental, and what the guard will do next and when."""
    if "/" in name:
        (account, name), kind = options.rental_path(name), "rental"
    history = login.connect().why(name, account=account, kind=kind)
    answer(history, json, tables.story(history))


def jobs(
    account: OnlyAccount = None,
    state: Annotated[JobState | None, typer.Option(help="Only jobs in this state.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Finished jobs too.")] = False,
    json: Json = False,
) -> None:
    """List the jobs that have not finished."""
    guard = login.connect()
    if state or everything:
        found = guard.jobs(account=account, state=state)
    else:
        found = guard.unfinished_jobs(account=account)
    if account and not found:
        guard.status(account)  # This fails if the config has no such account.
    none = "No jobs." if everything and not state else f"No {state or 'unfinished'} jobs."
    answer({"jobs": found}, json, tables.jobs(found) if found else none)


def job(job: JobId, json: Json = False) -> None:
    """Show one job: its state, spend, limits and rentals."""
    found = login.connect().job(job)
    answer(found, json, tables.job(found))


def events(
    last: Annotated[
        int | None, typer.Option(min=0, max=500, metavar="N", help="The latest N. Default: 20.")
    ] = None,
    after: Annotated[
        int | None, typer.Option(min=0, metavar="ID", help="All after this one; 0 gives all.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until Ctrl-C.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each.")] = False,
) -> None:
    """Show the audit trail, oldest first."""
    if last is not None and after is not None:
        raise BadInput("--last: give it or --after, not both")
    if after is None:
        feed = login.connect().events(last=20 if last is None else last, follow=follow)
    else:
        feed = login.connect().events(after=str(after), follow=follow)
    with suppress(*[KeyboardInterrupt] * follow):
        for event in feed:
            if json:
                print_json(event, indent=None)
            else:
                show(tables.event(event))
