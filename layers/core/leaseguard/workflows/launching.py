"""Asking a provider for a rental. Only the resume workflow does so, and once for each launch."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pydantic import JsonValue

from leaseguard.calls import agent_calls, owner_calls
from leaseguard.jobs.rules import resumes
from leaseguard.model.errors import BadInput, Refused, RemoteError
from leaseguard.model.job import MEMBER, Job
from leaseguard.model.job_requests import Amendment
from leaseguard.model.rental import RentalRecord
from leaseguard.model.snapshot import MAIN
from leaseguard.model.workflow import Ticket
from leaseguard.providers.protocol import Launches, LaunchFailed, Restarts
from leaseguard.providers.remote import Rejected
from leaseguard.runtime.guard import Guard
from leaseguard.workflows import steps

_NO_KEY = "the account no longer has a key to launch with"


def prepare(guard: Guard, ticket: Ticket, job: Job) -> Callable[[], None]:
    """Does all that is safe to repeat, and returns the one call that is not."""
    provider, resume = _launcher(guard, job), job.resume
    if provider is None or resume is None:
        return _impossible
    provider.get_ready()
    if resume.pods and not resume.sent and isinstance(provider, Restarts):
        return lambda: _start(guard, job, provider, resume.pods)

    spec, env = (
        _spec(guard, job),
        agent_calls.pod_env(guard, job, job.account, secrets.token_hex(32)),
    )
    # Several rentals with no name would each take their service's, and match no saved member.
    if member := resume.launches[resume.sent - bool(resume.pods)] or MAIN * (
        len(resume.launches) > 1
    ):
        env[MEMBER] = member

    def launch() -> None:
        with _outcome():
            rental_id = provider.launch(spec, job.id, env)
            _note(guard, ticket, rental_id, is_complete=False)
            with suppress(Refused):  # If the job has finished, the rental's marker gets it closed.
                owner_calls.amend(guard, job.id, Amendment(rentals=(rental_id,), discard=True))

    return launch


def complete(guard: Guard, ticket: Ticket, job: Job, rental_id: str) -> None:
    """Runs a launch's second step. It is safe to repeat, so only `LaunchFailed` is final."""
    if (provider := _launcher(guard, job)) is None:
        raise LaunchFailed(_NO_KEY)
    _note(guard, ticket, rental_id, is_complete=False)
    provider.complete(_spec(guard, job), rental_id, guard.clock(job.account))
    _note(guard, ticket, rental_id, is_complete=True)


def _launcher(guard: Guard, job: Job) -> Launches | None:
    provider, lacking = (
        guard.provider_of(job.account),
        guard.config.account(job.account).lacks("launch"),
    )
    return provider if isinstance(provider, Launches) and not lacking else None


def _spec(guard: Guard, job: Job) -> JsonValue:
    return guard.snapshot_store.get_launch(job.id, str(job.terms.launch_digest)).specs[
        job.traits.name
    ]


def _impossible() -> None:
    raise LaunchFailed(_NO_KEY)


def _start(guard: Guard, job: Job, provider: Restarts, ids: tuple[str, ...]) -> None:
    for record in guard.table.get_many(RentalRecord, [(job.account, each) for each in ids]):
        if record.activity:
            raise LaunchFailed(f"{job.traits.rental_noun} {record.id} is being closed")
    for rental_id in ids:
        with _outcome():
            provider.start(rental_id)


def _note(guard: Guard, ticket: Ticket, rental_id: str, *, is_complete: bool) -> None:
    steps.change(guard, ticket, lambda job, *_: resumes.note_launch(job, rental_id, is_complete))


@contextmanager
def _outcome() -> Iterator[None]:
    """Raises LaunchFailed for a refusal. After any other failure, a read shows the outcome."""
    try:
        yield
    except BadInput as error:
        raise LaunchFailed(str(error)) from None
    except RemoteError as error:
        if error.retry_at or (isinstance(error, Rejected) and error.status < 500):
            raise LaunchFailed(str(error)) from None
