"""Asking a provider for a rental. Only the resume workflow comes here, and only once."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal

from leaseguard.actions import jobs, pod_access
from leaseguard.actions.guard import Guard
from leaseguard.model.config import AkashAccount, RunPodAccount
from leaseguard.model.errors import GuardError, Refused, RemoteError
from leaseguard.model.job import MEMBER, Amendment, Job
from leaseguard.model.launch import AkashLaunch
from leaseguard.model.money import say_usd
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import SECOND, utcnow
from leaseguard.providers.akash import sdl
from leaseguard.providers.akash.console import Bid, Console
from leaseguard.providers.remote import Rejected
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.writer import RunPodWriter

BIDDING = 60 * SECOND
MORE_BIDS = 10 * SECOND  # to wait for a better one, once there is one that would do


class Failed(GuardError):
    """The launch has failed for certain. After any other failure it may have happened."""


def prepare(guard: Guard, job: Job) -> Callable[[], None]:
    """Does all that can be tried again, and gives the call that cannot."""
    account, resume = guard.config.account(job.account), job.resume
    if isinstance(account, RunPodAccount) and account.write_key and resume:
        writer = RunPodWriter(Client(account.endpoint, guard.settings.secret(account.write_key)))
        if resume.pods and not resume.sent:
            return lambda: _start(guard, job, writer, resume.pods)
        body = guard.snapshot_store.get_launch(job.id, str(job.launch_digest)).runpod or {}
        env = pod_access.pod_env(guard, job, secrets.token_hex(32))
        if member := resume.launches[resume.sent - bool(resume.pods)]:
            env[MEMBER] = member
        return lambda: _create_pod(guard, job, lambda: writer.create(body, env))
    if isinstance(account, AkashAccount) and account.console_key:
        console = Console(account.console_endpoint, guard.settings.secret(account.console_key))
        if launch := guard.snapshot_store.get_launch(job.id, str(job.launch_digest)).akash:
            env = pod_access.pod_env(guard, job, secrets.token_hex(32))
            marked = launch.but(sdl=sdl.prepare(launch.sdl, job.id, env))
            return lambda: _deploy(guard, job, console, marked)
    return _impossible


def _impossible() -> None:
    raise Failed("the account no longer has a key to launch with")


def _start(guard: Guard, job: Job, writer: RunPodWriter, pods: tuple[str, ...]) -> None:
    for record in guard.table.get_many(RentalRecord, [(job.account, pod) for pod in pods]):
        if record.operation:
            raise Failed(f"pod {record.id} is being closed")
    for pod in pods:
        with _outcome():
            writer.start(pod)


def _create_pod(guard: Guard, job: Job, create: Callable[[], str]) -> None:
    with _outcome():
        _bind(guard, job, create())


def _deploy(guard: Guard, job: Job, console: Console, launch: AkashLaunch) -> None:
    """All in one step, because the manifest holds secrets and so cannot be stored or passed on."""
    created = None
    with _outcome():
        created = console.create(launch.sdl, launch.deposit_usd)
    if created is None or not _bind(guard, job, created.dseq):
        return
    ceiling = launch.max_usd_per_hour
    why = f"no provider bid {say_usd(ceiling)} an hour or less"
    for bid in _bids(console, created.dseq, ceiling / guard.clock(job.account).hourly(Decimal(1))):
        try:
            console.lease(created.manifest, bid)
        except Rejected as error:
            why = str(error)
            if error.code == "provider_unreachable":  # there is no lease, so another may be tried
                continue
        except RemoteError:
            return  # the chain will tell
        else:
            return
        break
    raise Failed(why)


def _bids(console: Console, dseq: str, most_usd_per_block: Decimal) -> list[Bid]:
    until, good = utcnow() + BIDDING, list[Bid]()
    while utcnow() < until:
        time.sleep(2)
        with suppress(RemoteError):
            good = [bid for bid in console.bids(dseq) if bid.usd_per_block <= most_usd_per_block]
        if good:
            until = min(until, utcnow() + MORE_BIDS)
    return sorted(good, key=lambda bid: bid.usd_per_block)[:3]


def _bind(guard: Guard, job: Job, rental_id: str) -> bool:
    """False if the job has finished meanwhile. The rental's marker then gets it closed."""
    try:
        return (
            jobs.amend(guard, job.id, Amendment(rentals=(rental_id,), discard=True)).state
            == "resuming"
        )
    except Refused:
        return False


@contextmanager
def _outcome() -> Iterator[None]:
    """A refusal is final. Any other failure leaves the outcome to a read of the provider."""
    try:
        yield
    except RemoteError as error:
        if error.retry_at or (isinstance(error, Rejected) and error.status < 500):
            raise Failed(str(error)) from None
