"""A person's levers: protection, closing, snoozing, the brake and the hold."""

from typing import Annotated, Literal

import typer

from leaseguard.model.documents import RentalStatus
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.times import say_time
from leaseguard.status.rules import losses, outcomes
from leaseguard_cli import login, options, waiting
from leaseguard_cli.exits import Failed
from leaseguard_cli.options import Json, RentalPath, Timeout, Wait, Yes
from leaseguard_cli.terminal import answer, confirm
from leaseguard_client.arguments import duration

_finding_ids = options.completing(lambda guard: (finding.id for finding in guard.findings()))


def protect(
    rental: RentalPath,
    note: Annotated[str, typer.Option(metavar="TEXT", help="What it is, for the next person.")],
    json: Json = False,
) -> None:
    """Mark a rental as yours, so that no rule closes it."""
    protected = login.connect().protect(*options.rental_path(rental), note)
    answer(
        protected,
        json,
        f"{rental} is protected from the rules: {note}",
        *filter(None, [protected.caveat]),
    )


def unprotect(rental: RentalPath, json: Json = False) -> None:
    """Take a rental's protection away."""
    exposed = login.connect().unprotect(*options.rental_path(rental))
    answer(exposed, json, f"{rental} is no longer protected, unless the config names it.")


def close(
    rental: RentalPath,
    discard: Annotated[bool, typer.Option("--discard", help="Erase its storage too.")] = False,
    write_off: Annotated[
        bool,
        typer.Option(
            "--write-off",
            help="Close nothing, and count as ended a rental that the key cannot see.",
        ),
    ] = False,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "15m",
    json: Json = False,
) -> None:
    """Close one rental alone, with no snapshot, or erase a stopped disk."""
    account, rental_id = options.rental_path(rental)
    guard, patience = login.connect(), duration("--timeout", timeout)
    history = guard.why(rental_id, account=account, kind="rental")
    if write_off:
        confirm("This closes nothing.", [f"If {rental} still runs, it will bill unwatched."], yes)
    elif history.rental and history.rental.state != "ended":
        lost = losses.of_closing([history.rental], discard, history.job, history.at)
        confirm("This closes a rental, with no snapshot.", lost, yes)
        now = history.rental if yes else guard.why(rental_id, account=account, kind="rental").rental
        if now and (history.rental.state, now.state) == ("stopped", "billing"):
            raise Refused(f"{rental} has just been started, so nothing was done")
    after = guard.close_rental(account, rental_id, discard=discard, write_off=write_off)
    if wait:
        after = waiting.for_close(guard, after, patience)
    if not after.closing and not outcomes.is_closed(after, discard):
        raise Failed(f"{rental} is {after.state or 'unknown'}; see `leaseguard why {rental}`")
    answer(after, json, _say_closed(rental, after))


def snooze(
    finding: Annotated[
        str,
        typer.Argument(
            metavar="FINDING", help="Its id in `leaseguard findings`.", autocompletion=_finding_ids
        ),
    ],
    span: Annotated[str, typer.Option("--for", metavar="DURATION")] = "1d",
    json: Json = False,
) -> None:
    """Stop the reminders of a finding for a while, unless it gets worse."""
    snoozed = login.connect().snooze(finding, duration("--for", span))
    until = say_time(snoozed.snoozed_until) if snoozed.snoozed_until else "later"
    said = f"{finding} is snoozed until {until}, unless it gets worse."
    if snoozed.kind == "near_limit":
        said += f" The limit still applies. {snoozed.action}"
    elif snoozed.kind in ("orphan", "locked_deposit"):
        said += " A rule may still close it; only `leaseguard protect` stops that."
    answer(snoozed, json, said)


def release_brake(
    account: Annotated[str, typer.Argument(metavar="ACCOUNT")], yes: Yes = False, json: Json = False
) -> None:
    """Let an account's rules and policies go on ending rentals."""
    guard, kinds = login.connect(), losses.BEHIND_THE_BRAKE
    if due := [finding for finding in guard.findings(account) if finding.kind in kinds]:
        what = f"This lets the rules and policies of {account} end these, where they are set to:"
        confirm(what, [finding.message for finding in due], yes)
    answer(guard.release_brake(account), json, f"The brake of {account} is off.")


def hold(
    switch: Annotated[
        Literal["on", "off"] | None, typer.Argument(metavar="[on|off]", help="Default: only look.")
    ] = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why it is on.")] = None,
    json: Json = False,
) -> None:
    """Hold every write to a provider, or let them go on. While it is on, no limit is kept."""
    if note and switch != "on":
        raise BadInput("--note: goes with `leaseguard hold on`")
    guard = login.connect()
    now = guard.set_hold(switch == "on", note) if switch else guard.hold()
    said = "The hold is off."
    if now.since:
        said = (
            f"The hold has been on since {say_time(now.since)}{f' ({now.note})' * bool(now.note)}. "
            "The guard closes, funds and launches nothing, so no limit is kept. "
            "Lift it with `leaseguard hold off`."
        )
    answer(now, json, said)


def _say_closed(path: str, rental: RentalStatus) -> str:
    if rental.closing:
        return f"{path} is being closed."
    if rental.state == "stopped":
        release = f"`leaseguard close {path} --discard`"
        return f"{path} is stopped. Its disk was kept, and bills until you run {release}."
    return f"{path} is closed."
