"""Every command, by name."""

import typer

from leaseguard_cli import agent, check, local
from leaseguard_cli.terminal import Commands

app = typer.Typer(
    cls=Commands,
    help="Keeps compute rented on Akash and RunPod from costing money or data by surprise.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
)
app.command()(check.check)
app.command()(local.demo)
app.command()(local.local)
app.command()(agent.pod_agent)
