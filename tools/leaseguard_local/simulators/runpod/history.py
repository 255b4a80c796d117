"""Billing history: late, and cut into UTC buckets."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from leaseguard_local.simulators.runpod.account import Account
from leaseguard_local.simulators.runpod.api.call import Call
from leaseguard_local.simulators.runpod.api.inputs import BucketSize, HistoryQuery
from leaseguard_local.simulators.runpod.api.problems import Problem
from leaseguard_local.simulators.runpod.api.views import Json
from leaseguard_local.simulators.runpod.ledger import Meter
from leaseguard_local.simulators.runpod.units import DAY, HOUR, as_datetime, millis, rfc3339
from leaseguard_local.simulators.server import Response

POD_PARTS = ("gpu", "cpu", "disk")
ACCOUNT_PARTS = (
    *("podGpu", "podCpu", "podDisk"),
    *("clusterGpu", "clusterDisk", "clusterNetworking"),
    *("serverlessGpu", "serverlessCpu", "serverlessDisk", "serverlessFee"),
    *("storageStandard", "storageHighPerformance", "endpoint"),
)
LENGTHS = {"hour": HOUR, "day": DAY, "week": 7 * DAY}
MONTHS = {"month": 1, "year": 12}
FIRST_MONDAY = 4 * DAY

Sums = defaultdict[str, float]


def boundary(moment: int, size: BucketSize, shift: int = 0) -> int:
    """Returns the start of the bucket that has `moment`, or of the one `shift` buckets later."""
    if size in LENGTHS:
        return moment - (moment - FIRST_MONDAY) % LENGTHS[size] + shift * LENGTHS[size]
    date = as_datetime(moment)
    index = (date.year * 12 + date.month - 1) // MONTHS[size] + shift
    year, month = divmod(index * MONTHS[size], 12)
    return millis(datetime(year, month + 1, 1, tzinfo=UTC).timestamp())


@dataclass(frozen=True)
class Window:
    start: int
    end: int
    size: BucketSize
    posted_until: int

    def charges(self, meter: Meter) -> Iterator[tuple[int, float, float]]:
        """Yields a bucket's start, with a charge for compute and one for storage in that bucket."""
        for start, end, rate in meter.spans(min(self.end, self.posted_until)):
            compute, storage = float(rate.compute), float(rate.storage)
            moment = max(start, self.start)
            while moment < end and (compute or storage):
                until = min(boundary(moment, self.size, 1), end)
                hours = (until - moment) / HOUR
                yield boundary(moment, self.size), compute * hours, storage * hours
                moment = until

    def bucket(self, start: int) -> Json:
        return _time_range(start, boundary(start, self.size, 1))

    def echo(self) -> Json:
        return _time_range(self.start, self.end) | {"bucketSize": self.size}


def account_history(call: Call) -> Response:
    window = _window(call)
    buckets: defaultdict[int, Sums] = defaultdict(lambda: defaultdict(float))
    for meter, compute_part, storage_part in _meters(call.account):
        for start, compute, storage in window.charges(meter):
            buckets[start][compute_part] += compute
            buckets[start][storage_part] += storage
    records = [window.bucket(at) | _amounts(buckets[at], ACCOUNT_PARTS) for at in sorted(buckets)]
    return _report(records, ACCOUNT_PARTS, {"query": window.echo()})


def pod_history(call: Call) -> Response:
    window, pod_id, pods = _window(call), call.query(HistoryQuery).pod_id, call.account.all_pods
    if pod_id is not None:
        pods = {pod_id: pods[pod_id]} if pod_id in pods else {}
    buckets: defaultdict[tuple[int, str], Sums] = defaultdict(lambda: defaultdict(float))
    for pod in (pod for pod in pods.values() if not pod.cluster):
        for start, compute, storage in window.charges(pod.meter):
            buckets[start, pod.id]["cpu" if pod.cpu else "gpu"] += compute
            buckets[start, pod.id]["disk"] += storage
    records = [
        window.bucket(start) | {"podId": billed} | _amounts(buckets[start, billed], POD_PARTS)
        for start, billed in sorted(buckets)
    ]
    metadata = {
        "query": window.echo() | ({} if pod_id is None else {"podId": pod_id}),
        "uniquePodCount": len({billed for _, billed in buckets}),
    }
    return _report(records, POD_PARTS, metadata)


def _window(call: Call) -> Window:
    query, now = call.query(HistoryQuery), call.account.now
    if query.last_n and (query.start_time or query.end_time):
        raise Problem(400, "lastN cannot be combined with startTime or endTime")
    try:
        start, end = _bounds(query, now)
        _time_range(start, end)
    except (OverflowError, ValueError) as failure:
        raise Problem(400, "the period is out of range") from failure
    if start >= end:
        raise Problem(400, "startTime must be before endTime")
    return Window(start, end, query.bucket_size, now - millis(call.settings.history_lag_seconds))


def _bounds(query: HistoryQuery, now: int) -> tuple[int, int]:
    size = query.bucket_size
    if query.last_n:
        return boundary(now, size, 1 - query.last_n), boundary(now, size, 1)
    start = millis(query.start_time.timestamp()) if query.start_time else now - 30 * DAY
    end = millis(query.end_time.timestamp()) if query.end_time else now
    return boundary(start, size), boundary(end - 1, size, 1)


def _meters(account: Account) -> Iterator[tuple[Meter, str, str]]:
    """Yields each meter, with the parts of the bill that its compute and its storage go to."""
    for pod in account.all_pods.values():
        product = "cluster" if pod.cluster else "pod"
        yield pod.meter, product + ("Cpu" if pod.cpu else "Gpu"), product + "Disk"
    for volume in account.all_volumes:
        part = "storageStandard" if volume.kind == "STANDARD" else "storageHighPerformance"
        yield volume.meter, part, part
    yield account.serverless, "serverlessGpu", "serverlessDisk"


def _time_range(start: int, end: int) -> Json:
    return {"startTime": rfc3339(start, "seconds"), "endTime": rfc3339(end, "seconds")}


def _amounts(sums: Sums, parts: tuple[str, ...]) -> Json:
    # A zero amount is written as 0, not as 0.0.
    amounts = {f"{part}Amount": sums[part] or 0 for part in parts}
    return amounts | {"totalAmount": sum(amounts.values())}


def _report(records: list[Json], parts: tuple[str, ...], metadata: Json) -> Response:
    names = [f"{part}Amount" for part in (*parts, "total")]
    totals = {name: sum(record[name] for record in records) for name in names}
    metadata = metadata | {"recordCount": len(records), "totals": totals}
    return Response(200, {"records": records, "metadata": metadata})
