"""`leaseguard inventory push`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from leaseguard.model.documents import Status
from leaseguard.model.errors import BadInput
from leaseguard.model.times import say_time, utcnow
from leaseguard_cli import login
from leaseguard_cli.inventory_file import read_inventory
from leaseguard_cli.options import Json, Yes
from leaseguard_cli.terminal import answer, confirm


def push(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A CSV with an id column, or a list of ids.")
    ],
    account: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Default: each account that the file has ids of."),
    ] = None,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="TIME", help='When it was true, or "now". Default: the file\'s time.'),
    ] = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Say which rentals should be running. The guard reports the others, and the missing."""
    guard = login.connect()
    status = guard.status(account)
    providers = {each.name: each.provider for each in status.accounts}
    ids = read_inventory(file, providers, account)
    chosen = [account] if account else [name for name in ids if ids[name]]
    if not chosen:
        raise BadInput(f"{file}: has no ids; if nothing should be running, add --account NAME")
    when = _as_of(as_of, file)
    if account and not ids[account]:
        _confirm_empty(status, account, file, yes)
    stored = [guard.put_inventory(name, sorted(ids[name]), as_of=when) for name in chosen]
    answer(
        {"inventories": stored},
        json,
        *(
            f"The inventory of {s.account} lists {s.count}, as of {say_time(s.as_of)}."
            for s in stored
        ),
    )


def _as_of(text: str | None, file: Path) -> datetime:
    """Defaults to the file's time, so that an old export makes no orphans of newer rentals."""
    if text is None:
        return datetime.fromtimestamp(file.stat().st_mtime, UTC)
    try:
        at = utcnow() if text.lower() == "now" else datetime.fromisoformat(text)
        if at.tzinfo:
            return at
    except ValueError:
        pass
    raise BadInput('--as-of: give "now", or a time with its offset, such as 2027-01-12T09:00Z')


def _confirm_empty(status: Status, account: str, file: Path, yes: bool) -> None:
    """Asks first, since a failed export also gives an empty file."""
    loose = [r for r in status.rentals if r.account == account and not (r.job or r.protected)]
    if loose:
        what = f"{file} has no ids of {account}, so these become orphans, which a rule may close:"
        confirm(what, [f"{account}/{rental.id} {rental.name or ''}" for rental in loose], yes)
