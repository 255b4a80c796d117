"""The server, and the controls with which a test plays the owner and learns the truth."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from decimal import Decimal
from fractions import Fraction
from typing import Any

from leaseguard_local.simulators.runpod.account import QUEUE_PATIENCE, Account
from leaseguard_local.simulators.runpod.api.access import (
    READ_KEY,
    READ_SCOPES,
    WRITE_KEY,
    Key,
    Usage,
)
from leaseguard_local.simulators.runpod.api.router import route
from leaseguard_local.simulators.runpod.resources import (
    DEFAULT_COST,
    MOUNT_PATH,
    Cluster,
    Pod,
    QueuedPod,
    Volume,
)
from leaseguard_local.simulators.runpod.settings import Settings
from leaseguard_local.simulators.runpod.units import FREE, SECOND, Money, as_decimal, millis
from leaseguard_local.simulators.server import Request, Response, Simulator

OWNER = "owner"


class RunPodSimulator(Simulator, Settings):
    """Nothing runs in the background: each request and each control catches up with the clock.

    `on_start` and `on_end` are called outside the lock, before the request or control that
    caused them returns. `on_start` does not wait out the boot, and a restart calls it again
    with no `on_end` between.
    """

    def __init__(self, *, balance: Money = 1000) -> None:
        Simulator.__init__(self)
        Settings.__init__(self)
        self.on_start: Callable[[str], None] | None = None
        self.on_end: Callable[[str], None] | None = None
        self._serials = itertools.count(1)
        self._account = Account(Fraction(balance), self, self._serials)
        self._usage = Usage()
        self._keys: dict[str, Key] = {}
        self.add_key(READ_KEY, READ_SCOPES)
        self.add_key(WRITE_KEY)

    @property
    def endpoint(self) -> str:
        return self.url + "/v2"

    def answer(self, request: Request) -> Response:
        # This comes before the key is checked, since a pod's key ends with the pod.
        self._account.catch_up()
        return route(request, self._keys)

    def serve(self, request: Request) -> Response | None:
        response = super().serve(request)
        self._announce()
        return response

    @contextmanager
    def _present(self) -> Iterator[Account]:
        with self.lock:
            self._account.catch_up()
            yield self._account
        self._announce()

    def _announce(self) -> None:
        notices = self._account.notices
        pending, notices.pending = notices.pending, []
        for kind, pod_id in pending:
            if listener := self.on_start if kind == "start" else self.on_end:
                listener(pod_id)

    # The owner's actions

    def create_pod(
        self,
        pod_id: str | None = None,
        *,
        name: str = "pod",
        cost: Money | None = DEFAULT_COST,
        age_seconds: float = 0,
        disk: int = 0,
        volume: int = 0,
        network_volume: str | None = None,
        env: Mapping[str, str] | None = None,
        status: str = "RUNNING",
        locked: bool = False,
        boots: bool = True,
        crash_every: float | None = None,
        gpus: int = 1,
        person: str = "owner@example.com",
    ) -> str:
        """Stages a pod that always had `status`. With no `cost`, it bills the default unseen."""
        if status == "TERMINATED":
            raise ValueError("a terminated pod is never shown; use terminate_pod")
        with self._present() as account:
            pod = Pod(
                **account.identity("pod", age_seconds),
                name=name,
                cost=Fraction(DEFAULT_COST if cost is None else cost),
                shows_cost=cost is not None,
                disk=disk,
                mounts=_mounts(volume, network_volume),
                env=dict(env or {}),
                status=status,
                locked=locked,
                boots=boots,
                crash_every=millis(crash_every) if crash_every else None,
                gpu_count=gpus,
                person=person,
            )
            pod.id = pod_id or pod.id
            account.add_pod(pod, since=pod.created)
        return pod.id

    def stop_pod(self, pod_id: str) -> None:
        with self._present() as account:
            if account.pods[pod_id].is_billing:
                account.stop(account.pods[pod_id], OWNER)

    def start_pod(self, pod_id: str) -> None:
        with self._present() as account:
            if account.pods[pod_id].status != "RUNNING":
                account.start(account.pods[pod_id])

    def terminate_pod(self, pod_id: str) -> None:
        with self._present() as account:
            account.terminate(account.pods[pod_id], OWNER)

    def rename_pod(self, pod_id: str, name: str) -> None:
        with self._present() as account:
            account.pods[pod_id].name = name

    def set_use(
        self, pod_id: str, *gpus: int | None, cpu: int | None = 0, is_shown: bool = True
    ) -> None:
        """Sets the percentages that the pod's `runtime` has. Without `is_shown`, that is null."""
        with self._present() as account:
            pod = account.all_pods[pod_id]
            pod.gpu_use, pod.cpu_use, pod.shows_runtime = gpus or pod.gpu_use, cpu, is_shown

    def create_cluster(
        self,
        size: int,
        *,
        cost: Money,
        env: Mapping[str, str] | None = None,
        age_seconds: float = 0,
    ) -> tuple[str, list[str]]:
        """Returns the cluster's id, and its pods' ids by rank. `cost` is that of each pod."""
        with self._present() as account:
            cluster = Cluster(**account.identity("clu", age_seconds), name="cluster")
            for rank in range(size):
                pod = Pod(
                    **account.identity("pod", age_seconds),
                    name=f"cluster-pod-{rank}",
                    cost=Fraction(cost),
                    env=dict(env or {}),
                    cluster={"id": cluster.id, "rank": rank},
                )
                account.add_pod(pod, since=pod.created)
                cluster.members.append(pod)
            account.clusters[cluster.id] = cluster
            return cluster.id, [pod.id for pod in cluster.members]

    def create_volume(self, size: int, *, name: str = "data", kind: str = "STANDARD") -> str:
        with self._present() as account:
            volume = Volume(**account.identity("vol"), name=name, size=size, kind=kind)
            account.add_volume(volume)
        return volume.id

    def queue_pod(self, name: str = "queued") -> str:
        with self._present() as account:
            expires = account.now + QUEUE_PATIENCE
            queued = QueuedPod(**account.identity("que"), name=name, expires=expires)
            account.queued[queued.id] = queued
        return queued.id

    def deploy_queued(self, queued_id: str, **options: Any) -> str:
        with self._present() as account:
            queued = account.queued[queued_id]
            if (status := queued.state(account.now)[0]) != "QUEUED":
                raise ValueError(f"{queued_id} is {status}")
            pod_id = options.pop("pod_id", None) or account.identity("pod")["id"]
            queued.pod_id, queued.resolution = pod_id, ("DEPLOYED", account.now)
            cost = Fraction(self.gpu_prices.get(queued.gpu, DEFAULT_COST)) * queued.gpu_count
        asked_for: dict[str, Any] = {
            "name": queued.name,
            "env": queued.env,
            "cost": as_decimal(cost),
        }
        return self.create_pod(pod_id, **(asked_for | options))

    def set_serverless_rate(self, usd_per_hour: Money) -> None:
        with self._present() as account:
            account.set_serverless_rate(Fraction(usd_per_hour))

    def set_balance(self, usd: Money) -> None:
        """Sets what is left from now on. Any use since the last debit is forgiven."""
        with self._present() as account:
            account.ledger.balance, account.ledger.undebited = Fraction(usd), FREE

    @property
    def postpaid(self) -> bool:
        return self._account.postpaid

    @postpaid.setter
    def postpaid(self, postpaid: bool) -> None:
        with self._present() as account:
            account.postpaid = postpaid

    def freeze_list(self) -> None:
        """The pod list keeps its present content; single pods are still read fresh."""
        with self._present() as account:
            account.frozen_list = [copy(pod) for pod in account.pods.values()]

    def thaw_list(self) -> None:
        with self._present() as account:
            account.frozen_list = None

    # Keys

    def add_key(self, key: str, scopes: Iterable[str] | None = None, role: str = "Admin") -> None:
        """A scope looks like "pods:read" or "volumes:write". None grants all scopes."""
        granted = None if scopes is None else frozenset(scopes)
        with self.lock:
            self._keys[key] = Key(key, self._account, self._usage, granted, role=role)

    def add_foreign_key(self, key: str) -> None:
        with self.lock:
            self._keys[key] = Key(key, Account(Fraction(1000), self, self._serials, key), Usage())

    def expire_key(self, key: str) -> None:
        with self.lock:
            del self._keys[key]

    def pod_key(self, pod_id: str) -> str:
        key = f"rpa_simulated_pod_{pod_id}"
        with self.lock:
            self._keys[key] = Key(key, self._account, self._usage, pod_id=pod_id)
        return key

    # The truth, for assertions

    def status(self, pod_id: str) -> str | None:
        with self._present() as account:
            return account.pods[pod_id].status if pod_id in account.pods else None

    def is_billing(self, pod_id: str) -> bool:
        with self._present() as account:
            return account.all_pods[pod_id].is_billing

    def cost_of(self, pod_id: str) -> Decimal:
        with self._present() as account:
            return as_decimal(account.all_pods[pod_id].meter.cost(account.now))

    def running_cost_of(self, pod_id: str) -> Decimal:
        with self._present() as account:
            return as_decimal(account.all_pods[pod_id].meter.cost(account.now, running_only=True))

    def ended_at(self, pod_id: str) -> float | None:
        with self._present() as account:
            ended = account.all_pods[pod_id].ended
            return None if ended is None else ended / SECOND

    def ended_by(self, pod_id: str) -> str | None:
        """Returns who last stopped or terminated the pod: "owner", "credit" or an API key."""
        with self._present() as account:
            return account.all_pods[pod_id].ended_by

    def env_of(self, pod_id: str) -> dict[str, str]:
        """Returns the configured variables, without those that RunPod injects."""
        with self._present() as account:
            return dict(account.all_pods[pod_id].env)

    def pod_ids(self) -> list[str]:
        with self._present() as account:
            return list(account.pods)

    def volume_ids(self) -> list[str]:
        with self._present() as account:
            return list(account.volumes)

    def all_pod_ids(self) -> list[str]:
        with self._present() as account:
            return list(account.all_pods)

    @property
    def balance(self) -> Decimal:
        with self._present() as account:
            return as_decimal(account.ledger.balance)

    @property
    def spend_rate(self) -> Decimal:
        with self._present() as account:
            return as_decimal(account.ledger.rate)


def _mounts(volume: int, network_volume: str | None) -> dict[str, Any]:
    mounts: dict[str, Any] = {}
    if volume:
        mounts["persistent"] = {"size": volume, "path": MOUNT_PATH}
    if network_volume:
        mounts["network"] = [{"volumeId": network_volume, "path": MOUNT_PATH}]
    return mounts
