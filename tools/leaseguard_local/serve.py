"""The local stack, kept running on the owner's accounts or on simulated ones."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta

from leaseguard.admin.push_config import secret_references
from leaseguard.model.config import Config
from leaseguard.model.errors import BadInput, GuardError
from leaseguard.model.times import MINUTE
from leaseguard.runtime.config_file import build_config
from leaseguard.services.settings import read_secret
from leaseguard_local.simulated import ALL_ACCOUNTS, Simulated, simulated
from leaseguard_local.stack import LocalStack, local_stack


@dataclass(frozen=True)
class Server:
    stack: LocalStack
    addresses: dict[str, str]
    every: timedelta

    def run(self) -> Iterator[str]:
        """Yields alerts and failures for ever. The template's schedules keep their own rate."""
        last = time.monotonic()
        while True:
            if self.every != MINUTE and time.monotonic() - last >= self.every.total_seconds():
                last = time.monotonic()
                try:
                    self.stack.run_passes()
                except GuardError as error:
                    yield str(error)
            yield from (f"{email.subject}\n{email.body}" for email in self.stack.new_emails())
            time.sleep(0.2)


@contextmanager
def serving(config: Config | None, every: timedelta, remote_writes: bool) -> Iterator[Server]:
    if config:
        _check_secrets(config)
    with ExitStack() as running:
        stack = running.enter_context(
            local_stack(schedules=every == MINUTE, remote_writes=remote_writes)
        )
        secrets, addresses = {}, {"akash_grantee": stack.akash_address}
        if config is None:
            providers = running.enter_context(simulated())
            providers.grant(stack.akash_address)
            _populate(providers)
            config, secrets = build_config(providers.settings(ALL_ACCOUNTS)), providers.secrets()
            addresses |= providers.addresses()
        stack.push(config, secrets)
        stack.run_passes()
        own = {"api": stack.api, "token": stack.issue_token(), "aws_endpoint": stack.aws_endpoint}
        yield Server(stack, own | addresses, every)


def _check_secrets(config: Config) -> None:
    for place, reference in secret_references(config).items():
        try:
            if reference.startswith("ssm:"):
                raise BadInput('the local stack cannot reach your SSM; use "env:NAME" here')
            read_secret(reference)
        except BadInput as error:
            raise BadInput(f"{'.'.join(place)}: {error}") from None


def _populate(providers: Simulated) -> None:
    """Adds something to look at: a healthy rental on each provider, and a low escrow."""
    providers.akash.deploy(deposit=50_000_000, age_blocks=600)
    providers.akash.deploy(deposit=6_000_000, settled_blocks_ago=1200)
    providers.runpod.create_pod(name="notebook", cost="0.44", disk=20, age_seconds=7200)
    providers.vast.create("0.35", label="fine-tune", disk=40, age_seconds=3600)
    providers.vast.add_offer()
