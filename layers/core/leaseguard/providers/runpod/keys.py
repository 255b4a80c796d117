"""Trying RunPod's keys with no side effect. No route tells a key's scopes, owner or expiry."""

import secrets

from leaseguard.providers.remote import Rejected
from leaseguard.providers.runpod import wire
from leaseguard.providers.runpod.client import Client


def try_delete(client: Client, path: str = "/pods") -> None:
    """Of an id that nothing has: a key without the scope gets 403, and one with it 404."""
    try:
        client.call("DELETE", f"{path}/nothing{secrets.token_hex(12)}")
    except Rejected as error:
        if error.status != 404:
            raise


def are_of_one_account(one: Client, other: Client) -> bool | None:
    """None if neither sees a pod, or the only one has just ended."""
    for first, second in ((one, other), (other, one)):
        for pod in first.get(wire.Pods, "/pods", includeClusterPods="true", limit=1).pods[:1]:
            if _sees(second, pod.id):
                return True
            if _sees(first, pod.id):
                return False
    return None


def _sees(client: Client, pod_id: str) -> bool:
    try:
        client.get(wire.Pod, f"/pods/{pod_id}")
    except Rejected as error:
        if error.status != 404:
            raise
        return False
    return True
