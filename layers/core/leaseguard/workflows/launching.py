"""Asking a provider for a rental. Only the resume workflow comes here, and only once."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal

from leaseguard.calls import agent_calls, owner_calls
from leaseguard.jobs.rules import resumes
from leaseguard.model.config import AkashAccount, RunPodAccount
from leaseguard.model.errors import Conflict, GuardError, Refused, RemoteError
from leaseguard.model.job import MEMBER, Amendment, Job
from leaseguard.model.launch import AkashLaunch, RuntimeLimit
from leaseguard.model.money import say_usd
from leaseguard.model.operation import Ticket
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import SECOND, utcnow
from leaseguard.providers.akash import sdl
from leaseguard.providers.akash.console import Bid, Console
from leaseguard.providers.remote import Rejected
from leaseguard.providers.runpod.client import Client
from leaseguard.providers.runpod.writer import RunPodWriter
from leaseguard.runtime.guard import Guard
from leaseguard.workflows import steps

BIDDING = 60 * SECOND
MORE_BIDS = 10 * SECOND  # to wait for a better one, once there is one that would do


class Failed(GuardError):
    """The launch has failed for certain. After any other failure it may have happened."""


def prepare(guard: Guard, ticket: Ticket, job: Job) -> Callable[[], None]:
    """Does all that can be tried again, and gives the call that cannot."""
    account, resume = guard.config.account(job.account), job.resume
    if isinstance(account, RunPodAccount) and account.write_key and resume:
        writer = RunPodWriter(Client(account.endpoint, guard.settings.secret(account.write_key)))
        if resume.pods and not resume.sent:
            return lambda: _start(guard, job, writer, resume.pods)
        body = guard.snapshot_store.get_launch(job.id, str(job.launch_digest)).runpod or {}
        env = agent_calls.pod_env(guard, job, secrets.token_hex(32))
        if member := resume.launches[resume.sent - bool(resume.pods)]:
            env[MEMBER] = member
        return lambda: _create_pod(guard, job, lambda: writer.create(body, env))
    if isinstance(account, AkashAccount) and account.console_key:
        console = Console(account.console_endpoint, guard.settings.secret(account.console_key))
        if launch := guard.snapshot_store.get_launch(job.id, str(job.launch_digest)).akash:
            env = agent_calls.pod_env(guard, job, secrets.token_hex(32))
            marked = launch.but(sdl=sdl.prepare(launch.sdl, job.id, env))
            return lambda: _deploy(guard, ticket, job, console, marked)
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


def _deploy(guard: Guard, ticket: Ticket, job: Job, console: Console, launch: AkashLaunch) -> None:
    """A later step leases it, since Console may take a minute for each."""
    with _outcome():
        dseq = console.create(launch.sdl, launch.deposit_usd)
        _note(guard, ticket, dseq, is_leased=False)
        _bind(guard, job, dseq)


def lease(guard: Guard, ticket: Ticket, job: Job, dseq: str) -> None:
    """This is safe to repeat, so any failure but `Failed` leaves it to the next step."""
    account = guard.config.account(job.account)
    launch = guard.snapshot_store.get_launch(job.id, str(job.launch_digest)).akash
    if not (launch and isinstance(account, AkashAccount) and account.console_key):
        return _impossible()
    console = Console(account.console_endpoint, guard.settings.secret(account.console_key))
    _note(guard, ticket, dseq, is_leased=False)
    with suppress(Conflict):  # An earlier try has stored it.
        guard.table.save(RuntimeLimit(account=job.account, dseq=dseq, since=utcnow()))

    ceiling = launch.max_usd_per_hour
    why = f"no provider bid {say_usd(ceiling)} an hour or less"
    for bid in _bids(console, dseq, ceiling / guard.clock(job.account).hourly(Decimal(1))):
        try:
            console.lease(bid)
        except Rejected as error:
            why = str(error)
            if error.code == "provider_unreachable":  # There is no lease, so another may be tried.
                continue
            if _is_final(console, dseq, bid, error):
                break
            raise
        return _note(guard, ticket, dseq, is_leased=True)
    raise Failed(why)


def _is_final(console: Console, dseq: str, bid: Bid, error: Rejected) -> bool:
    if error.status == 429 or (error.status >= 500 and error.code != "manifest_not_delivered"):
        return False
    # A lease that was made by this try or an earlier one gets its manifest sent once more.
    return bid.state == "active" or all(each.state != "active" for each in console.bids(dseq))


def _bids(console: Console, dseq: str, most_usd_per_block: Decimal) -> list[Bid]:
    """The best few, or the one that an earlier try has accepted."""
    until, good = utcnow() + BIDDING, list[Bid]()
    while utcnow() < until:
        with suppress(RemoteError):
            bids = console.bids(dseq)
            if accepted := [bid for bid in bids if bid.state == "active"]:
                return accepted
            good = [b for b in bids if b.state == "open" and b.usd_per_block <= most_usd_per_block]
        if good:
            until = min(until, utcnow() + MORE_BIDS)
        time.sleep(2)
    return sorted(good, key=lambda bid: bid.usd_per_block)[:3]


def _note(guard: Guard, ticket: Ticket, dseq: str, *, is_leased: bool) -> None:
    steps.change(
        guard, ticket, lambda job, *_: resumes.note_deployment(job, dseq, is_leased=is_leased)
    )


def _bind(guard: Guard, job: Job, rental_id: str) -> None:
    """If the job has finished meanwhile, the rental's marker gets it closed."""
    with suppress(Refused):
        owner_calls.amend(guard, job.id, Amendment(rentals=(rental_id,), discard=True))


@contextmanager
def _outcome() -> Iterator[None]:
    """A refusal is final. Any other failure leaves the outcome to a read of the provider."""
    try:
        yield
    except RemoteError as error:
        if error.retry_at or (isinstance(error, Rejected) and error.status < 500):
            raise Failed(str(error)) from None
