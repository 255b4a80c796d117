"""`leaseguard check`."""

from pathlib import Path
from typing import Annotated

import typer

from leaseguard.model.config import Config
from leaseguard.model.documents import Status
from leaseguard.model.errors import BadInput
from leaseguard.passes.check import check as look
from leaseguard.providers.akash.account import AKASH_MAINNET, check_address
from leaseguard.runtime.config_file import build_config
from leaseguard.services.settings import read_secret
from leaseguard_cli import tables
from leaseguard_cli.deploying.config_file import DEFAULT_CONFIG, read_config
from leaseguard_cli.exits import exit_code
from leaseguard_cli.inventory_file import read_inventory
from leaseguard_cli.terminal import Prose, answer, err, show


def check(
    config: Annotated[Path | None, typer.Option(help="Default: leaseguard.toml.")] = None,
    akash: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="An Akash wallet; needs no config.")
    ] = None,
    endpoint: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="The chain node to ask for --akash.")
    ] = None,
    inventory: Annotated[
        Path | None,
        typer.Option(help="The ids that should run: a CSV with an id column, or a list."),
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the status page, as one file.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the status document.")] = False,
) -> None:
    """Take one read-only look at your accounts, with no AWS, and show what policies would do.

    Exit 0: all is well. 1: findings. 2: bad usage. 3: an account could not be read.
    """
    accounts = _accounts(config, akash, endpoint)
    providers = {name: account.provider for name, account in accounts.accounts.items()}
    ids = read_inventory(inventory, providers) if inventory else {}
    if inventory and not any(ids.values()):  # A failed export leaves an empty file.
        show(Prose(f"{inventory} has no ids, so every rental is an orphan.", "yellow"), to=err)
    with err.status(f"Reading {', '.join(accounts.accounts)}"):
        status = look(accounts, ids, read_secret)
    answer(
        status, json, *() if json else (tables.status(status), *tables.policies(status.policies))
    )
    if html:
        _write_page(status, html)
    raise typer.Exit(exit_code(status))


def _write_page(status: Status, file: Path) -> None:
    from leaseguard.api.page import of_one_look

    try:
        file.write_text(of_one_look(status), encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}; give a file in a folder that exists") from None
    err.print(f"Wrote {file}.", soft_wrap=True)


def _accounts(path: Path | None, address: str | None, endpoints: list[str] | None) -> Config:
    if address is None:
        if endpoints:
            raise BadInput("--endpoint: goes with --akash; in a config, set `endpoints`")
        if path is None and not DEFAULT_CONFIG.exists():
            raise BadInput("nothing to check; give --akash ADDRESS, or --config FILE")
        return read_config(path or DEFAULT_CONFIG)
    try:
        owner = check_address(address)
    except ValueError as error:
        raise BadInput(f"--akash: {error}") from None
    wallet = {"provider": "akash", "owner": owner, "endpoints": endpoints or AKASH_MAINNET}
    others = read_config(path) if path else Config()
    name = "wallet" if "akash" in others.accounts else "akash"
    return build_config(
        {"accounts": {**others.accounts, name: wallet}, "policies": others.policies}
    )
