"""What the guard sees, and what has happened."""

from contextlib import suppress
from typing import Annotated

import typer

from leaseguard.model.documents import SubjectKind
from leaseguard.model.errors import BadInput
from leaseguard_cli import login, options, tables
from leaseguard_cli.check import exit_code
from leaseguard_cli.options import Json, OnlyAccount
from leaseguard_cli.terminal import Prose, answer, print_json, show


def status(json: Json = False) -> None:
    """Show accounts, rentals and findings. It exits as `check` does."""
    document = login.connect().status()
    answer(document, json, tables.status(document))
    raise typer.Exit(exit_code(document))


def findings(account: OnlyAccount = None, json: Json = False) -> None:
    """List what is wrong now, the urgent first, each with what to do."""
    guard = login.connect()
    if found := guard.findings(account):
        answer({"findings": found}, json, tables.findings(found))
        return
    # A guard whose passes have stopped has no findings either.
    unread = [
        a.name for a in guard.status().accounts if not a.readable and account in (None, a.name)
    ]
    stale = f"No findings, but no fresh read of {', '.join(unread)}. Run `leaseguard doctor`."
    answer({"findings": []}, json, Prose(stale, "yellow") if unread else "No findings.")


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
    """Tell the story of a job or a rental, and what the guard will do next and when."""
    if "/" in name:
        (account, name), kind = options.rental_path(name), "rental"
    story = login.connect().why(name, account=account, kind=kind)
    answer(story, json, tables.story(story))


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
