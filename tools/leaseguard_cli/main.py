"""Every command, by name."""

import io
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from leaseguard_cli.commands import (
    agent,
    check,
    controls,
    inventory,
    jobs,
    limits,
    local,
    money,
    operations,
    report,
    snapshots,
    tokens,
    watching,
)
from leaseguard_cli.deploying import config, grants, reuse, subscriptions, table_restore
from leaseguard_cli.doctor.command import doctor
from leaseguard_cli.exits import Commands

Command = Callable[..., None]


def _group(summary: str, **commands: Command) -> typer.Typer:
    group = typer.Typer(help=summary, no_args_is_help=True)
    for name, command in commands.items():
        group.command(name)(command)
    return group


_PANELS: dict[str, dict[str, Command | typer.Typer]] = {
    "Try it, with no AWS": {"check": check.check, "demo": local.demo, "local": local.local},
    "Look": {
        "open": tokens.open_page,
        "status": watching.status,
        "findings": watching.findings,
        "why": watching.why,
        "jobs": jobs.jobs,
        "job": jobs.job,
        "events": watching.events,
    },
    "Jobs": {
        "register": jobs.register,
        "attempt": jobs.attempt,
        "bind": jobs.bind,
        "release": jobs.release,
        "amend": limits.amend,
        "raise": limits.raise_cap,
        "extend": limits.extend,
        "pause": operations.pause,
        "resume": operations.resume,
        "move": operations.move,
        "collect": operations.collect,
        "snapshot": operations.snapshot,
        "finish": operations.finish,
        "snapshots": _group(
            "List, download and verify snapshots.",
            list=snapshots.list_snapshots,
            download=snapshots.download,
            verify=snapshots.verify,
        ),
    },
    "Rentals and findings": {
        "protect": controls.protect,
        "unprotect": controls.unprotect,
        "close": controls.close,
        "snooze": controls.snooze,
        "release-brake": controls.release_brake,
        "hold": controls.hold,
        "inventory": _group("Say which rentals should be running.", push=inventory.push),
    },
    "Money": {
        "quote": money.quote,
        "estimates": money.estimates,
        "report": report.report,
        "tenants": _group(
            "Your customers' caps.",
            list=money.list_tenants,
            show=money.show_tenant,
            set=money.set_tenant,
        ),
    },
    "Set up": {
        "init": config.init,
        "doctor": doctor,
        "pod-agent": agent.pod_agent,
        "config": _group("Give the stack its config.", push=config.push),
        "email": _group(
            "Subscribe an address to alerts and alarms.",
            subscribe=subscriptions.subscribe,
            confirm=subscriptions.confirm,
        ),
        "tokens": _group(
            "Create, list and revoke tokens.",
            create=tokens.create,
            list=tokens.list_tokens,
            revoke=tokens.revoke,
        ),
        "stack": _group(
            "Recover a lost stack, or a damaged table.",
            reuse=reuse.reuse,
            restore=table_restore.restore,
        ),
        "akash": _group("Let the stack's key act for your wallet.", grants=grants.grants),
    },
}

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,  # These would print local variables, secrets among them.
)
for _panel, _commands in _PANELS.items():
    for _name, _command in _commands.items():
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name, rich_help_panel=_panel)
        else:
            app.command(_name, rich_help_panel=_panel)(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"leaseguard {version('leaseguard')}")
        raise typer.Exit


@app.callback()
def leaseguard(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Keeps compute rented on Akash, RunPod and Vast.ai from costing money or data by surprise."""
    # A pipe on Windows cannot encode every pod's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
