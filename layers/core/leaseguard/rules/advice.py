"""What a person should do. Each command in backticks works as it stands."""

from decimal import Decimal
from math import ceil

from leaseguard.model.job import Job
from leaseguard.model.rental import RentalRecord
from leaseguard.model.times import format_duration


def raise_cap(job: Job, spent: Decimal) -> str:
    return f"`leaseguard raise {job.id} {ceil(max(job.cap_usd or spent, spent) * 3 / 2)}`"


def extend(job: Job) -> str:
    return (
        f"`leaseguard extend {job.id} {format_duration(job.max_runtime * 2)}`"
        if job.max_runtime
        else ""
    )


def resume(job: Job) -> str:
    return f"`leaseguard resume {job.id}`"


def finish(job: Job) -> str:
    return f"`leaseguard finish {job.id}`"


def after_limit(job: Job, spent: Decimal) -> str:
    by_runtime = job.operation is not None and job.operation.cause == "runtime"
    more = extend(job) if by_runtime else raise_cap(job, spent)
    kept = [r.id for r in job.rentals if r.state == "stopped" and r.has_disk]
    output = f"Its partial output is on the disk of {', '.join(kept[:5])}. " if kept else ""
    return f"{output}To go on, run {more}, then {resume(job)}. To give up, run {finish(job)}."


def close(record: RentalRecord) -> str:
    discard = " --discard" if record.seen and record.seen.has_disk else ""
    return f"`leaseguard close {record.path}{discard}`"


def protect(record: RentalRecord) -> str:
    return f"`leaseguard protect {record.path} --note ours`"


def why(subject: Job | RentalRecord) -> str:
    return f"`leaseguard why {subject.id if isinstance(subject, Job) else subject.path}`"


def mint(amount: str, owner: str) -> str:
    """No command can do it all: how much AKT to burn depends on the price of the moment."""
    return (
        f"Mint {amount} or more of ACT in {owner}, from AKT of that worth: "
        "see `akash tx bme mint-act --help`."
    )
