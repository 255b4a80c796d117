"""Giving a stack its config. This runs with the deployer's credentials, never on Lambda."""

import json
import re
import secrets
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, Refused
from leaseguard.model.event import Event
from leaseguard.model.job import Job
from leaseguard.model.provider import Account
from leaseguard.model.times import utcnow
from leaseguard.model.urls import check_url
from leaseguard.policies import policy_jobs
from leaseguard.runtime.guard import Guard
from leaseguard.services import aws
from leaseguard.services.settings import CONFIG_KEY, Settings, read_secret

# A secret's folder decides which roles can read it.
_FOLDERS = {
    # Configs of format 1 name this folder, so it holds the secrets of every chat.
    **dict.fromkeys(("slack", "ntfy", "discord", "token"), "slack"),
    "heartbeat": "notify",
    "secret": "notify",
}
_HOOKS = "hooks"
_ALL_FOLDERS = ("read", "write", _HOOKS, *_FOLDERS.values())
_MOST_SECRET_BYTES = 4096  # SSM sets this limit.

Place = tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """A change to one setting, in a form that is safe to show. None means that it is not set."""

    place: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Review:
    changes: list[Change]
    dropped_accounts: list[str]
    dropped_parameters: list[str]


def review(guard: Guard, config: Config) -> Review:
    """Returns what a push would change. Raises if the stack or its jobs cannot work with it."""
    for name, account in config.accounts.items():
        if account.signs_with and not guard.environment["SIGNING_KEY"]:
            raise BadInput(
                f"accounts.{name}.{account.signs_with}: the stack has no signing key; "
                "run `sam deploy --guided` again, and set AkashSigner to true"
            )
    stack = guard.environment["STACK"]
    new, values = move_secrets(config, stack)
    old, parameters = _stored_config(guard), _stored_parameters(stack)
    _check_jobs(guard.table.indexed(Job, "jobs"), old, new)
    return Review(
        changes=list(_changes(old, parameters, new, values)),
        dropped_accounts=[name for name in old.accounts if name not in new.accounts],
        dropped_parameters=_unused(parameters, config, new),
    )


def push_config(guard: Guard, config: Config) -> None:
    """Writes in an order such that the stored config never refers to a missing parameter."""
    stack, ssm = guard.environment["STACK"], aws.client("ssm")
    stored, values = move_secrets(config, stack)
    parameters = _stored_parameters(stack)
    old = _stored_config(guard)
    changed = [change.place for change in _changes(old, parameters, stored, values)]
    for name, value in values.items():
        if parameters.get(name) != value:
            ssm.put_parameter(Name=name, Value=value, Type="SecureString", Overwrite=True)
    aws.client("s3").put_object(
        Bucket=guard.environment["BUCKET"],
        Key=CONFIG_KEY,
        Body=stored.model_dump_json().encode(),
        Metadata={"push": secrets.token_hex(8)},
    )
    if changed:
        message = f"The config was pushed, with {len(changed)} settings changed."
        evidence: dict[str, Any] = {"settings": changed[:100]}
        guard.table.announce(
            Event(type="config.pushed", at=utcnow(), message=message, evidence=evidence)
        )
    for name in old.accounts.keys() - stored.accounts.keys():
        policy_jobs.finish_all(guard, name)
    for name in _unused(parameters, config, stored):
        ssm.delete_parameter(Name=name)


def move_secrets(config: Config, stack: str) -> tuple[Config, dict[str, str]]:
    """Returns the config as the stack will store it, and the SSM parameters that it refers to."""
    settings, values = config.model_dump(exclude={"format"}), {}
    for place, reference in secret_references(config).items():
        name = f"/leaseguard/{stack}/{_folder(config, place)}/{'.'.join(place)}"
        try:
            values[name] = _checked(place, read_secret(reference))
        except BadInput as error:
            raise BadInput(f"{'.'.join(place)}: {error}") from None
        reduce(getitem, place[:-1], settings)[place[-1]] = f"ssm:{name}"
    return Config.model_validate(settings), values


def secret_references(config: Config) -> dict[Place, str]:
    """Returns the references to secrets, by their place in the config."""
    return {place: value for place, value in _settings(config).items() if _folder(config, place)}


def _folder(config: Config, place: Place) -> str | None:
    """Returns the secret's SSM folder, or None for a setting that is not a secret."""
    if place[0] == "accounts":
        return config.accounts[place[1]].secrets.get(place[-1])
    folder = _FOLDERS.get(place[-1]) if place[0] != "policies" else None
    return _HOOKS if folder and place[0] == "hooks" else folder


def _settings(config: Config) -> dict[Place, Any]:
    def walk(table: dict[str, Any], path: Place) -> Iterator[tuple[Place, Any]]:
        for field, value in table.items():
            if isinstance(value, dict):
                yield from walk(value, (*path, field))
            elif value not in (None, []):
                yield (*path, field), value

    tables = config.model_dump(mode="json", exclude={"format"})
    tables["policies"] = {policy.pop("name"): policy for policy in tables["policies"]}
    if len(config.policies) > 1:
        tables["order of policies"] = list(tables["policies"])
    return dict(walk(tables, ()))


