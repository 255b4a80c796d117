"""`leaseguard local` and `leaseguard demo`, which need the extra `local`."""

import json as json_module
import signal
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput
from leaseguard.model.urls import is_loopback
from leaseguard_cli.deploying.config_file import read_config
from leaseguard_cli.exits import Exit
from leaseguard_cli.terminal import err, out, show
from leaseguard_client.arguments import duration


def local(
    config: Annotated[Path | None, typer.Option(help="Default: simulated accounts.")] = None,
    every: Annotated[str, typer.Option(help="The time between passes.")] = "60s",
    allow_writes: Annotated[
        bool, typer.Option("--allow-writes", help="Let it close rentals at a real provider.")
    ] = False,
    json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON when ready.")
    ] = False,
) -> None:
    """Run the whole stack on this machine until interrupted. Its state ends with it."""
    _need_extra()
    from leaseguard_local import serve

    period = duration("--every", every)
    accounts = read_config(config) if config else None
    if accounts and not allow_writes:
        accounts = without_remote_writes(accounts)

    with suppress(KeyboardInterrupt), serve.serving(accounts, period, allow_writes) as server:
        if json:
            print(json_module.dumps(server.addresses), flush=True)
        else:
            out.print("The guard is running. Stop it with Ctrl-C.\n")
            out.print(f"export LEASEGUARD_URL='{server.addresses['api']}'", soft_wrap=True)
            out.print(f"export LEASEGUARD_TOKEN={server.addresses['token']}", soft_wrap=True)
        for news in server.run():
            err.print(f"\n{news}", soft_wrap=True)  # A wrapped command could not be pasted.


def demo(
    alerts: Annotated[
        bool, typer.Option("--alerts", help="Also show each event, and each alert as it was sent.")
    ] = False,
) -> None:
    """Run the whole stack and the simulators through the incidents that it exists for."""
    _need_extra()
    from leaseguard_local.demo.show import run_demo

    raise typer.Exit(Exit.WELL if run_demo(out, alerts=alerts) else Exit.TROUBLE)


def without_remote_writes(config: Config) -> Config:
    """Returns the config with no way to write beyond loopback, and names each account affected."""
    remote = {
        name: account.only_watched()
        for name, account in config.accounts.items()
        if account.can_write and not all(map(is_loopback, account.write_endpoints))
    }
    for name in remote:
        fix = "start `leaseguard local --allow-writes` to let the guard act there"
        show(f"{name} is only watched; {fix}.", to=err)
    policies = (p.replace(act="tell") if p.account in remote else p for p in config.policies)
    return config.replace(accounts=config.accounts | remote, policies=tuple(policies))


def _need_extra() -> None:
    if find_spec("ministack") is None:
        raise BadInput('this needs the extra `local`; in the checkout, run: pip install ".[local]"')
    # SIGTERM then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
