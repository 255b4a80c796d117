"""`leaseguard init` and `leaseguard config push`."""

import json as json_module
from collections.abc import Iterator
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from leaseguard.admin.push_config import Change, Review, push_config, review
from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, Refused
from leaseguard.passes.check import preview
from leaseguard.services.settings import read_secret
from leaseguard_cli import tables
from leaseguard_cli.commands.local import without_remote_writes
from leaseguard_cli.deploying.config_file import DEFAULT_CONFIG, read_config
from leaseguard_cli.deploying.stack import DEFAULT, find_stack
from leaseguard_cli.options import Json, StackName, Yes
from leaseguard_cli.terminal import Prose, answer, confirm, show

_ACTS = {
    "stop": "stops rentals at their limits, which keeps a volume disk and erases a container disk.",
    "close": "ends rentals at their limits, which erases each one that cannot be stopped.",
}

ConfigFile = Annotated[Path, typer.Argument(metavar="[FILE]")]


def init(file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Write a commented config to fill in. It never overwrites."""
    starter = resources.files(__package__).joinpath("starter.toml").read_bytes()
    try:
        with file.open("xb") as new:
            new.write(starter)
    except FileExistsError:
        raise Refused(f"{file} exists already; edit it, or give another name") from None
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}; give a file in a folder that exists") from None
    show(
        f"Wrote {file}. Fill in your accounts and try it with `leaseguard check`. "
        "Then run `leaseguard config push` and `leaseguard doctor`."
    )


def push(
    file: ConfigFile = DEFAULT_CONFIG,
    stack: StackName = DEFAULT,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what changes.")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Check a config, show what it changes and would do, and store it, with its secrets in SSM."""
    config, found = read_config(file), find_stack(stack)
    if found.loopback_only:
        config = without_remote_writes(config)
    guard = found.guard
    plan = review(guard, config)
    outlook = preview(guard, config, read_secret)
    answer(
        asdict(plan) | {"policies": outlook}, json, *_say_review(plan), *tables.policies(outlook)
    )
    said = f"Nothing changes: stack {stack} has this config."
    if dry_run:
        said = "Nothing was stored."
    elif plan.changes or plan.dropped_parameters:
        if losses := list(_losses(plan, config)):
            confirm(f"This changes what stack {stack} does:", losses, yes)
            review(guard, config)  # A job may have been registered while the prompt was open.
        push_config(guard, config)
        said = f"Stack {stack} has the config, from its next pass on. Run `leaseguard doctor`."
    if not json:
        show(said)


def _say_review(plan: Review) -> Iterator[Prose]:
    yield from map(_say_change, plan.changes)
    yield from (Prose(f"- SSM parameter {name}", "red") for name in plan.dropped_parameters)


def _say_change(change: Change) -> Prose:
    if change.before is None:
        return Prose(f"+ {change.place} = {change.after}", "green", wrap=False)
    if change.after is None:
        return Prose(f"- {change.place} = {change.before}", "red", wrap=False)
    return Prose(f"~ {change.place} = {change.before} -> {change.after}", "yellow", wrap=False)


def _losses(plan: Review, config: Config) -> Iterator[str]:
    yield from (f"Account {name} is no longer watched." for name in plan.dropped_accounts)
    yield from (f"The secret in {name} is deleted." for name in plan.dropped_parameters)
    changes = {change.place: change for change in plan.changes}
    for place, change in changes.items():
        if change.after == '"close"' and place.startswith("accounts."):
            yield f"{place}: the guard closes these by itself, after a notice."
    # A change to one policy can hand its rentals to another.
    is_changed = any(place.startswith(("policies.", "order of policies")) for place in changes)
    for policy in (each for each in config.policies if each.act != "tell" and is_changed):
        yield f"Policy {policy.name} {_ACTS[policy.act]}"
    for name, account in config.accounts.items():
        if (top_up := changes.get(f"accounts.{name}.top_up.to")) and top_up.after is None:
            yield f"The escrows of {name} are no longer topped up."
        protect = changes.get(f"accounts.{name}.protect")
        before = json_module.loads(protect.before) if protect and protect.before else []
        if exposed := [entry for entry in before if entry not in account.protect]:
            yield f"On {name}, these are no longer protected from its rules: {', '.join(exposed)}."
