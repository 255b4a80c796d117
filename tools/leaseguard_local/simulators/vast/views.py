"""Contracts and offers as the API shows them, which for an instance is about a minute late."""

from decimal import Decimal
from typing import Any

from leaseguard_local.simulators.vast.account import Account
from leaseguard_local.simulators.vast.contracts import Instance, Offer, Volume

_STATUS = {"gone": None, "stopped": "exited"}


def instance_view(instance: Instance, account: Account) -> dict[str, Any]:
    settings, now, offer = account.settings, account.now, instance.offer
    heard_at = now - settings.status_lag
    phase = instance.phases.at(heard_at)
    status = _STATUS.get(phase, phase)
    status = "exited" if status == "running" and instance.is_down.at(heard_at) else status
    contract = "running" if now < instance.shown_running_until else instance.contract.now
    is_queued = instance.is_waiting and instance.bid is None and settings.queue_is_shown
    wish = "running" if is_queued else contract
    # The figures keep their last value after a stop.
    gpu, cpu = instance.use.at(now - settings.use_lag) if instance.is_loaded else (None, 0.0)
    up, down = instance.traffic.at(heard_at)
    return _prices(offer, instance.dph_base, instance.disk_space) | {
        "id": instance.id,
        "machine_id": offer.id,
        "host_id": 7,
        "label": instance.label,
        "extra_env": [[name, value] for name, value in instance.env.items()],
        "jupyter_token": f"jupyter-token-of-{instance.id}",
        "image_runtype": instance.runtype,
        "actual_status": status and f"{status}{' ' * (instance.id % 2)}",
        "intended_status": wish,
        "cur_state": contract,
        "next_state": wish,
        "is_bid": instance.bid is not None,
        "start_date": instance.start_date,
        "duration": offer.end_date - now,
        "disk_space": float(instance.disk_space),
        "disk_usage": instance.disk_usage if phase == "running" else -1,
        "inet_up_billed": up or None,
        "inet_down_billed": down or None,
        "gpu_util": gpu,
        "cpu_util": -1 if cpu is None else cpu,
        "credit_balance": instance.prepaid and float(instance.prepaid),
    }


def offer_view(offer: Offer, is_bid: bool, gigabytes: Decimal, now: float) -> dict[str, Any]:
    return _prices(offer, offer.min_bid if is_bid else offer.dph_base, gigabytes) | {
        "id": offer.id,
        "machine_id": offer.id,
        "disk_space": 2000.0,
        "duration": offer.end_date - now,
        "verified": offer.verified,
        "rentable": offer.is_free,
        "rented": False,
        "external": False,
    }


def volume_view(volume: Volume, account: Account) -> dict[str, Any]:
    users = [{"id": each.id} for each in account.open_instances() if each.volume == volume.id]
    return {
        "id": volume.id,
        "machine_id": 1,
        "disk_space": float(volume.disk_space),
        "storage_total_cost": float(volume.per_hour),
        "start_date": volume.start_date,
        "instances": users,
        "status": "in-use" if users else "created",
    }


def charge_view(contract: Instance | Volume, start: float, end: float) -> dict[str, Any] | None:
    """A row is a whole contract, however many days are asked for."""
    cost = contract.cost(start, end)
    if not any(cost):
        return None
    kind = "instance" if isinstance(contract, Instance) else "volume"
    span = {"start": int(max(start, contract.start_date)), "end": int(end)}
    amounts = {name: round(usd, 3) for name, usd in cost._asdict().items() if usd}
    return span | {
        "type": kind,
        "source": f"{kind}-{contract.id}",
        "amount": float(sum(amounts.values())),
        "metadata": {"label": contract.label} if contract.label else {},
        "items": [span | {"type": name, "amount": float(usd)} for name, usd in amounts.items()],
    }


def _prices(offer: Offer, base: Decimal, gigabytes: Decimal) -> dict[str, Any]:
    disk = offer.disk_per_hour(gigabytes)
    return {
        "gpu_name": offer.gpu_name,
        "num_gpus": offer.num_gpus,
        "end_date": offer.end_date,
        "min_bid": float(offer.min_bid),
        "dph_base": float(base),
        "dph_total": float(base + disk),
        "storage_cost": float(offer.storage_cost),
        "storage_total_cost": float(disk),
        "inet_up_cost": float(offer.inet_up_cost),
        "inet_down_cost": float(offer.inet_down_cost),
    }
