"""Reading a RunPod account."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import TypeVar

from leaseguard.model.charge import Billed, PodBills
from leaseguard.model.errors import BadInput
from leaseguard.model.money import ZERO
from leaseguard.model.rental import Funds, Rental, RentalRecord, View
from leaseguard.model.spend import Bill
from leaseguard.model.times import HOUR, SECOND, WALL_CLOCK, utcnow
from leaseguard.model.workload import Sample
from leaseguard.providers import remote
from leaseguard.providers.protocol import HourlyBills, Prices
from leaseguard.providers.remote import Rejected
from leaseguard.providers.runpod import wire
from leaseguard.providers.runpod.client import Client

T = TypeVar("T")

_AUDIT_PAGES = 5
_SKEW = 5 * SECOND


class RunPod(HourlyBills, Prices):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._not_pods: dict[str, Rental] | None = None
        self._queued_as: dict[str, str] = {}

    @property
    def spare_calls(self) -> int | None:
        return self._client.spare_calls

    def look(self, only: frozenset[str] | None = None) -> View:
        tick = _now()
        # The queue is read first, so a pod that leaves it meanwhile is seen twice, not missed.
        return self._with_pods(dict(self._read_not_pods()), tick, only)

    def glance(self, records: Collection[RentalRecord]) -> View:
        shown = (record.seen for record in records if record.seen and not record.doubt)
        return self._with_pods({each.id: each for each in shown if each.kind != "pod"}, _now())

    def _with_pods(
        self, rentals: dict[str, Rental], tick: Decimal, only: frozenset[str] | None = None
    ) -> View:
        def take(page: wire.Pods) -> Iterator[Rental]:
            return (self._rental(pod) for pod in page.pods if only is None or pod.id in only)

        pods = self._client.pages(wire.Pods, "/pods", take, includeClusterPods="true")
        rentals |= {pod.id: pod for pod in pods}
        still_open = {id_: rental for id_, rental in rentals.items() if rental.state != "ended"}
        return View(WALL_CLOCK, tick, self._client.fingerprint, still_open, only=only)

    def find(self, records: Collection[RentalRecord]) -> View:
        tick = _now()
        samples: dict[str, Sample] = {}
        answers = remote.ask_each([record.id for record in records], partial(self._pod, samples))
        pods = {record.id for record in records if record.seen and record.seen.kind == "pod"}
        if any(pod is None and id_ not in pods for id_, pod in answers.items()):
            not_pods = self._read_not_pods() if self._not_pods is None else self._not_pods
            answers = {id_: pod or not_pods.get(id_) for id_, pod in answers.items()}
        found = {id_: rental for id_, rental in answers.items() if rental}
        absent = frozenset(answers.keys() - found.keys())
        return View(WALL_CLOCK, tick, self._client.fingerprint, found, absent, samples=samples)

    def remembers(self, rental_id: str) -> bool:
        history = self._client.get(
            wire.History, "/billing/pods", podId=rental_id, bucketSize="month", lastN=2
        )
        return any(charge.pod_id == rental_id for charge in history.records)

    def funds(self) -> Funds:
        get = self._client.get
        balance = self._unless_organization(lambda: get(wire.Balance, "/billing/balance"), 404)
        limits = self._unless_organization(lambda: get(wire.Limits, "/account/limits"), 403)
        return Funds(
            balance_usd=balance.balance_amount if balance else None,
            prepaid=balance is not None and balance.billing_mode == "PREPAID",
            spend_usd_per_hour=limits.spend_rate.current if limits else None,
            other_usd_per_hour=ZERO if limits else self._other_rate(),
        )

    def deletions(self, since: datetime) -> dict[str, Decimal]:
        entries = self._audit(("delete",), since)
        return {id_: WALL_CLOCK.tick_at(entry.timestamp) for entry in entries for id_ in entry.ids}

    def starters(self, since: datetime) -> dict[str, str]:
        entries = sorted(self._audit(("create", "start"), since), key=lambda each: each.timestamp)
        return {id_: entry.email for entry in entries for id_ in entry.ids if entry.email}

    def _audit(self, actions: tuple[str, ...], since: datetime) -> list[wire.AuditEntry]:
        query = {"actions": ",".join(actions), "startTime": _rfc3339(since - _SKEW), "limit": 200}
        pages = islice(self._client.each_page(wire.AuditLog, "/audit-logs", query), _AUDIT_PAGES)
        return [entry for page in pages for entry in page.audit_logs if entry.action in actions]

    def rental_totals(self, since: datetime) -> dict[str, Decimal]:
        span, totals = _span(since, utcnow()), defaultdict[str, Decimal](Decimal)
        history = self._client.get(wire.History, "/billing/pods", bucketSize="month", **span)
        for line in history.records:
            totals[line.pod_id or ""] += line.total_amount
        return dict(totals)

    def bill(self, start: datetime, end: datetime) -> Bill:
        span = _span(start, end)
        hours = self._client.get(wire.History, "/billing", bucketSize="hour", **span).records
        pods = self._client.get(wire.History, "/billing/pods", bucketSize="day", **span).records
        return Bill(
            by_hour={
                (c.start_time - start) // HOUR: c.total_amount
                for c in hours
                if start <= c.start_time <= end
            },
            by_rental={
                c.pod_id: c.total_amount for c in pods if c.pod_id and c.start_time == start
            },
        )

    def rental_bills(self, start: datetime, end: datetime) -> tuple[PodBills, str]:
        history = self._client.get(
            wire.History, "/billing/pods", bucketSize="hour", **_span(start, end)
        )
        bills: PodBills = defaultdict(dict)
        for line in history.records:
            compute = line.total_amount - line.disk_amount
            bills[line.pod_id or ""][line.start_time] = Billed(
                compute_usd=compute, disk_usd=line.disk_amount
            )
        return dict(bills), self._client.fingerprint

    def price(self, gpu: str, count: int, tier: str) -> Decimal:
        if gpu not in (prices := self.prices(tier)):
            raise BadInput(
                f"gpu: RunPod's {tier} cloud has no price for it; give rate_usd_per_hour, or "
                f"one of: {', '.join(sorted(prices)[:60])}"
            )
        return prices[gpu] * count

    def prices(self, tier: str) -> dict[str, Decimal]:
        gpus = self._client.get(wire.Catalogue, "/catalog/gpus").gpus
        return {gpu.id: price for gpu in gpus if (price := gpu.price.get(tier)) and price > 0}

    def _other_rate(self) -> Decimal | None:
        """RunPod tells an organization no rate, so only the late bill shows serverless workers."""
        hours = self._client.get(wire.History, "/billing", bucketSize="hour", lastN=9).records
        # The last hour may be partial.
        latest = sorted(hours, key=lambda hour: hour.start_time)[-2:]
        return max((round(hour.other_amount, 6) for hour in latest), default=None)

    def _read_not_pods(self) -> dict[str, Rental]:
        queued = self._unless_organization(self._read_queue, 403) or []
        volumes = self._client.pages(wire.Volumes, "/network-volumes", lambda p: p.network_volumes)
        self._queued_as = {entry.pod_id: entry.id for entry in queued if entry.pod_id}
        rentals = [entry.to_rental() for entry in queued] + [v.to_rental() for v in volumes]
        self._not_pods = {rental.id: rental for rental in rentals}
        return self._not_pods

    def _read_queue(self) -> list[wire.QueuedPod]:
        return self._client.pages(wire.QueuedPods, "/queued-pods", lambda page: page.queued_pods)

    def _rental(self, pod: wire.Pod) -> Rental:
        rental = pod.to_rental()
        queued_as = self._queued_as.get(pod.id)
        return rental.replace(queued_as=queued_as) if queued_as else rental

    def _pod(self, samples: dict[str, Sample], pod_id: str) -> Rental | None:
        try:
            pod = self._client.get(wire.SinglePod, f"/pods/{pod_id}")
        except Rejected as error:
            # A wrong path or a proxy gives 404 too; only this text is about the pod.
            if error.status == 404 and "pod not found" in error.detail.lower():
                return None
            raise
        if (rental := self._rental(pod)).state == "billing":
            samples[pod_id] = pod.to_sample(rental.started, utcnow())
        return rental

    def _unless_organization(self, read: Callable[[], T], status: int) -> T | None:
        """Returns None if an organization or a plan lacks the feature. A missing scope raises."""
        try:
            return read()
        except Rejected as error:
            if error.status == status and ":read" not in error.detail:
                return None
            raise


def _now() -> Decimal:
    return WALL_CLOCK.tick_at(utcnow())


def _span(start: datetime, end: datetime) -> dict[str, str]:
    return {"startTime": _rfc3339(start), "endTime": _rfc3339(end + SECOND)}


def _rfc3339(at: datetime) -> str:
    return f"{at:%Y-%m-%dT%H:%M:%SZ}"
