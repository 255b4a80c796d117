"""Every command, by name."""

import io
import sys
from typing import Annotated

import typer

from leaseguard_cli.lazy import Group, LazyCommands

_PANELS: dict[str, dict[str, str | Group]] = {
    "Try it, with no AWS": {
        "check": "commands.check:check",
        "demo": "commands.local:demo",
        "local": "commands.local:local",
    },
    "Look": {
        "open": "commands.tokens:open_page",
        "status": "commands.watching:status",
        "findings": "commands.watching:findings",
        "why": "commands.watching:why",
        "jobs": "commands.watching:jobs",
        "job": "commands.watching:job",
        "events": "commands.watching:events",
    },
    "Jobs": {
        "register": "commands.jobs:register",
        "attempt": "commands.jobs:attempt",
        "bind": "commands.jobs:bind",
        "release": "commands.jobs:release",
        "amend": "commands.limits:amend",
        "raise": "commands.limits:raise_cap",
        "extend": "commands.limits:extend",
        "pause": "commands.operations:pause",
        "resume": "commands.operations:resume",
        "move": "commands.operations:move",
        "collect": "commands.operations:collect",
        "snapshot": "commands.operations:snapshot",
        "finish": "commands.operations:finish",
        "snapshots": Group(
            "List, download and verify snapshots.",
            list="commands.snapshots:list_snapshots",
            download="commands.snapshots:download",
            verify="commands.snapshots:verify",
        ),
    },
    "Rentals and findings": {
        "protect": "commands.controls:protect",
        "unprotect": "commands.controls:unprotect",
        "close": "commands.controls:close",
        "snooze": "commands.controls:snooze",
        "release-brake": "commands.controls:release_brake",
        "hold": "commands.controls:hold",
        "inventory": Group("Say which rentals should be running.", push="commands.inventory:push"),
    },
    "Money": {
        "quote": "commands.money:quote",
        "estimates": "commands.money:estimates",
        "report": "commands.report:report",
        "tenants": Group(
            "Your customers' caps.",
            list="commands.money:list_tenants",
            show="commands.money:show_tenant",
            set="commands.money:set_tenant",
        ),
    },
    "Set up": {
        "init": "deploying.config:init",
        "doctor": "doctor.command:doctor",
        "pod-agent": "commands.agent:pod_agent",
        "config": Group("Give the stack its config.", push="deploying.config:push"),
        "email": Group(
            "Subscribe an address to alerts and alarms.",
            subscribe="deploying.subscriptions:subscribe",
            confirm="deploying.subscriptions:confirm",
        ),
        "tokens": Group(
            "Create, list and revoke tokens.",
            create="commands.tokens:create",
            list="commands.tokens:list_tokens",
            revoke="commands.tokens:revoke",
        ),
        "stack": Group(
            "Recover a lost stack, or a damaged table.",
            reuse="deploying.reuse:reuse",
            restore="deploying.table_restore:restore",
        ),
        "akash": Group(
            "Let the stack's key act for your wallet.", grants="deploying.grants:grants"
        ),
    },
}


class _Commands(LazyCommands):
    panels = _PANELS


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,  # These would print local variables, secrets among them.
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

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
