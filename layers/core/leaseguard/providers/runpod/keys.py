"""Trying RunPod's keys with no side effect. No route tells a key's scopes, role or expiry."""

import secrets

from leaseguard.providers.remote import Rejected
from leaseguard.providers.runpod import wire
from leaseguard.providers.runpod.client import Client


def try_delete(client: Client, path: str = "/pods") -> None:
    """Deletes an id that does not exist. A key with the scope gets 404; one without gets 403."""
    try:
        client.call("DELETE", f"{path}/nothing{secrets.token_hex(12)}")
    except Rejected as error:
        if error.status != 404:
            raise


def are_of_one_account(one: Client, other: Client) -> bool | None:
    """Returns None if there is no pod, and RunPod does not tell whose the keys are."""
    # A pod is the better proof, since it is what a close would need to see.
    for first, second in ((one, other), (other, one)):
        for pod in first.get(wire.Pods, "/pods", includeClusterPods="true", limit=1).pods[:1]:
            if _sees(second, pod.id):
                return True
            if _sees(first, pod.id):
                return False

    users = {_user_of(one), _user_of(other)}
    if None in users or (len(users) == 2 and _may_be_of_an_organization(one)):
        return None
    return len(users) == 1


def _user_of(client: Client) -> str | None:
    try:
        return client.get(wire.User, "/account").id
    except Rejected as error:
        if error.status not in (403, 404):
            raise
        return None


def _may_be_of_an_organization(client: Client) -> bool:
    """In an organization, each member's key shows a different user, and no limits can be read."""
    try:
        client.get(wire.Limits, "/account/limits")
    except Rejected as error:
        if error.status != 403:
            raise
        return True
    return False


def _sees(client: Client, pod_id: str) -> bool:
    try:
        client.get(wire.Pod, f"/pods/{pod_id}")
    except Rejected as error:
        if error.status != 404:
            raise
        return False
    return True
