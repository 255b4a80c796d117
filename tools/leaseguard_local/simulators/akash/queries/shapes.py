"""Records as the REST gateway writes them: 64-bit integers as strings, bytes as base64."""

import base64
import hashlib
from datetime import UTC, datetime
from typing import Any

from leaseguard_local.simulators.akash.amounts import ONE, decimal_text
from leaseguard_local.simulators.akash.deployments import Deployment, Lease
from leaseguard_local.simulators.akash.units import Unit

Json = dict[str, Any]

# The tenant would pay this at most, and it is never the lease's price.
PRICE_CEILING = 10_000_000 * ONE


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def timestamp(unix: float) -> str:
    """Formats as Go's RFC 3339 does, which drops a fraction's trailing zeros."""
    text = datetime.fromtimestamp(unix, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")
    return text.rstrip("0").rstrip(".") + "Z"


def coin(denom: str, amount: int) -> Json:
    return {"denom": denom, "amount": str(amount)}


def decimal_coin(denom: str, value: int) -> Json:
    return {"denom": denom, "amount": decimal_text(value)}


def deployment_id(deployment: Deployment) -> Json:
    return {"owner": deployment.owner, "dseq": str(deployment.dseq)}


def lease_id(deployment: Deployment, lease: Lease) -> Json:
    order = {"gseq": lease.gseq, "oseq": lease.oseq}
    return deployment_id(deployment) | order | {"provider": lease.provider, "bseq": 0}


def deployment_entry(deployment: Deployment) -> Json:
    windows = [each.reclamation.window_seconds for each in deployment.leases if each.reclamation]
    return {
        "deployment": {
            "id": deployment_id(deployment),
            "state": deployment.state,
            "hash": b64(deployment.manifest_hash),
            "created_at": str(deployment.created_at),
            "reclamation": {"min_window": f"{min(windows)}s"} if windows else None,
        },
        "groups": [_group(deployment, gseq) for gseq in range(1, len(deployment.groups) + 1)],
        "escrow_account": escrow_account(deployment),
    }


def escrow_account(deployment: Deployment) -> Json:
    return {
        "id": _escrow_id(deployment),
        "state": {
            "owner": deployment.owner,
            "state": deployment.escrow_state,
            "transferred": [
                decimal_coin(denom, deployment.transferred if denom == deployment.denom else 0)
                for denom in deployment.denoms
            ],
            "settled_at": str(deployment.settled_at),
            "funds": [decimal_coin(denom, deployment.funds(denom)) for denom in deployment.denoms],
            "deposits": [
                {
                    "owner": deposit.owner,
                    "height": str(deposit.height),
                    "source": deposit.source,
                    "balance": decimal_coin(deposit.denom, deposit.balance),
                }
                for deposit in deployment.deposits
            ],
        },
    }


def order_entry(deployment: Deployment, gseq: int, oseq: int, state: str) -> Json:
    return {
        "id": deployment_id(deployment) | {"gseq": gseq, "oseq": oseq},
        "state": state,
        "spec": _group(deployment, gseq)["group_spec"],
        "created_at": str(deployment.created_at),
        "reclamation": None,
    }


def lease_entry(deployment: Deployment, lease: Lease) -> Json:
    denom, notice = deployment.denom, lease.reclamation
    withdrawn, balance = divmod(lease.earned, ONE)
    return {
        "lease": {
            "id": lease_id(deployment, lease),
            "state": lease.state,
            "price": decimal_coin(denom, lease.rate),
            "created_at": str(lease.created_at),
            "closed_on": str(lease.closed_on),
            "reason": lease.reason,
            "reclamation": notice
            and {
                "window": f"{notice.window_seconds}s",
                "started_at": str(notice.started_at),
                "deadline": str(notice.deadline),
                "reason": notice.reason,
            },
        },
        "escrow_payment": {
            "id": {
                "aid": _escrow_id(deployment),
                "xid": f"{lease.gseq}/{lease.oseq}/{lease.provider}",
            },
            "state": {
                "owner": lease.provider,
                "state": lease.payment_state,
                "rate": decimal_coin(denom, lease.rate),
                "balance": decimal_coin(denom, balance),
                "unsettled": decimal_coin(denom, lease.unsettled),
                "withdrawn": coin(denom, withdrawn),
            },
        },
    }


def resources(unit: Unit) -> Json:
    storage = [
        {
            "name": volume.name,
            "quantity": {"val": str(volume.size)},
            "attributes": [{"key": key, "value": value} for key, value in volume.attributes],
        }
        for volume in unit.storage
    ]
    return {
        "cpu": {"units": {"val": "500"}, "attributes": []},
        "memory": {"quantity": {"val": str(512 * 2**20)}, "attributes": []},
        "storage": storage,
        "gpu": {"units": {"val": "0"}, "attributes": []},
        "endpoints": [{"kind": "SHARED_HTTP", "sequence_number": 0}],
    }


def block(chain_id: str, height: int, time: float) -> Json:
    header = {
        "version": {"block": "11", "app": "0"},
        "chain_id": chain_id,
        "height": str(height),
        "time": timestamp(time),
        "last_block_id": _block_id(height - 1),
        "app_hash": made_up_hash("app", height),
    }
    body = {"header": header, "data": {"txs": []}, "evidence": {"evidence": []}}
    return {"block_id": _block_id(height), "block": body, "sdk_block": body}


def made_up_hash(name: str, height: int) -> str:
    return b64(hashlib.sha256(f"{name} {height}".encode()).digest())


def _block_id(height: int) -> Json:
    parts = {"total": 1, "hash": made_up_hash("parts", height)}
    return {"hash": made_up_hash("block", height), "part_set_header": parts}


def _escrow_id(deployment: Deployment) -> Json:
    return {"scope": "deployment", "xid": f"{deployment.owner}/{deployment.dseq}"}


def _group(deployment: Deployment, gseq: int) -> Json:
    return {
        "id": deployment_id(deployment) | {"gseq": gseq},
        "state": deployment.groups[gseq - 1],
        "group_spec": {
            "name": deployment.placement if gseq == 1 else f"{deployment.placement}-{gseq}",
            "requirements": {"signed_by": {"all_of": [], "any_of": []}, "attributes": []},
            "resources": [
                {
                    "resource": {"id": number, **resources(unit)},
                    "count": unit.count,
                    "price": decimal_coin(deployment.denom, PRICE_CEILING),
                }
                for number, unit in enumerate(deployment.units, 1)
            ],
        },
        "created_at": str(deployment.created_at),
    }
