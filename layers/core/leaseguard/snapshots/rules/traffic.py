"""What a job's snapshots will cost in traffic, where its provider bills that."""

from decimal import Decimal

from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.snapshots.rules import archives

_GB = 10**9
_MAY_GROW = 2  # A job's state may grow by this factor between two routine snapshots.


def saving_usd(job: Job) -> Decimal:
    """Returns the most that a snapshot of the running job is likely to cost.

    Only a recent snapshot says that less than all of each disk will be sent.
    """
    paying = [rental.traffic for rental in job.billing if rental.traffic]
    if not paying or job.terms.snapshot_method is None:
        return ZERO
    whole = sum((each.usd_per_gb * each.used_gb for each in paying), ZERO)
    if not (job.every and (saved := _saved_gb(job))):
        return whole
    return min(whole, _MAY_GROW * saved * max(each.usd_per_gb for each in paying))


def next_run_usd(job: Job) -> Decimal:
    """Returns what it would cost to restore the job on a new rental, and to save it again."""
    stopped = [pod.traffic.usd_per_gb for pod in job.stopped_pods if pod.traffic]
    price = max(stopped, default=job.terms.traffic_prices.get(job.provider, ZERO))
    return _saved_gb(job) * price * (1 if stopped else 2) if price else ZERO


def _saved_gb(job: Job) -> Decimal:
    return Decimal(sum(each.archive.bytes for each in archives.sources(job).values())) / _GB
