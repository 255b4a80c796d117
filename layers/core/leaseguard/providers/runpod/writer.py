"""Starting and ending RunPod rentals. No answer here proves anything: a later read does."""

from collections.abc import Collection
from typing import Any

from leaseguard.model.errors import RemoteError
from leaseguard.model.job import MARKER
from leaseguard.model.rental import Rental
from leaseguard.providers import remote
from leaseguard.providers.remote import Rejected
from leaseguard.providers.runpod import wire
from leaseguard.providers.runpod.account import PATHS
from leaseguard.providers.runpod.client import Client


class RunPodWriter:
    def __init__(self, client: Client) -> None:
        self._client = client

    def create(self, body: dict[str, Any], env: dict[str, str]) -> str:
        """The call is not safe to repeat, since RunPod has no idempotency key."""
        pod: dict[str, Any] = {"name": env[MARKER]} | body | {"env": body.get("env", {}) | env}
        answer = self._client.call("POST", "/pods", pod["env"].values(), json=pod)
        return remote.parse(wire.Created, answer).id

    def start(self, pod_id: str) -> None:
        self._act(pod_id, "start")

    def stop(self, pod: Rental) -> None:
        """Ends the compute charge and keeps the volume disk."""
        self._unlock(pod)
        try:
            self._act(pod.id, "stop")
        except Rejected as error:
            if (
                error.status != 409
                or self._client.get(wire.Pod, f"/pods/{pod.id}").status != "ERROR"
            ):
                raise
            # From ERROR, RunPod offers only start and terminate, and terminating erases the disk.
            self._act(pod.id, "start")
            self._act(pod.id, "stop")

    def terminate(self, rental: Rental, together_with: Collection[str]) -> bool:
        """Ends every charge and erases the disk. Returns False if this key finds nothing to end."""
        path = f"{PATHS[rental.kind]}/{rental.id}"
        if rental.cluster:
            self._check_whole(rental.cluster, together_with)
            path = f"/clusters/{rental.cluster}"
        self._unlock(rental)
        try:
            self._client.call("DELETE", path)
        except Rejected as error:
            if error.status != 404:
                raise
            return False
        return True

    def _act(self, pod_id: str, action: str) -> None:
        self._client.call("POST", f"/pods/{pod_id}/action", json={"action": action})

    def _unlock(self, pod: Rental) -> None:
        # A lock guards against a slip of the hand. The owner's limit or call is no slip.
        if pod.locked:
            self._client.call("PATCH", f"/pods/{pod.id}", json={"locked": False})

    def _check_whole(self, cluster: str, closing: Collection[str]) -> None:
        """A pod ends only with its whole cluster, so every pod of the cluster must be closing."""
        pods = self._client.pages(wire.Pods, "/pods", lambda p: p.pods, includeClusterPods="true")
        members = {pod.id for pod in pods if pod.cluster and pod.cluster.id == cluster}
        if strangers := sorted(members - set(closing)):
            raise RemoteError(
                f"it can only end with all of cluster {cluster}, and nobody asked to close "
                f"{', '.join(strangers)}; add them to the job, or delete the cluster at RunPod",
                lasting=True,
            )
