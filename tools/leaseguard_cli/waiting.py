"""Following work that the guard has taken on, until its outcome."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from leaseguard.model.documents import FindingStatus, JobStatus, RentalStatus
from leaseguard_cli.exits import Failed
from leaseguard_cli.terminal import Prose, err, show
from leaseguard_cli.wording import for_people
from leaseguard_client import Client, RemoteError, Unsettled
from leaseguard_client.polling import polls


def for_job(guard: Client, asked: JobStatus, timeout: timedelta) -> JobStatus:
    with _progress(asked.id) as tell:

        def watch(job: JobStatus) -> None:
            tell(say_state(job))
            if job.state == "closing":
                _check_close(guard, job.account, lambda finding: finding.job == job.id)

        return guard.wait(asked.id, timeout, watch)


def for_close(guard: Client, asked: RentalStatus, timeout: timedelta) -> RentalStatus:
    path = f"{asked.account}/{asked.id}"
    with _progress(path) as tell:
        for _ in polls(timeout):
            rental = guard.why(asked.id, account=asked.account, kind="rental").rental or asked
            if not rental.closing:
                return rental
            tell(f"{path} is being closed; waiting until the provider shows it closed.")
            _check_close(guard, asked.account, lambda finding: finding.rental == asked.id)
        raise Unsettled(f"{path} is still open; the guard goes on trying to close it")


def say_state(job: JobStatus) -> str:
    if job.snapshotting:
        return f"Job {job.id} is taking a snapshot."
    return for_people(f"Job {job.id} is {job.state}{f': {job.reason}' if job.reason else ''}.")


def _check_close(guard: Client, account: str, is_ours: Callable[[FindingStatus], bool]) -> None:
    """The guard never gives up on a close, so only its finding shows that one has failed."""
    for finding in guard.findings(account):
        if finding.kind == "close_failing" and is_ours(finding):
            raise Failed(f"{finding.message} {finding.action}")
    if guard.hold().on:
        raise Failed("the hold is on, so the close waits; lift it with `leaseguard hold off`")


@contextmanager
def _progress(name: str) -> Iterator[Callable[[str], None]]:
    """Prints a line for each step, which a log keeps too. A terminal also gets a clock."""
    told = set()

    def tell(step: str) -> None:
        if step not in told:
            told.add(step)
            show(Prose(step, "dim"), to=err)

    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("Ctrl-C stops only the wait"))
    try:
        with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as clock:
            clock.add_task(name, total=None)
            yield tell
    except (KeyboardInterrupt, Unsettled, RemoteError):
        show(f"The guard has the request. Follow it with `leaseguard why {name}`.", to=err)
        raise
