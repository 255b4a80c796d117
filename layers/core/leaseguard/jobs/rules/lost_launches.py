"""Finding a deployment whose deploy call never answered, by the hash of its manifest."""

from collections import defaultdict
from datetime import timedelta

from leaseguard.model.account import Known
from leaseguard.model.job import Job
from leaseguard.model.money import ZERO
from leaseguard.model.rental import Rental, View
from leaseguard.model.times import SECOND

_BLOCK_SLACK = 12 * SECOND  # A block's time can be earlier than the sending of its transactions.


def matches(known: Known, view: View, window: timedelta) -> dict[str, str]:
    """Returns job ids by rental id, where exactly one job fits exactly one deployment."""
    expecting = [job for job in known.jobs.values() if job.starts.expected]
    if not expecting:
        return {}
    by_hash = defaultdict(list)
    for rental in view.rentals.values():
        record = known.rentals.get(rental.id)
        if record and not (record.job or record.protected or record.released_from):
            by_hash[rental.manifest_hash].append(rental)
    pairs = [
        (rental.id, job.id)
        for job in expecting
        for rental in by_hash[job.starts.expected.manifest_hash if job.starts.expected else None]
        if _in_time(rental, job, view, window)
    ]
    rental_ids, job_ids = [rental_id for rental_id, _ in pairs], [job_id for _, job_id in pairs]
    return {
        rental_id: job_id
        for rental_id, job_id in pairs
        if rental_ids.count(rental_id) == job_ids.count(job_id) == 1
    }


def _in_time(rental: Rental, job: Job, view: View, window: timedelta) -> bool:
    if job.starts.expected is None:
        return False
    created = view.clock.time_at(rental.created or ZERO)
    return -_BLOCK_SLACK <= created - job.starts.expected.since <= window