def _checked(place: tuple[str, ...], secret: str) -> str:
    field = "" if place[0] == "accounts" else place[-1]  # A provider may call its key anything.
    if len(secret) > _MOST_SECRET_BYTES:
        raise BadInput(f"is over {_MOST_SECRET_BYTES} bytes; check that it is the secret alone")
    if field == "secret" and not re.fullmatch(
        r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2}(==)?|[A-Za-z0-9+/]{3}=?)?", secret
    ):
        raise BadInput("must be 24 or more bytes in base64; make one with: openssl rand -base64 32")
    if field == "token" and not re.fullmatch(r"[0-9]+:[\w-]+", secret):
        raise BadInput("give the bot's token alone, as BotFather shows it: digits, a colon, a key")
    try:
        url = check_url(secret) if field in ("slack", "ntfy", "discord", "heartbeat") else secret
    except ValueError as error:
        raise BadInput(str(error)) from None
    if field == "ntfy" and not re.search(r"/[\w-]{1,64}$", urlsplit(url).path):
        raise BadInput("give the URL with its topic at the end, such as https://ntfy.sh/TOPIC")
    if field == "discord" and not re.search(r"/webhooks/[0-9]+/[\w-]+$", urlsplit(url).path):
        raise BadInput("give the webhook's URL as Discord copies it, ending in /webhooks/ID/TOKEN")
    return url


def _stored_config(guard: Guard) -> Config:
    try:
        return Settings(guard.environment["BUCKET"]).config
    except ValidationError:  # A push is how a damaged config is fixed, so it must go on.
        return Config()


def _stored_parameters(stack: str) -> dict[str, str]:
    """Returns the parameters that a push made. Any others under the path are the owner's."""
    root = f"/leaseguard/{stack}/"
    ours = re.compile(rf"({'|'.join(_ALL_FOLDERS)})/(accounts|alerts|hooks)\.[^/]+")
    paginator = aws.client("ssm").get_paginator("get_parameters_by_path")
    return {
        parameter["Name"]: parameter["Value"]
        for page in paginator.paginate(Path=root, Recursive=True, WithDecryption=True)
        for parameter in page["Parameters"]
        if ours.fullmatch(parameter["Name"].removeprefix(root))
    }


def _unused(parameters: dict[str, str], given: Config, stored: Config) -> list[str]:
    """Returns the parameters to delete.

    One that the owner's file refers to stays, or the same file could not be pushed again.
    """
    used = {*secret_references(given).values(), *secret_references(stored).values()}
    return sorted(name for name in parameters if f"ssm:{name}" not in used)


def _changes(
    old: Config, old_secrets: dict[str, str], new: Config, new_secrets: dict[str, str]
) -> Iterator[Change]:
    before, after = _settings(old), _settings(new)
    hidden = secret_references(old).keys() | secret_references(new).keys()
    for place in sorted(before.keys() | after.keys()):
        was, now = (_shown(each.get(place), place in hidden) for each in (before, after))
        if place in hidden and was and now:
            name = after[place].removeprefix("ssm:")
            now = now if old_secrets.get(name) == new_secrets[name] else "(another secret)"
        if was != now:
            yield Change(".".join(place), was, now)


def _shown(value: object, is_secret: bool) -> str | None:
    if value is None:
        return None
    return "(a secret)" if is_secret else json.dumps(value)


def _check_jobs(jobs: list[Job], old: Config, new: Config) -> None:
    stranded = defaultdict(list)
    for job in (job for job in jobs if job.policy is None):  # A policy's job follows the config.
        for loss in _losses(job, old, new):
            stranded[loss].append(job.id)
    lines = [
        f"\n  {loss}: {', '.join(ids[:20])}" + (f" and {len(ids) - 20} more" if ids[20:] else "")
        for loss, ids in stranded.items()
    ]
    if lines:
        raise Refused(
            "nothing was stored, because unfinished jobs rely on what this config takes away; "
            f"finish them first, or keep it{''.join(lines)}"
        )


def _losses(job: Job, old: Config, new: Config) -> Iterator[str]:
    if job.hook in old.hooks and job.hook not in new.hooks:
        yield f"hooks.{job.hook} is dropped"
    recovers_in = job.terms.recover.accounts if job.terms.recover else ()
    came_from = [job.origin.account] if job.origin else []
    for name in dict.fromkeys((job.account, *came_from, *recovers_in)):
        if (before := old.accounts.get(name)) and (
            loss := _loss(job, before, new.accounts.get(name))
        ):
            yield f"accounts.{name} {loss}"


def _loss(job: Job, before: Account, after: Account | None) -> str | None:
    needs_writes = job.needs_a_key or job.terms.snapshot_method or job.terms.recover or job.activity
    if after is None:
        return "is dropped"
    if type(after) is not type(before):
        return "gets another provider"
    if after.identity != before.identity:
        return "gets another owner"
    if needs_writes and before.can_write and not after.can_write:
        return "loses its way to write"
    if job.has_launch(before.provider) and not before.lacks("launch") and after.lacks("launch"):
        return "loses its way to launch"
    return None
